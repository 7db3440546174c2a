package tiered_test

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

const filterKey = "tc:{c}:filter"

// table is a database that can be scanned for a filter. A scan yields the keys
// below end, and those that were written. The rows from end up are missed, like
// ones that were inserted later without an Invalidate.
type table struct {
	database
	end   int
	scans atomic.Int32
	// midScan, if set, runs once, after the next scan has taken its snapshot.
	midScan atomic.Pointer[func(context.Context) error]
}

func (tb *table) keys(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		tb.scans.Add(1)
		var keys []int
		tb.locked(func() {
			keys = slices.DeleteFunc(slices.AppendSeq(span(0, tb.end), maps.Keys(tb.written)), func(key int) bool {
				value, written := tb.written[key]
				return written && value == ""
			})
		})
		for i, key := range keys {
			var err error
			if i == len(keys)/2 {
				if hook := tb.midScan.Swap(nil); hook != nil {
					err = (*hook)(ctx)
				}
			}
			if !yield(key, err) {
				return
			}
		}
	}
}

func (tb *table) inNextScan(f func(context.Context) error) { tb.midScan.Store(&f) }

func (tb *table) pauseScan() (reached <-chan struct{}, resume func()) {
	p := pause{make(chan struct{}), make(chan struct{})}
	tb.inNextScan(func(ctx context.Context) error {
		close(p.reached)
		select {
		case <-p.resumed:
		case <-ctx.Done():
		}
		return nil
	})
	return p.reached, func() { close(p.resumed) }
}

// filter returns a small filter that loads no key that it rejects.
func (tb *table) filter() *bloom.Config[int] {
	return &bloom.Config[int]{Keys: tb.keys, Capacity: 1000, VerifyRate: off}
}

func (tb *table) config() config { return config{Load: tb.load, Bloom: tb.filter()} }

// insert adds a row, and tells c.
func (tb *table) insert(t *testing.T, c *tiered.Cache[int, string], key int) {
	t.Helper()
	tb.write(key, "inserted")
	noError(t, c.Invalidate(t.Context(), key))
}

func openReady(t *testing.T, cfg config) *tiered.Cache[int, string] {
	t.Helper()
	c := open(t, cfg)
	noError(t, c.WaitReady(expiring(t, forever)))
	return c
}

func wantFiltered(t *testing.T, c *tiered.Cache[int, string], key int) {
	t.Helper()
	before := c.Stats().Reads.Filtered
	wantRead(t, c, key, "not found")
	equal(t, "reads that the filter answered", c.Stats().Reads.Filtered, before+1)
}

func TestFilterPassesEveryKeyUntilItIsBuilt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &table{end: 100}
		_, resume := db.pauseScan()
		c := open(t, db.config())
		wantError(t, c.WaitReady(expiring(t, time.Second)), context.DeadlineExceeded, "filter")
		equal(t, "the state", c.Stats().Filter.State, bloom.Void)
		wantRead(t, c, 99, "row 99 from loader")
		resume()
		noError(t, c.WaitReady(t.Context()))
		wantFiltered(t, c, -1)
		wantRows(t, c, span(-50, 100)...)
		wantError(t, errorOf(c.GetOrLoad(t.Context(), -1, giving("not asked for", nil))), tiered.ErrNotFound)
		equal(t, "loads", db.calls(), 100)
	})
}

func TestFloodOfUnknownKeysBarelyReachesTheLoader(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &table{end: 10_000}
		c := openReady(t, config{Load: db.load, Bloom: &bloom.Config[int]{Keys: db.keys, Capacity: db.end}})
		for key := -1; key >= -50_000; key-- { // For five seconds.
			wantRead(t, c, key, "not found")
			if key%100 == 0 {
				time.Sleep(10 * time.Millisecond)
			}
		}
		within(t, "loads", db.calls(), 50, 50_000*11/1000+50)
	})
}

func TestFilterDefaults(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &table{end: 10}
		c := openReady(t, config{Load: db.load, Bloom: &bloom.Config[int]{Keys: db.keys}})
		s := c.Stats().Filter
		equal(t, "Capacity", s.Capacity, 1_000_000)
		within(t, "Bytes", int(s.Bytes), 1_190_000, 1_250_000)
		for key := -1; key >= -1000; key-- {
			wantRead(t, c, key, "not found")
			time.Sleep(2 * time.Millisecond)
		}
		within(t, "rejected keys loaded in two seconds", db.calls(), 19, 21)
	})
}

func TestWrittenKeyPassesTheFilter(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := &table{end: 100}
		c := with(db.config())
		noError(t, c.WaitReady(t.Context()))
		wantFiltered(t, c, -1)
		db.insert(t, c, -1)
		wantRead(t, c, -1, "inserted from loader")
		noError(t, c.Set(t.Context(), -2, "set"))
		wantFresh(t, c, -2, "set")
		wantWarm(t, c, 500, 501, options{}, progress{Seen: 1, Loaded: 1})
		wantFresh(t, c, 500, "row 500")
	})
}

func TestInsertThatSkippedInvalidateHealsEverywhere(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"loader", "l2"} {
		t.Run(source, func(t *testing.T) {
			srv, db := startRedis(t), &table{end: 100}
			cfg := db.config()
			other := join(t, srv, cfg)
			wantFiltered(t, other.Cache, 500)
			if source == "l2" { // A process without a filter has loaded it.
				wantRead(t, join(t, srv, config{Load: db.load}), 500, "row 500 from loader")
			}
			cfg.Bloom = db.filter()
			cfg.Bloom.VerifyRate = 0
			verifier := join(t, srv, cfg)
			wantRead(t, verifier, 500, "row 500 from "+source)
			equal(t, "Healed", verifier.Stats().Filter.Healed, 1)
			eventuallyReads(t, other, 500, "row 500")
			wantFresh(t, join(t, srv, db.config()), 500, "row 500")
		})
	}
}

func TestFiltersAnswerStandsIfItsCheckComesToNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &table{end: 100}
		db.write(-1, "for occupy")
		cfg := db.config()
		cfg.Bloom.VerifyRate, cfg.Fallback.Substitute, cfg.Limiter = 1, substitute, ceiling(t, limiter.Config{MaxInFlight: 1})
		c := openReady(t, cfg)

		db.failWith(errDatabase)
		wantFiltered(t, c, -2)
		pass(time.Second)
		db.slowTo(time.Hour)
		equal(t, "a read with a deadline", describe(c.Lookup(expiring(t, time.Millisecond), -3)), "not found")
		pass(time.Minute)
		occupy(t, c)
		equal(t, "the wait at a full limiter", timed(func() { wantFiltered(t, c, -4) }), 100*time.Millisecond)
		equal(t, "loads", db.calls(), 2)
	})
}

func TestFailingScanLeavesTheLastGoodFilterOrNone(t *testing.T) {
	t.Parallel()
	failures := map[string]func(context.Context) error{"error": func(context.Context) error { return errDatabase }}
	for word, crash := range crashes {
		failures[word] = func(context.Context) error { crash(); return nil }
	}
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := &table{end: 100}
				cfg := db.config()
				cfg.Bloom.RebuildEvery = time.Minute
				db.inNextScan(failure)
				c := open(t, cfg)
				synctest.Wait()
				equal(t, "the state", c.Stats().Filter.State, bloom.Void)
				wantRead(t, c, 99, "row 99 from loader")

				noError(t, c.WaitReady(t.Context()))
				db.inNextScan(failure)
				for c.Stats().Filter.FailedBuilds < 2 {
					pass(100 * time.Millisecond)
				}
				equal(t, "Builds", c.Stats().Filter.Builds, 1)
				wantRead(t, c, 98, "row 98 from loader")
				wantFiltered(t, c, -1)
			})
		})
	}
}

func TestRebuildDropsDeletedKeysAndKeepsThoseAddedMeanwhile(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := &table{end: 100}
		cfg := db.config()
		cfg.Bloom.RebuildEvery, cfg.NotFoundTTL = time.Millisecond, off
		c := with(cfg)
		noError(t, c.WaitReady(t.Context()))
		reached, resume := db.pauseScan()
		receive(t, reached)
		db.write(1, "")
		reached, resumeNext := db.pauseScan()
		resume()
		receive(t, reached) // This scan lacks key 1, and the one inserted below.
		wantFiltered(t, c, -1)
		db.insert(t, c, -1)
		db.pauseScan()
		resumeNext()
		redistest.Eventually(t, "the deleted key to leave the filter", func() bool {
			before := c.Stats().Reads.Filtered
			wantRead(t, c, 1, "not found")
			return c.Stats().Reads.Filtered > before
		})
		wantRead(t, c, -1, "inserted from loader")
	})
}

func TestFilterGrowsPastItsCapacity(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := &table{end: 500}
		cfg := config{LoadMany: db.loadMany, Bloom: db.filter()}
		cfg.Bloom.Capacity = 100
		c := with(cfg)
		redistest.Eventually(t, "a larger filter", func() bool { return c.Stats().Filter.Capacity >= 500 })
		wantRows(t, c, span(-1000, 500)...)
		within(t, "unknown keys rejected, of 1000", c.Stats().Reads.Filtered, 985, 1000)
	})
}

func TestInsertsMakeTheFilterGrow(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &table{end: 100}
		c := openReady(t, db.config())
		for key := -1; key >= -1500; key-- {
			db.insert(t, c, key)
		}
		pass(2 * time.Second)
		within(t, "Capacity", c.Stats().Filter.Capacity, 1600, 10_000)
		wantRead(t, c, -1500, "inserted from loader")
	})
}

func TestFleetScansOnceAndChecksWithoutRedis(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	var fleet []process[int, string]
	for range 4 {
		fleet = append(fleet, connect(t, redistest.NewLink(t, srv.Addr()), l2.Config{}, db.config()))
	}
	for _, p := range fleet {
		p.waitReady(t)
	}
	equal(t, "scans", db.scans.Load(), 1)
	srv.Do("config", "resetstat")
	for _, p := range fleet {
		wantFiltered(t, p.Cache, -1)
	}
	equal(t, "reads of Redis", callsOf(srv, "get")+callsOf(srv, "mget"), 0)
	db.insert(t, fleet[0].Cache, -1)
	for _, p := range fleet {
		eventuallyReads(t, p, -1, "inserted")
	}
}

func TestFilterThatMayBeBehindNeverSaysNotFound(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	db.write(-1, "for occupy")
	writer, cfg := join(t, srv, db.config()), db.config()
	cfg.Limiter = ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: 2 * forever})
	p := join(t, srv, cfg)
	p.loseFeed(t)
	equal(t, "the state", p.Stats().Filter.State, bloom.Behind)
	for key := -5; key < -1; key++ {
		db.insert(t, writer.Cache, key)
	}
	redistest.Eventually(t, "a load from spare capacity", func() bool {
		got := lookup(t, p, -2)
		equal(t, "it was hidden", got == "not found", false)
		return strings.HasPrefix(got, "inserted")
	})

	end := occupy(t, p.Cache)
	wantRead(t, writer, -3, "inserted from loader")
	wantRead(t, p, -3, "inserted from l2")
	wantResult(t, startRead(t, p, -4), "overloaded")
	end()

	p.recover(t)
	wantRead(t, p, -5, "inserted from loader")
	wantFiltered(t, p.Cache, -6)
}

func TestStrictReadWithoutAHeartbeatDoesNotBelieveTheFilter(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	writer, cfg := join(t, srv, db.config()), db.config()
	cfg.Strict = true
	p := joinWith(t, srv, l2.Config{Timeout: 5 * brief}, cfg)
	p.link.HoldFeed()
	db.insert(t, writer.Cache, -1)
	wantRead(t, p, -1, "inserted from loader")
}

func TestUnlikelyKeysDoNotGetTheRestOfABatchRefused(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	db.write(-1, "for occupy")
	cfg := config{LoadMany: db.loadMany, MaxBatch: 2, Bloom: db.filter(), Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: 2 * forever})}
	p := join(t, srv, cfg)
	p.loseFeed(t)
	end := occupy(t, p.Cache)
	batch := startRows(t, p.Cache, -2, -3, 1)
	redistest.Eventually(t, "the unlikely keys to be refused", func() bool { return p.Stats().Limiter.RefusedSpare > 0 })
	end()
	equal(t, "key 1 failed", slices.Contains(failedKeys(t, receive(t, batch)), 1), false)
}

func TestFilterIsVoidUntilRebuiltAfter(t *testing.T) {
	t.Parallel()
	for name, event := range map[string]func(*testing.T, *redistest.Server){
		"Clear":   func(t *testing.T, srv *redistest.Server) { noError(t, join(t, srv, config{}).Clear(t.Context())) },
		"restart": func(_ *testing.T, srv *redistest.Server) { srv.Snapshot(); srv.RestartFromSnapshot() },
	} {
		t.Run(name, func(t *testing.T) {
			srv, db := startRedis(t), &table{end: 100}
			cfg := db.config()
			cfg.L1 = withoutL1
			p := join(t, srv, cfg)
			db.write(-1, "imported")
			reached, resume := db.pauseScan()
			event(t, srv)
			receive(t, reached)
			equal(t, "the state", p.Stats().Filter.State, bloom.Void)
			wantFresh(t, p, -1, "imported")
			db.insert(t, p.Cache, -2)
			equal[any](t, "an addition made part of a bitmap", srv.Do("exists", filterKey), int64(0))
			resume()
			p.waitReady(t)
			wantFresh(t, p, -1, "imported")
			wantFresh(t, p, -2, "inserted")
			wantFiltered(t, p.Cache, -3)
		})
	}
}

func TestFilterThatRedisHasLostIsUsedUntilAGap(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string][]any{"eviction": {"del", filterKey}, "damage": {"set", filterKey, "garbage"}} {
		t.Run(name, func(t *testing.T) {
			srv, db := startRedis(t), &table{end: 100}
			cfg := db.config()
			cfg.L1 = withoutL1
			p, writer := join(t, srv, cfg), join(t, srv, config{})
			reached, resume := db.pauseScan()
			srv.Do(loss...)
			receive(t, reached)
			wantFiltered(t, p.Cache, -1)
			equal(t, "the problem is named", strings.Contains(p.Stats().Filter.Problem, "evicted"), true)

			srv.Do("del", filterKey+":next") // Now no writer announces an addition.
			db.insert(t, writer.Cache, -1)
			db.write(-2, "set")
			noError(t, writer.Set(t.Context(), -2, "set"))
			equal[any](t, "an addition made part of a bitmap", srv.Do("exists", filterKey), int64(0))
			eventuallyReads(t, p, -1, "inserted")
			eventuallyReads(t, p, -2, "set")

			db.pauseScan()
			p.loseFeed(t)
			db.insert(t, writer.Cache, -3)
			p.link.Heal()
			redistest.Eventually(t, "the feed", func() bool { return p.Stats().L2.Nodes[0].FeedUp })
			p.hearing(t)()
			equal(t, "the state after a gap", p.Stats().Filter.State, bloom.Behind)
			eventuallyReads(t, p, -3, "inserted")
			db.midScan.Store(nil)
			resume()
		})
	}
}

func TestClearDuringAScanDiscardsIt(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := &table{end: 100}
		c := with(db.config())
		noError(t, c.WaitReady(t.Context()))
		reached, resume := db.pauseScan()
		noError(t, c.Clear(t.Context()))
		receive(t, reached)
		db.write(-1, "imported")
		noError(t, c.Clear(t.Context()))
		resume()
		noError(t, c.WaitReady(expiring(t, forever)))
		wantRead(t, c, -1, "imported from loader")
	})
}

func TestFilterIsBuiltEvenIfRedisIsSlowToAllocateIt(t *testing.T) {
	srv, tb := startRedis(t), &table{end: 10}
	script(t, srv, "filter_build")
	link := redistest.NewLink(t, srv.Addr())
	held, release := link.HoldNextReply("begin")
	defer release()
	p := connect(t, link, l2.Config{Timeout: 3 * brief}, tb.config())
	receive(t, held)
	p.waitReady(t)
}
