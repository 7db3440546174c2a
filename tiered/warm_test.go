package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

type (
	options  = tiered.WarmOptions
	progress = tiered.WarmProgress
)

func wantWarm(t *testing.T, c *tiered.Cache[int, string], first, end int, opts options, want progress) {
	t.Helper()
	got, err := c.Warm(t.Context(), stream(first, end), opts)
	noError(t, err)
	equal(t, "the progress", got, want)
}

func startWarm(t *testing.T, c *tiered.Cache[int, string], first, end int, opts options) <-chan error {
	return inBackground(func() error { return errorOf(c.Warm(t.Context(), stream(first, end), opts)) })
}

func TestWarmLoadsInBatchesAndReportsProgress(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{LoadMany: db.loadMany})
		wantRead(t, c, 5, "row 5 from loader")
		var seen []int
		opts := options{BatchSize: 4, OnProgress: func(p progress) { seen = append(seen, p.Seen) }}
		wantWarm(t, c, -2, 8, opts, progress{Seen: 10, Loaded: 7, Skipped: 1, Absent: 2})
		equal(t, "the reports", fmt.Sprint(seen), "[4 8 10]")
		wantRows(t, c, span(-2, 8)...)
		wantSizes(t, db, 1, 4, 3, 2)
	})
}

func TestWarmsBatchIsAtMostMaxBatch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, size := range []int{0, math.MaxInt} {
			db := new(database)
			wantWarm(t, open(t, config{LoadMany: db.loadMany}), 0, 501, options{BatchSize: size}, progress{Seen: 501, Loaded: 501})
			wantSizes(t, db, 500, 1)
		}
	})
}

func TestWarmResumesInAnotherProcess(t *testing.T) {
	srv, db := startRedis(t), new(database)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	got, err := join(t, srv, config{LoadMany: db.loadMany}).Warm(ctx, stream(0, math.MaxInt), options{BatchSize: 10, OnProgress: func(p progress) {
		if p.Seen == 30 {
			stop()
		}
	}})
	wantError(t, err, context.Canceled)
	equal(t, "the progress", got, progress{Seen: 30, Loaded: 30})
	wantWarm(t, join(t, srv, config{LoadMany: db.loadMany}).Cache, 0, 50, options{}, progress{Seen: 50, Loaded: 20, Skipped: 30})
	wantSizes(t, db, 10, 10, 10, 20)
}

func TestWarmRefillsRedisFromAProcessThatHasCopies(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{LoadMany: new(database).loadMany})
	wantRows(t, p.Cache, 0, 1)
	srv.Do("del", entryKey(1))
	wantWarm(t, p.Cache, 0, 2, options{}, progress{Seen: 2, Loaded: 1, Skipped: 1})
	equal(t, "it is in Redis", inRedis(srv, 1), true)

	p.store.SetBypass(true) // Now L1 is all that there is to warm.
	wantWarm(t, p.Cache, 0, 3, options{}, progress{Seen: 3, Loaded: 1, Skipped: 2})
}

func TestWarmReloadsWhatExpiresWithinMinRemaining(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load})
		wantWarm(t, c, 0, 3, options{}, progress{Seen: 3, Loaded: 3})
		db.write(1, "new")
		wantWarm(t, c, 0, 3, options{MinRemaining: 50 * time.Minute}, progress{Seen: 3, Skipped: 3})
		wantWarm(t, c, 0, 3, options{MinRemaining: time.Hour}, progress{Seen: 3, Loaded: 3})
		wantFresh(t, c, 1, "new")
	})
}

func TestWarmCountsDuplicatesAsSkipped(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got, err := open(t, config{Load: new(database).load}).Warm(t.Context(), func(yield func(int, error) bool) {
			for range 3 {
				if !yield(1, nil) {
					return
				}
			}
		}, options{BatchSize: 2})
		noError(t, err)
		equal(t, "the progress", got, progress{Seen: 3, Loaded: 1, Skipped: 2})
	})
}

func TestWarmKeepsToItsRate(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: new(database).loadMany})
		equal(t, "the time", timed(func() { wantWarm(t, c, 0, 110, options{BatchSize: 10, Rate: 20}, progress{Seen: 110, Loaded: 110}) }), 5*time.Second)
		equal(t, "the time to skip them", timed(func() { wantWarm(t, c, 0, 110, options{BatchSize: 10, Rate: 20}, progress{Seen: 110, Skipped: 110}) }), 0)
	})
}

func TestWarmsRateHoldsWithTheDefaultBatchSize(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: new(database).loadMany})
		startWarm(t, c, 0, 1000, options{Rate: 20})
		pass(time.Second - 1)
		within(t, "keys loaded in the first second", c.Stats().Loads.Keys, 1, 40)
	})
}

func TestWarmTakesOnlySpareCapacity(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: 5 * time.Millisecond}
		for keys, cfg := range map[int]config{5000: {LoadMany: db.loadMany, MaxBatch: 25}, 300: {Load: db.load}} {
			cfg.L1.Disabled, cfg.Limiter = true, ceiling(t, limiter.Config{Rate: 50, Burst: 1})
			c := open(t, cfg)
			readMeanwhile(t, c, startWarm(t, c, 0, keys, options{}), 50*time.Millisecond, 50*time.Millisecond)
		}
	})
}

func TestWarmWaitsOutAFullLimiter(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: new(database).loadMany, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxQueue: off})})
		time.AfterFunc(time.Minute, occupy(t, c))
		wantWarm(t, c, 0, 10, options{}, progress{Seen: 10, Loaded: 10})
	})
}

func TestReadOfAKeyThatWarmHasQueuedDoesNotWaitBehindIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: 4 * time.Second}
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 4})})
		for first := 0; first < 6; first += 2 { // These take every slot that Warm may have, and key 4 or 5 is left waiting.
			startWarm(t, c, first, first+2, options{})
			synctest.Wait()
		}
		db.slowTo(0)
		equal(t, "loads of key 5 so far", db.loadsOf(5), 0)
		equal(t, "the wait", timed(func() { wantRead(t, c, 5, "row 5 from loader") }), 0)
	})
}

func TestWarmRunsInConstantMemory(t *testing.T) {
	const keys = 100_000
	c := open(t, config{L1: withoutL1, LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
		return new(database).loadMany(ctx, keys)
	}})
	var heap []int64
	wantWarm(t, c, 0, keys, options{OnProgress: func(p progress) {
		if p.Seen == keys/10 || p.Seen == keys {
			heap = append(heap, heaptest.Live())
		}
	}}, progress{Seen: keys, Loaded: keys})
	within(t, "growth in bytes", heap[1]-heap[0], math.MinInt64, 4*keys) // Less than the keys alone.
}

func TestWarmPassesOverFailuresAndReturnsTheFirst(t *testing.T) {
	bubble(t, func(t *testing.T) {
		got, err := open(t, config{Load: failing(3, new(database).load)}).Warm(t.Context(), stream(0, 100), options{})
		wantError(t, err, errDatabase, "failed for 1 keys")
		equal(t, "the progress", got, progress{Seen: 100, Loaded: 99, Failed: 1})
	})
}

func TestWarmStopsWhenTheBreakerOpens(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{err: errDatabase}
		got, err := open(t, config{LoadMany: db.loadMany}).Warm(t.Context(), stream(0, math.MaxInt), options{BatchSize: 2})
		wantError(t, err, errDatabase)
		wantError(t, err, tiered.ErrOverloaded)
		equal(t, "the progress", got, progress{Seen: 40, Failed: 40})
	})
}

func TestWarmStopsWhenTheCacheCloses(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: new(database).load})
		got, err := c.Warm(t.Context(), stream(0, math.MaxInt), options{BatchSize: 2, OnProgress: func(progress) { _ = c.Close() }})
		wantError(t, err, tiered.ErrClosed)
		equal(t, "the progress", got, progress{Seen: 2, Loaded: 2})
	})
}

func TestWarmLoadsWhatItHasWhenItsKeysFail(t *testing.T) {
	bubble(t, func(t *testing.T) {
		errScan := errors.New("the scan broke")
		got, err := open(t, config{Load: new(database).load}).Warm(t.Context(), func(yield func(int, error) bool) {
			_ = yield(1, nil) && yield(0, errScan) && yield(2, nil)
		}, options{})
		wantError(t, err, errScan)
		equal(t, "the progress", got, progress{Seen: 1, Loaded: 1})
	})
}

func TestWarmRefusesWhatItCannotDo(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c, ctx := open(t, config{Load: new(database).load}), t.Context()
		wantError(t, errorOf(c.Warm(ctx, stream(0, 1), options{BatchSize: -1, Rate: math.NaN()})), nil, "WarmOptions.BatchSize", "WarmOptions.Rate")
		wantError(t, errorOf(c.Warm(ctx, nil, options{})), nil, "keys is nil")
		wantError(t, errorOf(open(t, config{}).Warm(ctx, stream(0, 1), options{})), nil, "Config.Load")
	})
}

func TestLargestMaxInFlightLeavesSpareCapacity(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: time.Second}
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: math.MaxInt})})
		equal(t, "the wait", timed(func() { noError(t, errorOf(c.Warm(t.Context(), stream(0, 50), options{}))) }), time.Second)
	})
}
