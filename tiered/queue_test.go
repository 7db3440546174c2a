package tiered_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// occupy has a load of key -1 hold a slot until it is told to end.
func occupy(t *testing.T, c *tiered.Cache[int, string]) (end func()) {
	ctx, end := context.WithCancel(t.Context())
	began := make(chan struct{})
	go func() {
		_, _ = c.GetOrLoad(ctx, -1, func(context.Context) (string, error) { close(began); <-ctx.Done(); return "", nil })
	}()
	receive(t, began)
	return end
}

func tally(t *testing.T, reads []<-chan string, outcome string) (n int) {
	for _, read := range reads {
		if receive(t, read) == outcome {
			n++
		}
	}
	return n
}

func TestWaitingKeysLeaveTogetherAndIdleOnesAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, LoadMany: db.loadMany, MaxBatch: 40, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		equal(t, "the wait when idle", timed(func() { wantRead(t, c, 1000, "row 1000 from loader") }), 0)
		end := occupy(t, c)
		reads := startReads(t, c, span(0, 100)...)
		synctest.Wait()
		end()
		for key, read := range reads {
			wantResult(t, read, row(key)+" from loader")
		}
		wantSizes(t, db, 1, 40, 40, 20)
		equal(t, "the limiter's loads", c.Stats().Limiter.Loads, 5)
	})
}

func TestBatchingAnswersManyTimesTheLimitersRate(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: 5 * time.Millisecond}
		c := open(t, config{LoadMany: db.loadMany, L1: withoutL1, Limiter: ceiling(t, limiter.Config{Rate: 180, Burst: 20})})
		var readers sync.WaitGroup
		for key := range 5000 {
			readers.Go(func() {
				var got string
				if took := timed(func() { got = lookup(t, c, key) }); got != row(key)+" from loader" || took > 20*time.Millisecond {
					t.Errorf("key %d gave %q after %v", key, got, took)
				}
			})
			time.Sleep(time.Second / 5000)
		}
		readers.Wait()
		within(t, "queries", db.calls(), 180, 202)
	})
}

func TestCachesOnOneLimiterShareItsCeiling(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, shared := new(database), ceiling(t, limiter.Config{Rate: 10, Burst: 3, MaxWait: 550 * time.Millisecond})
		a, b := open(t, config{Load: db.load, Limiter: shared}), open(t, config{Load: db.load, Limiter: shared})
		for key := -3; key < 0; key++ { // The burst.
			wantRead(t, a, key, "not found")
		}
		reads := slices.Concat(startReads(t, a, span(0, 50)...), startReads(t, b, span(0, 50)...))
		synctest.Wait()
		equal(t, "loads at once", db.calls(), 3)
		equal(t, "refused at once", a.Stats().Reads.Overloaded+b.Stats().Reads.Overloaded, 95)
		equal(t, "refused", tally(t, reads, "overloaded"), 95)
		equal(t, "loads", db.calls(), 8)
	})
}

func TestQueueIsBoundedInLengthAndTime(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		for _, cfg := range []config{{Load: db.load}, {LoadMany: db.loadMany}} {
			cfg.Limiter = ceiling(t, limiter.Config{MaxInFlight: 1, MaxQueue: 10})
			c := open(t, cfg)
			occupy(t, c)
			reads := startReads(t, c, span(0, 30)...)
			synctest.Wait()
			equal(t, "refused at once", c.Stats().Reads.Overloaded, 20)
			equal(t, "the others' wait", timed(func() { equal(t, "refused", tally(t, reads, "overloaded"), 30) }), 500*time.Millisecond)
		}
		equal(t, "loads", db.calls(), 0)
	})
}

func TestCallerWithAValueInHandDoesNotQueueWithTheOthers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: new(database).load, Jitter: off, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: time.Minute})})
		wantRead(t, c, 1, "row 1 from loader")
		pass(time.Hour + time.Minute)
		occupy(t, c)
		equal(t, "the wait", timed(func() { wantRead(t, c, 1, "row 1 from l1, stale") }), 100*time.Millisecond)
	})
}

func TestCallerWithNothingRaisesThePriorityOfARefreshThatItJoins(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		for _, cfg := range []config{{Load: db.load}, {LoadMany: db.loadMany}} {
			cfg.Jitter, cfg.Fallback.StaleIfError, cfg.Limiter = off, off, ceiling(t, limiter.Config{MaxInFlight: 1})
			c := open(t, cfg)
			wantRead(t, c, 1, "row 1 from loader")
			pass(time.Hour + time.Minute - 1)
			end := occupy(t, c)
			wantRead(t, c, 1, "row 1 from l1, stale")
			pass(1)
			read := startRead(t, c, 1)
			pass(300 * time.Millisecond) // Longer than a refresh would wait.
			end()
			wantResult(t, read, "row 1 from loader")
		}
		equal(t, "loads", db.calls(), 4)
	})
}
