// Package metrics_test tests what package metrics shows of a real outbox.
package metrics_test

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/outbox"
)

// runOutbox runs an outbox in a new database, and waits until c, a cache on store, reports it.
func runOutbox(t *testing.T, store *l2.Store, c *cache) *sql.DB {
	t.Helper()
	db := dbtest.NewSQLite(t).Open(t)
	box := must(outbox.New(db, store, outbox.Config{Dialect: outbox.SQLite, Table: "changes"}))
	if err := box.Install(t.Context()); err != nil {
		t.Fatal(err)
	}
	run(t, box)
	redistest.Eventually(t, "a relay", func() bool { s := c.Stats().L2.Outbox; return s != nil && s.Relaying })
	return db
}

// run runs box until the test ends.
func run(t *testing.T, box *outbox.Outbox) {
	t.Helper()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := box.Run(t.Context()); err != nil && t.Context().Err() != context.Canceled {
			t.Errorf("Run: %v", err)
		}
	})
}

func addRow(t *testing.T, db *sql.DB, cache, kind string) {
	t.Helper()
	must(db.ExecContext(t.Context(), "INSERT INTO changes (cache, kind, item) VALUES (?, ?, '42')", cache, kind))
}

func TestOutboxIsShownThroughAnOutageOfRedis(t *testing.T) {
	t.Parallel()
	srv := redistest.Start(t)
	store := newStore(t, srv.Options())
	c := newCache(t, "orders", store)
	db := runOutbox(t, store, c)
	collector := metrics.New(c, newCache(t, "users", store))
	page := collector.Handler()
	addRow(t, db, "orders", "key")
	redistest.Eventually(t, "the row to be relayed", func() bool {
		s := c.Stats().L2.Outbox
		return s.Relayed == 1 && s.Changes == 1 && s.Backlog == 0
	})
	scrape(t, collector).Expect(t, map[string]float64{
		"outbox_relayed_rows_total store=orders": 1, "outbox_relaying": 1, "outbox_has_relay": 1, "outbox_following": 0,
		"outbox_failing": 0, "outbox_backlog_rows": 0, "outbox_lag_seconds": 0, "outbox_bad_rows_total": 0, "outbox_unused_caches": 0,
	})
	expectIn(t, html(page), "this process relays", "1 change in the last", "told of every recorded change")

	srv.Kill()
	addRow(t, db, "orders", "key")
	addRow(t, db, "users", "key")
	redistest.Eventually(t, "a lag", func() bool {
		return scrape(t, collector).Sum(t, "outbox_lag_seconds") > 1 && c.Stats().L2.Outbox.Following
	})
	awaitDiagnosis(t, page, "unreachable", "redis-is-down")
	redistest.Eventually(t, "the relay to be gone", func() bool { s := c.Stats().L2.Outbox; return s.Following && !s.HasRelay })
	scrape(t, collector).Expect(t, map[string]float64{"outbox_relaying": 0, "outbox_has_relay": 0, "outbox_following": 1, "outbox_backlog_rows": 2})
	expectIn(t, html(page), "working without Redis", "2 changes not yet in Redis", "only through the outbox")
}

func TestOutboxWithUselessRowsAndThenWithoutItsTable(t *testing.T) {
	t.Parallel()
	store := newStore(t, redistest.Start(t).Options())
	c := newCache(t, "orders", store)
	db := runOutbox(t, store, c)
	collector := metrics.New(c)
	page := collector.Handler()

	addRow(t, db, "orders", "keys")
	awaitDiagnosis(t, page, "The outbox had 1 bad row", "the-outbox-has-useless-rows")
	addRow(t, db, "odrers", "key")
	got := awaitDiagnosis(t, page, `rows for "odrers"`, "the-outbox-has-useless-rows")
	if !slices.Equal(got.Outbox.UnusedCaches, []string{"odrers"}) {
		t.Errorf("the outbox is %+v", got.Outbox)
	}
	dbtest.Exec(t, db, "DROP TABLE changes_state")
	got = awaitDiagnosis(t, page, "The outbox has been failing for", "the-outbox-is-failing", "the-outbox-has-useless-rows")
	expectIn(t, got.Outbox.Problem, "changes_state")
	expectIn(t, html(page), "may not be reaching the caches", "no such table")
	scrape(t, collector).Expect(t, map[string]float64{"outbox_failing": 1, "outbox_bad_rows_total": 1, "outbox_unused_caches": 1})
}

func TestEveryProcessShowsChangesAndMissingTriggers(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), dbtest.NewSQLite(t).Open(t)
	dbtest.Exec(t, db, "CREATE TABLE orders (id integer PRIMARY KEY)")
	cfg := outbox.Config{Dialect: outbox.SQLite}
	// The processes do not know the watch, so they cannot make its triggers again.
	install := func() {
		if err := must(outbox.New(db, nil, cfg)).Install(t.Context(), outbox.Watch{Table: "orders", Cache: "orders", Key: []string{"id"}}); err != nil {
			t.Fatal(err)
		}
	}
	install()
	dbtest.Exec(t, db, "INSERT INTO orders VALUES (1)") // It comes before their start.
	var collectors []*metrics.Collector
	for range 2 {
		store := newStore(t, srv.Options())
		c := newCache(t, "orders", store)
		run(t, must(outbox.New(db, store, cfg)))
		redistest.Eventually(t, "a relay", func() bool { s := c.Stats().L2.Outbox; return s != nil && s.HasRelay })
		collectors = append(collectors, metrics.New(c))
	}
	dbtest.Exec(t, db, "INSERT INTO orders VALUES (2), (3), (4)")
	for _, collector := range collectors {
		redistest.Eventually(t, "the changes", func() bool { return scrape(t, collector).Sum(t, "outbox_changes_total") == 3 })
		expectIn(t, html(collector.Handler()), "since the last change", "3 since this process started")
	}

	var trigger string
	if err := db.QueryRowContext(t.Context(), "SELECT name FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%AFTER DELETE%orders%'").Scan(&trigger); err != nil {
		t.Fatal(err)
	}
	dbtest.Exec(t, db, `DROP TRIGGER "`+trigger+`"`)
	for _, collector := range collectors {
		got := awaitDiagnosis(t, collector.Handler(), "Triggers are missing from this cache's table", "triggers-are-missing")
		expectIn(t, got.Outbox.Problem, `table "orders"`)
		scrape(t, collector).Expect(t, map[string]float64{"outbox_caches_missing_triggers": 1})
	}
	install()
	for _, collector := range collectors {
		redistest.Eventually(t, "the repair", func() bool { return strings.Contains(html(collector.Handler()), "Nothing is wrong") })
	}
}
