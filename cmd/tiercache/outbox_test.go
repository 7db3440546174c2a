package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

const ordersTable = "CREATE TABLE orders (id integer PRIMARY KEY, parent integer)"

// sqlFor returns the arguments that print the SQL of a watch on ordersTable.
func sqlFor(dialect string, more ...string) []string {
	return append([]string{"outbox", "sql", "--dialect", dialect, "--table=orders", "--cache=orders", "--key=id", "--tag=tag {parent}"}, more...)
}

// tryOutbox takes an outbox through its life. apply runs a script that the command has printed with flags.
func tryOutbox(t *testing.T, database dbtest.Database, dialect string, apply func(script string), flags ...string) {
	_, orders, op := setUp(t)
	db, at := database.Open(t), "--db="+database.URL()
	dbtest.Exec(t, db, ordersTable)
	op.run("outbox", "backlog", at).want(1, "tiercache_outbox_state", "tiercache outbox sql")
	op.run("outbox", "relay", at).want(1, "tiercache outbox sql")
	for range 2 {
		apply(op.run(sqlFor(dialect, flags...)...).want(0).stdout)
	}
	op.run("outbox", "backlog", at).want(0, "Relay none", "Backlog none")

	op.run("outbox", "triggers", at).want(0, "orders orders key id, tag tag {parent}", "tiercache_outbox_")
	if sets := decode[triggerList](op.run("outbox", "triggers", at, "--json")).Sets; len(sets) != 1 || sets[0].Watches[0].Key[0] != "id" {
		t.Errorf("the triggers are %+v, want those of the one watch", sets)
	}

	orders.load("1", "2", "3")
	dbtest.Exec(t, db, "INSERT INTO orders VALUES (1, 2)")
	op.run("outbox", "backlog", at).want(0, "Relay none", "Backlog about 2 rows Oldest row")

	relay := process(t, []string{"TIERCACHE_REDIS=" + op.url, "TIERCACHE_DB=" + database.URL()}, "outbox", "relay")
	await := lineFinder(t, must(relay.StdoutPipe()))
	noError(t, relay.Start())
	log := await("is now the outbox's relay")
	orders.awaitLossOf("1", "2")
	if !orders.has("3") {
		t.Error("a key that no row named is gone")
	}
	redistest.Eventually(t, "a relay and no backlog", func() bool {
		b := decode[backlog](op.run("outbox", "backlog", at, "--json"))
		return b.HasRelay && b.Rows == 0
	})
	for range 100 { // One request to stop may arrive several times.
		noError(t, relay.Process.Signal(syscall.SIGTERM))
	}
	if log += await("stopped"); strings.Contains(log, password) || !strings.Contains(log, "relayed=2") {
		t.Errorf("the log has a password, or lacks the count of rows:\n%s", log)
	}
	noError(t, relay.Wait())

	apply(op.run(sqlFor(dialect, append(flags, "--remove")...)...).want(0).stdout)
	op.run("outbox", "triggers", at).want(0, "no triggers")
	dbtest.Exec(t, db, "DELETE FROM orders")
	op.run("outbox", "backlog", at).want(0, "Backlog none")
}

func TestOutboxOnSQLite(t *testing.T) {
	database := dbtest.NewSQLite(t)
	tryOutbox(t, database, "sqlite", func(script string) { dbtest.Exec(t, database.Open(t), script) }, "--bare")
}

func TestRelayOutlivesRedisAndLogsOnlyText(t *testing.T) {
	t.Parallel()
	server, database := redistest.Start(t), dbtest.NewSQLite(t)
	orders, link, db := startService(t, server.Client(), "orders"), redistest.NewLink(t, server.Addr()), database.Open(t)
	op := operator{t: t, url: link.Addr()}
	dbtest.Exec(t, db, ordersTable)
	dbtest.Exec(t, db, decode[script](op.run(sqlFor("sqlite", "--json", "--outbox-table=box")...)).Statements...)
	await, stop := op.start("outbox", "relay", "--db", database.URL(), "--outbox-table=box", "--timeout=1s", "--json")
	await("is now the outbox's relay")

	orders.load("1")
	link.Blackhole()
	// One transaction, since the bad row alone needs nothing of Redis and would be logged at once.
	dbtest.Exec(t, db, "BEGIN IMMEDIATE; INSERT INTO box (cache, kind, item) VALUES ('orders', '\x1b[2J\u009b', ''); INSERT INTO orders VALUES (1, NULL); COMMIT")
	log := await("no longer the outbox's relay")
	link.Heal()
	log += await("bad row")
	orders.awaitLossOf("1")
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) || strings.ContainsAny(line, "\x1b\u009b") {
			t.Errorf("the log has the line %q", line)
		}
	}
	if status := stop(); status != 0 {
		t.Errorf("the relay exited with %d", status)
	}
}

func TestOutboxMistakes(t *testing.T) {
	_, _, op := setUp(t)
	at, missing := "--db="+dbtest.NewSQLite(t).URL(), filepath.Join(t.TempDir(), "shop.db")
	op.run("outbox", "backlog").want(2, "TIERCACHE_DB, as in postgres://")
	op.run("outbox", "backlog", "--db", "mysql://db").want(2, "as in mysql://")
	op.run("outbox", "backlog", "--db", "app:"+password+"@tcp(db)/shop").want(2, "mysql://")
	op.run("outbox", "backlog", "--db", missing).want(2, "nor a SQLite file: no such file")
	op.run("outbox", "backlog", "--db", "Server=db;Pwd="+password).want(2, "postgres://")
	op.run("outbox", "backlog", "--db", "Pwd="+password+"/x;Server=db").want(2, "postgres://")
	if _, err := os.Stat(missing); err == nil {
		t.Error("a misspelt file was made")
	}
	op.run("outbox", "backlog", at, "--outbox-table=Box").want(2, `--outbox-table is "Box"`)
	op.run("outbox", "relay", at, "--max-tags=5").want(2, "--max-tags is 5")
	op.run("outbox", "relay", at, "--redis", strings.Replace(op.url, password, password+"3", 1)).want(1, "WRONGPASS")
}
