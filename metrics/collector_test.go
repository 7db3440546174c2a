package metrics_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

func exporter(c *metrics.Collector) http.Handler {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func exposition(c *metrics.Collector) string { return get(exporter(c), "text/plain").Body.String() }

// everything returns a collector that has a series of every metric.
func everything(t *testing.T) *metrics.Collector {
	t.Helper()
	store := newStore(t, redistest.Start(t).Options())
	shared := must(store.Limiter("db", limiter.Config{Adaptive: true}))
	c := ready(t, newCache(t, config{L2: store, Limiter: shared, Bloom: filter(), AuditRate: 1}))
	collector := metrics.New()
	collector.AddReplica(new(fence), relaying{c})
	return collector
}

func TestBudgetIsShownWithItsShareAndWhetherThatIsFrozen(t *testing.T) {
	srv := redistest.Start(t)
	store := newStore(t, srv.Options())
	shared := must(store.Limiter("db", limiter.Config{Rate: 400, MaxInFlight: 20, Adaptive: true}))
	collector := metrics.New(ready(t, newCache(t, config{L2: store, Limiter: shared})))
	redistest.Eventually(t, "a share", func() bool { return shared.Stats().Limits.MaxInFlight == 19 })
	srv.Kill()
	redistest.Eventually(t, "it to freeze", func() bool { return shared.Stats().Fleet.Frozen })

	scrape(t, collector).Expect(t, map[string]float64{
		"budget_max_loads_per_second budget=db": 400, "budget_max_in_flight": 20, "budget_members": 1, "budget_share_ratio resource=rate": 0.95,
		"budget_frozen": 1, "budget_overridden": 0, "limiter_max_loads_per_second": 380, "limiter_adaptive_limit": 19,
	})
	page := get(collector.Handler(), "text/html").Body.String()
	for _, want := range []string{"Budget db", "the limit: 400 loads/s, 20 at once", "may use 380 loads/s, 19 at once", "no other process shares", "share frozen", "adaptive limit 19"} {
		if !strings.Contains(page, want) {
			t.Errorf("The status page lacks %q.", want)
		}
	}
}

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(everything(t))
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

// Prometheus would rename ours to exported_node, and the rules would then match on theirs.
func TestNoLabelIsOneThatScrapeJobsAdd(t *testing.T) {
	theirs := strings.Fields("instance job node pod namespace service container endpoint app cluster region zone env host replica shard")
	for series := range scrape(t, everything(t)) {
		for _, label := range matches(`(\w+)=`, series) {
			if slices.Contains(theirs, label) {
				t.Errorf("%s has the label %s", series, label)
			}
		}
	}
}

func TestCountersAreExactUnderConcurrency(t *testing.T) {
	const readers, rounds, keys = 8, 500, 50
	c := ready(t, newCache(t, config{L2: newStore(t, redistest.Start(t).Options()), Bloom: filter()}))
	collector := metrics.New(c)
	page := collector.Handler()
	var wg sync.WaitGroup
	for range readers {
		wg.Go(func() {
			for i := range rounds { // Five reads a round, whatever their results.
				_, _ = c.Get(t.Context(), i%keys)
				_, _ = c.Lookup(t.Context(), rows+i)
				_, _ = c.Peek(t.Context(), i)
				_, _ = c.GetMany(t.Context(), []int{i % keys, keys + i%keys, i % keys})
			}
		})
	}
	for range 10 {
		scrape(t, collector)
		html(page)
	}
	wg.Wait()
	scrape(t, collector).Expect(t, map[string]float64{"reads_total": readers * rounds * 5})
}

func TestEachReadIsCountedBySourceAndOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const substituted = 13
		db := new(database)
		c := newCache(t, config{
			TTL: time.Minute, Load: db.load, Limiter: must(limiter.New(limiter.Config{Rate: 1e-6, Burst: 5})),
			Fallback: fallback.Policy[int, string]{Substitute: func(_ context.Context, key int, cause error) (string, error) {
				if key == substituted {
					return "", nil
				}
				return "", cause
			}},
		})
		collector := metrics.New(c)
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		get := func(key int) func() { return func() { _, _ = c.Get(t.Context(), key) } }
		for _, step := range []struct {
			read   func()
			series string
		}{
			{get(1), "source=loader outcome=fresh"},
			{get(1), "source=l1 outcome=fresh"},
			{get(rows), "source=loader outcome=not_found"},
			{get(rows), "source=l1 outcome=not_found"},
			{func() { time.Sleep(time.Minute); get(1)(); synctest.Wait() }, "source=l1 outcome=stale"},
			{func() { db.failEvery.Store(1); get(2)() }, "source=none outcome=error"},
			{get(substituted), "source=substitute outcome=substituted"},
			{get(3), "source=none outcome=overloaded"},
			{func() { _, _ = c.Get(canceled, 4) }, "source=none outcome=canceled"},
			{func() { c.Peek(t.Context(), 5) }, "source=none outcome=peek_miss"},
		} {
			before := scrape(t, collector).Sum(t, "reads_total")
			step.read()
			scrape(t, collector).Expect(t, map[string]float64{"reads_total " + step.series: 1, "reads_total": before + 1})
		}
		scrape(t, collector).Expect(t, map[string]float64{
			"loads_total outcome=ok": 3, "loads_total outcome=error": 2, "load_duration_seconds": 5, "load_batch_keys": 5,
			"load_expired_keys_total": 1, "load_not_found_keys_total": 1, "l1_entries": 2,
			"limiter_loads_total": 5, "limiter_refusals_total lane=demand": 1, "limiter_max_loads_per_second": 1e-6,
		})
	})
}

func TestHistogramsAreCumulativeAndInSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(database)
		c := newCache(t, config{Load: db.load})
		for key, delay := range []time.Duration{time.Millisecond, 250 * time.Millisecond, 2 * time.Second} {
			db.delay.Store(int64(delay))
			must(c.Get(t.Context(), key))
		}
		text := exposition(metrics.New(c))
		for _, want := range []string{`le="0.0005"} 0`, `le="0.001"} 1`, `le="0.25"} 2`, `le="2.5"} 3`, `le="+Inf"} 3`} {
			if !strings.Contains(text, `tiercache_load_duration_seconds_bucket{cache="orders",`+want+"\n") {
				t.Errorf("no bucket %s", want)
			}
		}
		if !strings.Contains(text, `tiercache_load_duration_seconds_sum{cache="orders"} 2.251`+"\n") {
			t.Errorf("the sum is not 2.251:\n%s", text)
		}
	})
}

func TestWhatCachesShareIsCountedOnce(t *testing.T) {
	srv := redistest.Start(t)
	store, db := newStore(t, srv.Options()), newLimiter(1000)
	orders := ready(t, newCache(t, config{Name: "orders", L2: store, Limiter: db, L1: l1.Config{Disabled: true}}))
	users := ready(t, newCache(t, config{Name: "users", L2: store, Limiter: db}))
	alone := ready(t, newCache(t, config{Name: "alone", L2: newStore(t, redistest.Start(t).Options())}))
	collector := metrics.New(orders, users, alone)
	for _, c := range []*cache{orders, orders, users, alone} {
		must(c.Get(t.Context(), 1))
	}
	srv.Kill()
	if err := users.Invalidate(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the breaker to open", func() bool {
		return scrape(t, collector).Sum(t, "breaker_state cache=users breaker=redis state=closed") == 0
	})
	scrape(t, collector).Expect(t, map[string]float64{
		"cache_info cache=users store=orders limiter=orders": 1, "cache_info cache=alone store=alone limiter=alone": 1,
		"limiter_loads_total": 3, "limiter_loads_total limiter=orders": 2, "loads_total": 3,
		"reads_total cache=orders source=l2": 1, "journal_depth cache=users": 1, "journal_depth": 1,
		"breaker_state cache=orders breaker=redis state=closed": 0, "breaker_state cache=orders breaker=redis": 1,
		"feed_up store=orders": 0, "feed_up store=alone": 1,
	})

	srv.Restart()
	redistest.Eventually(t, "the breaker to close", func() bool {
		return scrape(t, collector).Sum(t, "breaker_state breaker=redis state=closed") == 3
	})
	scrape(t, collector).Expect(t, map[string]float64{"breaker_transitions_total state=closed": 1})

	collector.Remove(orders)
	scrape(t, collector).Expect(t, map[string]float64{"limiter_loads_total limiter=users": 2, "feed_up store=users": 1})
}

func TestCachesComeAndGo(t *testing.T) {
	first, second := newCache(t, config{}), newCache(t, config{})
	collector := metrics.New()
	check := func(want ...string) {
		t.Helper()
		var got []string
		for _, series := range slices.Sorted(maps.Keys(scrape(t, collector))) {
			if name, ok := strings.CutPrefix(series, "l1_entries cache="); ok {
				got = append(got, strings.TrimSpace(name))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("reported %q, want %q", got, want)
		}
	}
	check()
	collector.Add(first, first)
	check("orders")
	collector.Add(second)
	check("orders", "orders#2")
	first.Close()
	check("orders", "orders#2")
	collector.Remove(first, first)
	check("orders#2")
}

func TestKeysNeverBecomeLabels(t *testing.T) {
	const key = 1234
	c := newCache(t, config{})
	for range 5000 {
		must(c.Get(t.Context(), key))
	}
	series := scrape(t, metrics.New(c))
	series.Expect(t, map[string]float64{"hottest_key_read_ratio": 1})
	for name := range series {
		if strings.Contains(name, fmt.Sprint(key)) {
			t.Errorf("the key is in %s", name)
		}
	}
}

// countingSource counts the snapshots that are taken of a cache.
type countingSource struct {
	metrics.Source
	calls atomic.Int64
}

func (s *countingSource) Stats() tiered.Stats {
	s.calls.Add(1)
	return s.Source.Stats()
}

func TestSamplingRunsOnlyWhileSomethingCanShowIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &countingSource{Source: newCache(t, config{})}
		expect := func(want int64, when string) {
			t.Helper()
			source.calls.Store(0)
			time.Sleep(10*time.Second + time.Millisecond)
			if got := source.calls.Load(); got != want {
				t.Errorf("%d samples in 10 s %s, want %d", got, when, want)
			}
		}
		collector := metrics.New(source)
		expect(0, "without a handler")
		collector.Handler()
		collector.Handler()
		expect(10, "with two handlers")
		collector.Remove(source)
		expect(0, "after Remove")
		collector.Add(source)
		expect(10, "after Add")
		runtime.KeepAlive(collector)
		runtime.GC()
		expect(0, "after the collector was dropped")
	})
}
