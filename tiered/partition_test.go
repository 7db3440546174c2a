package tiered_test

import (
	"context"
	"flag"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// tenantOf gives each tenant a million keys.
func tenantOf(key int) string { return strconv.Itoa(key / 1e6) }

func TestFloodingTenantLeavesAQuietOneItsAnswers(t *testing.T) {
	for name, cfg := range map[string]limiter.Config{
		"short of rate":  {Rate: 200, Burst: 10},
		"short of slots": {MaxInFlight: 2},
		"short of queue": {MaxInFlight: 2, MaxQueue: 20},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := &database{delay: 10 * time.Millisecond}
				c := open(t, config{Load: db.load, Partition: tenantOf, Limiter: ceiling(t, cfg)})
				var readers sync.WaitGroup
				var quietAnswered atomic.Int64
				for i := range 4000 { // That is 2,000 a second, and 50 from the quiet tenant.
					readers.Go(func() { _, _ = c.Get(t.Context(), i) })
					if i%40 == 39 {
						readers.Go(func() {
							if _, err := c.Get(t.Context(), 1e6+i); err == nil {
								quietAnswered.Add(1)
							}
						})
					}
					time.Sleep(500 * time.Microsecond)
				}
				equal(t, "loads, which fill the ceiling", db.calls() >= 390, true)
				readers.Wait()
				equal(t, "the quiet tenant's answers", quietAnswered.Load(), 100)
			})
		})
	}
}

func TestBatchHasOneTenantsKeysAndContext(t *testing.T) {
	bubble(t, func(t *testing.T) {
		type tenantKey struct{}
		var largest atomic.Int64
		cfg := config{
			Limiter:     ceiling(t, limiter.Config{MaxInFlight: 1}),
			LoadContext: func(caller context.Context) context.Context { return caller },
			LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) { // It has row-level security.
				time.Sleep(10 * time.Millisecond)
				largest.Store(max(largest.Load(), int64(len(keys))))
				rows := map[int]string{}
				for _, key := range keys {
					if tenantOf(key) == ctx.Value(tenantKey{}) {
						rows[key] = row(key)
					}
				}
				return rows, nil
			},
		}
		readAsTenants := func(c *tiered.Cache[int, string], count int) {
			var readers sync.WaitGroup
			for i := range count {
				key := i%5*1e6 + i
				readers.Go(func() {
					got, err := c.Get(context.WithValue(t.Context(), tenantKey{}, tenantOf(key)), key)
					noError(t, err)
					equal(t, "the row", got, row(key))
				})
			}
			readers.Wait()
			wantNoWarning(t, c.Stats())
		}
		c := open(t, cfg)
		readAsTenants(c, 10)
		equal(t, "the largest batch without Partition", largest.Load(), 1)
		got, err := c.GetMany(context.WithValue(t.Context(), tenantKey{}, "0"), span(100, 107))
		noError(t, err)
		equal(t, "the rows and the batch of one GetMany", [2]int{len(got), int(largest.Load())}, [2]int{7, 7})

		cfg.Partition = tenantOf
		readAsTenants(open(t, cfg), 100)
		within(t, "the largest batch", largest.Load(), 19, 20)
	})
}

func TestGetManySplitsItsKeysByTenant(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		wantRows(t, open(t, config{LoadMany: db.loadMany, Partition: tenantOf}), 1, 1e6, 2, 1e6+1)
		wantSizes(t, db, 2, 2)
	})
}

var tenants = flag.Int("tenants", 10_000, "how many tenants come and go")

func TestTenantsThatHaveLeftTakeNoMemory(t *testing.T) {
	cfg := config{LoadMany: rowByRow(rejecting(nil)), Partition: strconv.Itoa, Limiter: ceiling(t, limiter.Config{Rate: 1e9})}
	cfg.L1.Disabled = true
	c := open(t, cfg)
	heapAfter := func(c *tiered.Cache[int, string], first, end int) int64 {
		for key := first; key < end; key++ {
			wantValue(t, c, key, row(key))
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(c, 0, 2000)
	if growth := heapAfter(c, 2000, 2000+*tenants) - before; growth > 500_000 { // Each would take over 100 bytes.
		t.Errorf("%d tenants left %d bytes behind.", *tenants, growth)
	}
}
