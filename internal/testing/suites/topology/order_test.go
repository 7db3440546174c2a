//go:build topology

package topology_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/tiered"
)

// startWithPages starts a process that also has a cache "pages", built from its rows.
func startWithPages(t *testing.T, c *redistest.Cluster, db *harness.Database) (*harness.Process, *tiered.Cache[int, harness.Row]) {
	t.Helper()
	rows := harness.StartProcess(t, c.Client(), db, harness.Settings{Store: oneSecondTimeout})
	pages, err := tiered.New(harness.Config{
		Name: "pages", TTL: time.Hour, L2: rows.Store, Load: rows.Get,
		L1: l1.Config{Disabled: true}, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	t.Cleanup(func() { must(t, pages.Close()) })
	harness.WaitReady(t, rows)
	must(t, pages.WaitReady(t.Context()))
	return rows, pages
}

// A page that is rebuilt while its row's invalidation is missing has the old row.
// The test stands in for the process that does so, by putting the old page back.
func TestPageIsInvalidatedAgainAfterItsRowOnAnotherMaster(t *testing.T) {
	t.Parallel()
	c, db := redistest.StartCluster(t), harness.NewDatabase(100)
	pageKey := func(key int) string { return fmt.Sprint("tc:pages:", key) }
	key := 0
	for c.ServerFor(entryKey(key)) == c.ServerFor(pageKey(key)) {
		key++
	}
	rowMaster, pageMaster := c.ServerFor(entryKey(key)), c.ServerFor(pageKey(key)).Client()
	rows, pages := startWithPages(t, c, db)
	ctx := t.Context()
	pageExists := func() bool { return pageMaster.Exists(ctx, pageKey(key)).Val() == 1 }

	check := func(fault string, begin, end func()) {
		t.Helper()
		must(t, pageMaster.Set(ctx, pageKey(key), "old", 0).Err())
		begin()
		must(t, rows.Invalidate(ctx, key))
		must(t, pages.Invalidate(ctx, key))
		redistest.Eventually(t, "the healthy master to get its invalidation", func() bool { return !pageExists() })
		must(t, pageMaster.Set(ctx, pageKey(key), "old", 0).Err())
		end()
		redistest.Eventually(t, "the page to be invalidated again after "+fault, func() bool { return !pageExists() })
		must(t, rows.Store.Flush(ctx))
	}
	check("refused writes",
		func() { rowMaster.Do("CONFIG", "SET", "min-replicas-to-write", "9") },
		func() { rowMaster.Do("CONFIG", "SET", "min-replicas-to-write", "0") })
	c.Settle()
	check("a failover", rowMaster.StopReplication, func() { c.KillMaster(rowMaster) })
}
