//go:build databases && linux

// Package replica_test tests package replica on real primaries and replicas.
package replica_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/replica"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // The tests spend their time waiting.
	dbtest.Main(m)
}

// pair is a primary and its replica, whose table "items" has a version for each ID.
type pair struct {
	dialect              replica.Dialect
	primary              *dbtest.Server
	replica              *dbtest.Replica
	toPrimary, toReplica dbtest.Database
	db                   *sql.DB // It reaches the primary.
}

func newPair(tb testing.TB, dialect replica.Dialect, primary *dbtest.Server, standby *dbtest.Replica) *pair {
	tb.Helper()
	p := &pair{dialect: dialect, primary: primary, replica: standby, toPrimary: primary.Database, toReplica: standby.Database, db: primary.Open(tb)}
	dbtest.Exec(tb, p.db, "CREATE TABLE items (id integer PRIMARY KEY, version integer)", "INSERT INTO items VALUES (1, 0), (2, 0), (3, 0), (4, 0)")
	return p
}

// postgresPair has the settings that break a careless fence.
func postgresPair(tb testing.TB, primary *dbtest.Server) *pair {
	tb.Helper()
	primary.Admin("ALTER USER app SET synchronous_commit = off", "ALTER USER app SET default_transaction_isolation = 'repeatable read'",
		"ALTER SYSTEM SET wal_writer_delay = '5ms'", "ALTER SYSTEM SET autovacuum = off", "SELECT pg_reload_conf()")
	return newPair(tb, replica.Postgres, primary, primary.NewStandby())
}

func mySQLPair(tb testing.TB, start func(testing.TB) (*dbtest.Server, *dbtest.Replica)) *pair {
	tb.Helper()
	primary, standby := start(tb)
	return newPair(tb, replica.MySQL, primary, standby)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// fence is a replica.Fence that fails its test.
type fence struct {
	*replica.Fence
	t     testing.TB
	flush func()
}

// patient keeps a busy machine from sending reads to the primary.
var patient = replica.Config{Wait: time.Minute, Timeout: time.Minute}

func (p *pair) fence(tb testing.TB, cfg replica.Config) fence {
	tb.Helper()
	return p.fenceOf(tb, p.toPrimary.Open(tb), p.toReplica.Open(tb), cfg)
}

func (p *pair) fenceOf(tb testing.TB, primary, standby *sql.DB, cfg replica.Config) fence {
	tb.Helper()
	cfg.Dialect, cfg.Logger = p.dialect, slog.New(slog.DiscardHandler)
	f, err := replica.New(primary, standby, cfg)
	must(tb, err)
	return fence{f, tb, p.flush}
}

// flush has PostgreSQL send the end of its log, where even a read may have left a record.
func (p *pair) flush() {
	if p.dialect == replica.Postgres {
		p.primary.Admin("SELECT pg_logical_emit_message(true, '', '')")
	}
}

// write returns the item's new version.
func (p *pair) write(ctx context.Context, id int) (int, error) {
	if _, err := p.db.ExecContext(ctx, fmt.Sprint("UPDATE items SET version = version + 1 WHERE id = ", id)); err != nil {
		return 0, err
	}
	return versionOf(ctx, p.db, id)
}

func (p *pair) mustWrite(tb testing.TB) int {
	tb.Helper()
	version, err := p.write(tb.Context(), 1)
	must(tb, err)
	return version
}

func versionOf(ctx context.Context, q replica.Querier, id int) (version int, err error) {
	err = q.QueryRowContext(ctx, fmt.Sprint("SELECT version FROM items WHERE id = ", id)).Scan(&version)
	return version, err
}

func (f fence) load(ctx context.Context, id int) (version int, err error) {
	err = f.Read(ctx, func(ctx context.Context, q replica.Querier) error {
		version, err = versionOf(ctx, q, id)
		return err
	})
	return version, err
}

// want reads the first item, and reports whether the replica gave it.
func (f fence) want(version int) (onReplica bool) {
	f.t.Helper()
	before := f.Stats().OnReplica
	if got, err := f.load(f.t.Context(), 1); got != version || err != nil {
		f.t.Fatalf("A read got version %d, %v; want %d. The fence has %+v.", got, err, version, f.Stats())
	}
	return f.Stats().OnReplica > before
}

func (f fence) awaitReplica(version int) {
	f.t.Helper()
	redistest.Eventually(f.t, "a read to use the replica", func() bool {
		f.flush()
		return f.want(version)
	})
}

// awaitProblem may meet a timeout first, on a busy machine.
func (f fence) awaitProblem(version int, problem string) {
	f.t.Helper()
	redistest.Eventually(f.t, "the problem "+problem, func() bool {
		if f.want(version) {
			f.t.Fatal("A read used the replica.")
		}
		return strings.Contains(f.Stats().Problem, problem)
	})
}

// inStep writes, and returns the version once the replica has it.
func (p *pair) inStep(tb testing.TB) int {
	tb.Helper()
	version := p.mustWrite(tb)
	p.fence(tb, patient).awaitReplica(version)
	return version
}
