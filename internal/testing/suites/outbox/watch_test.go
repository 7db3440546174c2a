package outbox_test

import (
	"database/sql/driver"
	"errors"
	"strings"
	"testing"
	"time"

	sqlitedriver "modernc.org/sqlite"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestUpdateOfOtherColumnsWritesNothing(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.exec("ALTER TABLE users ADD COLUMN seen integer", "ALTER TABLE users ADD COLUMN settings json")
		w.install(outbox.Watch{Table: "users", Cache: "c", Key: []string{"id"}, Tags: []string{"team:{team}"}, Columns: []string{"name", "settings"}})
		w.exec("UPDATE users SET seen = 1, name = 'old'")
		w.wantRows()
		for _, change := range []string{"name = 'OLD'", "name = NULL", `settings = '{"a": 1}'`} {
			w.exec("UPDATE users SET " + change + " WHERE id = 1")
			w.wantRows("c key 1", "c tag team:7")
		}
		w.exec("UPDATE users SET team = 9 WHERE id = 2", "DELETE FROM users WHERE id = 3")
		w.wantRows("c key 2", "c tag team:7", "c tag team:9", "c key 3", "c tag team:8")
	})
}

func TestEachElementOfAnArrayGivesAKeyOrATag(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		typ, array := "json", strings.NewReplacer("<", "'[", ">", "]'")
		if w.dialect == outbox.Postgres {
			typ, array = "text[]", strings.NewReplacer("<", "'{", ">", "}'")
		}
		w.exec("CREATE TABLE posts (id integer, labels " + typ + ")")
		w.install(outbox.Watch{Table: "posts", Cache: "lists", Tags: []string{"label:{labels}"}, Each: "labels"},
			outbox.Watch{Table: "posts", Cache: "pairs", KeyExpr: []string{"{id}", "lower({labels})"}, Each: "labels"})
		w.exec(array.Replace(`INSERT INTO posts VALUES (1, <"Go", "a:b">), (2, NULL), (3, <>)`))
		w.wantRowsInAnyOrder("lists tag label:Go", "lists tag label:a:b", "pairs key 1:go", "pairs key 1:a%3Ab")
		w.exec(array.Replace(`UPDATE posts SET labels = <"Go", 7> WHERE id = 1`))
		w.wantRowsInAnyOrder("lists tag label:Go", "lists tag label:a:b", "lists tag label:7", "pairs key 1:go", "pairs key 1:a%3Ab", "pairs key 1:7")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "posts", Cache: "c", Key: []string{"id"}, Each: "labels"}), "watches[0].Each")
	})
}

func TestTagWatchOfACacheWithoutTagsIsReportedAndKeepsNothingFresh(t *testing.T) {
	w := onAny(t)
	p := w.start(options{
		watches: []outbox.Watch{{Table: "users", Cache: "users", Tags: []string{"user:{id}"}}},
		cache:   func(cfg *tiered.Config[int64, string]) { cfg.Tags = nil },
	})
	p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "no Config.Tags") })
	p.hold(1, "old")
	w.rename(1, "new")
	p.hold(1, "new")
}

func TestRowsThatReplaceDeletesAreInvalidated(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE people (id integer PRIMARY KEY, mail text UNIQUE, nick text, team integer)",
			"CREATE UNIQUE INDEX `by (nick` ON people (lower(nick) DESC /* ) */, team) WHERE team > 0",
			"INSERT INTO people VALUES (1, 'a', 'Al', 1), (2, 'b', 'Bo', 2), (3, 'c', 'Cy', 3), (4, 'd', 'Di', 4)")
		w.install(outbox.Watch{Table: "people", Cache: "c", Key: []string{"id"}, Tags: []string{"{team}"}})
		for statement, want := range map[string][]string{
			"REPLACE INTO people VALUES (1, 'e', 'Ed', 5)":                    {"c key 1", "c tag 1", "c tag 5"},
			"REPLACE INTO people VALUES (6, 'b', 'Fy', 6)":                    {"c key 2", "c tag 2", "c key 6", "c tag 6"},
			"UPDATE OR REPLACE people SET nick = 'CY', team = 3 WHERE id = 4": {"c key 3", "c tag 3", "c key 4", "c tag 4"},
			"INSERT INTO people VALUES (7, 'g', 'Gil', 7)":                    {"c key 7", "c tag 7"},
		} {
			w.exec(statement)
			w.wantRowsInAnyOrder(want...)
		}
	})
}

func TestP14TransactionsThatReadAndThenWriteNeverFailBesideRunOnSQLite(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.timing().Retention = 100 * time.Millisecond
		p.run()
		for end, i := time.Now().Add(4*time.Second), 0; time.Now().Before(end) || p.box.Stats().Relayed == 0; i++ {
			tx := w.begin()
			var name string
			must(t, tx.QueryRowContext(t.Context(), "SELECT name FROM users WHERE id = 1").Scan(&name))
			time.Sleep(10 * time.Millisecond)
			_, err := tx.ExecContext(t.Context(), "UPDATE users SET name = ? WHERE id = 1", i)
			must(t, errors.Join(err, tx.Commit()))
		}
	})
}

func TestRowsThatSQLitesWritersDeletedUndeliveredClearTheCaches(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.holdShared(1)
		w.rename(1, "new")
		w.exec("UPDATE tiercache_outbox SET written_at = 1")
		must(t, w.box.Add(t.Context(), w.db, outbox.Keys("other", make([]int, 64)...)))
		if w.count("SELECT count(*) FROM tiercache_outbox WHERE cache = 'users'") > 0 {
			t.Fatal("The old row is still there.")
		}
		p.run()
		p.hold(1, "new")
	})
}

func TestListenerNoticesATagWatchThatAnotherProcessInstalled(t *testing.T) {
	w := onAny(t)
	w.install(outbox.Watch{Table: "users", Cache: "users", Tags: []string{"user:{id}"}})
	w.startRelay(options{})
	p := w.start(options{cache: func(cfg *tiered.Config[int64, string]) { cfg.Tags = nil }})
	p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "no Config.Tags") })
}

func TestStateFileIsNeverOneOfSQLitesOwn(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(_ *testing.T, w *world) {
		p := w.startRelay(options{outbox: outbox.Config{Table: "wal"}, watches: []outbox.Watch{usersWatch}})
		p.holdShared(1)
		w.rename(1, "new")
		p.hold(1, "new")
	})
}

func TestRowFromTheFutureDoesNotStopSQLitesWritersFromDeleting(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install()
		add := func() { must(t, w.box.Add(t.Context(), w.db, outbox.Keys("other", make([]int, 1000)...))) }
		add()
		w.exec("UPDATE tiercache_outbox SET written_at = CASE id WHEN 1 THEN 2 * written_at ELSE 1 END")
		add()
		if left := w.count("SELECT count(*) FROM tiercache_outbox WHERE written_at = 1"); left > 0 {
			t.Errorf("%d old rows are left.", left)
		}
	})
}

func TestP14KeyExprFailsNoWriteOnSQLite(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE docs (body text, code text UNIQUE)")
		w.install(outbox.Watch{Table: "docs", Cache: "c", KeyExpr: []string{"json_extract({body}, '$.id')", "{body} ->> 'lang'"}})
		w.exec(`INSERT INTO docs VALUES ('{"id": 7, "lang": "go"}', 'a')`)
		w.wantRowsInAnyOrder("c key 7:go")
		w.exec("UPDATE docs SET body = 'no JSON'", "REPLACE INTO docs VALUES ('nor this', 'a')", "DELETE FROM docs")
		w.wantRowsInAnyOrder("c key 7:go", "c key %null:%null", "c clear malformed JSON")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "docs", Cache: "c", KeyExpr: []string{"only_here({code})"}}), `"only_here"`, "not built in")
	})
}

func init() {
	sqlitedriver.MustRegisterDeterministicScalarFunction("only_here", 1, func(_ *sqlitedriver.FunctionContext, args []driver.Value) (driver.Value, error) { return args[0], nil })
}

func TestListenerFollowsAMoveFromATagWatchToAKeyWatch(t *testing.T) {
	w := onAny(t)
	w.install()
	w.startRelay(options{})
	p := w.startListener(options{cache: func(cfg *tiered.Config[int64, string]) { cfg.Tags = nil }})
	w.install(outbox.Watch{Table: "users", Cache: "users", Tags: []string{"user:{id}"}})
	p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "no Config.Tags") })
	w.install(usersWatch)
	p.await("to recover", healthy)
}
