// Package table_test tests package table on real databases.
package table_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	_ = flag.Set("test.parallel", "4") // The tests spend their time waiting.
	dbtest.Main(m)
}

var dialectOfDriver = map[string]outbox.Dialect{dbtest.Postgres: outbox.Postgres, dbtest.MariaDB: outbox.MySQL, dbtest.SQLite: outbox.SQLite}

// The build tag "databases" adds the servers.
var (
	sqlite = dbtest.SQLiteEngine
	// engines has each kind of database, and allEngines also a second PostgreSQL and a pooler.
	engines, allEngines = []dbtest.Engine{sqlite}, []dbtest.Engine{sqlite}
)

func onEach(t *testing.T, list []dbtest.Engine, test func(t *testing.T, w *world)) {
	t.Helper()
	t.Parallel()
	dbtest.OnEach(t, list, func(t *testing.T, e dbtest.Engine) { test(t, newWorld(t, e)) })
}

// world is a Redis and an empty database.
type world struct {
	dbtest.Engine
	dialect  outbox.Dialect
	t        testing.TB
	redis    *redistest.Server
	database dbtest.Database
	sql      *sql.DB
}

func newWorld(tb testing.TB, e dbtest.Engine) *world {
	tb.Helper()
	w := &world{Engine: e, t: tb, redis: redistest.Start(tb), database: e.New(tb)}
	w.dialect = dialectOfDriver[w.database.Driver]
	w.sql = w.connect(w.database)
	return w
}

func (w *world) connect(d dbtest.Database) *sql.DB {
	dsn := d.DSN()
	if w.dialect == outbox.MySQL {
		dsn += "?parseTime=true"
	}
	db, err := sql.Open(d.Driver, dsn)
	must(w.t, err)
	w.t.Cleanup(func() { _ = db.Close() })
	return db
}

func (w *world) exec(statements ...string) {
	w.t.Helper()
	dbtest.Exec(w.t, w.sql, statements...)
}

// pick returns what suits the world's dialect.
func (w *world) pick(postgres, mysql, sqlite string) string {
	return map[outbox.Dialect]string{outbox.Postgres: postgres, outbox.MySQL: mysql, outbox.SQLite: sqlite}[w.dialect]
}

// open returns the DB of a new process. Its limits and timeouts leave room for a slow machine.
func (w *world) open(changes ...func(*table.Config)) *table.DB { return w.openOn(w.sql, changes...) }

func (w *world) openOn(pool *sql.DB, changes ...func(*table.Config)) *table.DB {
	w.t.Helper()
	return w.openWith(pool, w.newStore(), changes...)
}

func (w *world) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (w *world) newStore() *l2.Store {
	store, err := l2.New(w.redis.Client(), l2.Config{Logger: w.logger(), Timeout: 2 * time.Second})
	must(w.t, err)
	w.t.Cleanup(func() { _ = store.Close() })
	return store
}

func (w *world) openWith(pool *sql.DB, store *l2.Store, changes ...func(*table.Config)) *table.DB {
	w.t.Helper()
	cfg := table.Config{Dialect: w.dialect, Logger: w.logger(), Limits: limiter.Config{MaxWait: 20 * time.Second}}
	for _, change := range changes {
		change(&cfg)
	}
	db, err := table.Open(pool, store, cfg)
	must(w.t, err)
	w.t.Cleanup(func() { must(w.t, db.Close()) })
	return db
}

func (w *world) start(db *table.DB) {
	w.t.Helper()
	must(w.t, db.Start(w.t.Context()))
}

// write runs statements, and returns once db has heard of them.
func (w *world) write(db *table.DB, statements ...string) {
	w.t.Helper()
	w.exec(statements...)
	must(w.t, db.Sync(w.t.Context()))
}

func by(name string, columns ...string) table.Query { return table.Query{Table: name, By: columns} }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// wantLine checks that one line of an error has all the parts.
func wantLine(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	hasAll := func(line string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	}
	if !slices.ContainsFunc(strings.Split(fmt.Sprint(err), "\n"), hasAll) {
		tb.Errorf("No line of the error has %q:\n%v", parts, err)
	}
}

func want[K comparable, V any](tb testing.TB, c *tiered.Cache[K, V], key K, value V) {
	tb.Helper()
	if got, err := c.Get(context.Background(), key); err != nil || !reflect.DeepEqual(got, value) {
		tb.Errorf("Get(%#v) = %#v, %v; want %#v.", key, got, err, value)
	}
}

func wantNone[K comparable, V any](tb testing.TB, c *tiered.Cache[K, V], keys ...K) {
	tb.Helper()
	for _, key := range keys {
		if got, err := c.Get(context.Background(), key); !errors.Is(err, tiered.ErrNotFound) {
			tb.Errorf("Get(%#v) = %#v, %v; want ErrNotFound.", key, got, err)
		}
	}
}

// await is want for a write that reaches the process by itself.
func await[K comparable, V any](tb testing.TB, c *tiered.Cache[K, V], key K, value V) {
	tb.Helper()
	redistest.Eventually(tb, fmt.Sprintf("key %v to have %v", key, value), func() bool {
		got, err := c.Get(context.Background(), key)
		return err == nil && reflect.DeepEqual(got, value)
	})
}

// hold reads a key until L1 has it, so that only an invalidation can change the answer.
func hold[K comparable, V any](tb testing.TB, c *tiered.Cache[K, V], keys ...K) {
	tb.Helper()
	for _, key := range keys {
		redistest.Eventually(tb, fmt.Sprintf("L1 to have key %v", key), func() bool {
			got, err := c.Lookup(context.Background(), key)
			return got.Source == tiered.SourceL1 && (err == nil || errors.Is(err, tiered.ErrNotFound))
		})
	}
}
