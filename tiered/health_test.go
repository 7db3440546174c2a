package tiered_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func TestLoadersBreakerOpensProbesAndCloses(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{err: errDatabase}
		c := open(t, config{Load: db.load})
		for key := range 20 {
			wantRead(t, c, key, "database error")
		}
		wantError(t, errorOf(c.Get(t.Context(), 20)), tiered.ErrOverloaded, "breaker")
		pass(time.Second + 1)
		wantRead(t, c, 20, "database error")
		wantRead(t, c, 21, "overloaded")

		db.failWith(nil)
		pass(time.Second + 1)
		_, resume := db.pauseNext()
		probe := startRead(t, c, 21)
		synctest.Wait()
		wantRead(t, c, 22, "overloaded")
		resume()
		wantResult(t, probe, "row 21 from loader")
		equal(t, "the breaker", c.Stats().Breaker.State, breaker.Closed)
		equal(t, "loads", db.calls(), 22)
	})
}

func TestFailingHotKeyProbesOnceASecondAndDoesNotKeepTheBreakerOpen(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, hot := range [][]int{{19}, span(100, 110)} {
			db := &database{err: errDatabase}
			c := open(t, config{LoadMany: db.loadMany})
			for key := range 19 {
				wantRead(t, c, key, "database error")
			}
			wantError(t, getRows(t, c, hot...), errDatabase)
			pass(time.Second + 1)
			for range 100 {
				wantError(t, getRows(t, c, hot...), nil)
			}
			equal(t, fmt.Sprint("loads with ", len(hot), " hot keys"), db.calls(), 21)
			db.failWith(nil)
			wantRead(t, c, 20, "row 20 from loader")
		}
	})
}

func TestLoadersBreakerOpensOnTimeouts(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: (&database{delay: time.Hour}).load})
		for key := range 5 {
			wantError(t, errorOf(c.Get(t.Context(), key)), context.DeadlineExceeded)
		}
		equal(t, "the wait", timed(func() { wantRead(t, c, 5, "overloaded") }), 0)
	})
}

func TestOneFailingKeyDoesNotOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: failing(0, new(database).load)})
		for key := 1; key < 5; key++ {
			for range 100 {
				wantRead(t, c, 0, "database error")
				pass(10 * time.Millisecond)
			}
			wantRead(t, c, key, row(key)+" from loader")
		}
	})
}

func TestOneFailingKeyInManyBatchesDoesNotOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: failingBatch(0, new(database))})
		for range 100 {
			wantError(t, getRows(t, c, span(-10, 1)...), errDatabase)
		}
		for key := 1; key < 100; key++ {
			wantError(t, getRows(t, c, key, 0), errDatabase)
		}
		wantRead(t, c, 100, "row 100 from loader")
		equal(t, "the keys that fail by now", fmt.Sprint(failedKeys(t, getRows(t, c, 101, 0, 102))), "[0]")
	})
}

func TestKeyThatFailedIsLeftOutOfOthersBatchesUntilItLoads(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{err: errDatabase}
		c := open(t, config{LoadMany: db.loadMany, TTLFor: lasting(0), Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		wantRead(t, c, 1, "database error")
		db.failWith(nil)
		for range 2 {
			end := occupy(t, c)
			var reads []<-chan string
			for key := range 3 {
				reads = append(reads, startRead(t, c, key))
				synctest.Wait()
			}
			end()
			for key, read := range reads {
				wantResult(t, read, row(key)+" from loader")
			}
			synctest.Wait() // The load that held the slot gives it up before its flight ends.
		}
		wantSizes(t, db, 1, 2, 1, 3)
	})
}

func TestFailingBatchesOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, step := range []int{10, 1} { // Apart, and overlapping like pages of hot keys.
			db := &database{err: errDatabase}
			c := open(t, config{LoadMany: db.loadMany})
			for i := range 100 {
				wantError(t, getRows(t, c, span(i*step, i*step+10)...), nil)
			}
			equal(t, "the breaker", c.Stats().Breaker.State, breaker.Open)
			within(t, "loads", db.calls(), 20, 60)
		}
	})
}

func TestKeyWhoseLoaderHangsTakesAQuarterOfTheSlotsAtMost(t *testing.T) {
	bubble(t, func(t *testing.T) {
		hang, unhang := context.WithCancel(t.Context())
		defer unhang()
		loadMany := func(ctx context.Context, keys []int) (map[int]string, error) {
			if slices.Contains(keys, 0) {
				<-hang.Done()
			}
			return new(database).loadMany(ctx, keys)
		}
		var caches []reader
		for name, company := range map[string]func(i int) []int{
			"alone":                func(int) []int { return nil },
			"in changing batches":  func(i int) []int { return []int{1 + i} },
			"in one batch of many": func(int) []int { return span(1, 10) },
		} {
			c := open(t, config{LoadMany: loadMany, Limiter: ceiling(t, limiter.Config{MaxInFlight: 16})})
			for i := range 20 {
				wantError(t, getRows(t, c, append(company(i), 0)...), nil)
			}
			// Two batches may go by before it is known which key is to blame.
			within(t, "slots that it holds "+name, c.Stats().Limiter.InFlight, 4, 6)
			wantRead(t, c, 99, "row 99 from loader")
			caches = append(caches, c)
		}
		unhang()
		synctest.Wait()
		for _, c := range caches {
			wantRead(t, c, 0, "row 0 from loader")
		}
	})
}

func TestAbsencesRefusalsAndCancellationsAreNotFailures(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: 100 * time.Millisecond}
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: off})})
		for key := 1; key <= 30; key++ {
			wantError(t, errorOf(c.Get(expiring(t, time.Millisecond), -key)), context.DeadlineExceeded)
			wantRead(t, c, key, "overloaded")
			wantRead(t, c, -key, "not found")
		}
		for key := range 30 { // As from a cache that the loader reads.
			wantError(t, errorOf(c.GetOrLoad(t.Context(), key, giving("", tiered.ErrOverloaded))), tiered.ErrOverloaded)
		}
		equal(t, "times that the breaker opened", c.Stats().Breaker.Transitions[breaker.Open], 0)
	})
}
