package tiered_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/tiered"
)

// These tests measure the heap, so they do not run beside others.

func TestSmallCacheTakesLittleMemoryAndCloseFreesItsEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const caches, valueBytes = 20, 1 << 20
		var all []*tiered.Cache[int, []byte]
		before := heaptest.Live()
		eachTakes := func() int64 { return (heaptest.Live() - before) / caches }
		readAll := func(size int) {
			for _, c := range all {
				noError(t, errorOf(c.Get(t.Context(), size)))
			}
		}
		for range caches {
			all = append(all, open(t, tiered.Config[int, []byte]{Load: func(_ context.Context, size int) ([]byte, error) {
				return make([]byte, size), nil
			}}))
		}
		readAll(1)
		within(t, "the bytes of a cache with one entry", eachTakes(), 1, 128<<10)
		readAll(valueBytes)
		within(t, "the bytes of a cache with a large entry", eachTakes(), valueBytes, 2*valueBytes)
		for _, c := range all {
			noError(t, c.Close())
		}
		within(t, "the bytes of a closed cache", eachTakes(), math.MinInt64, 128<<10)
	})
}

// The decoder makes a zone for each time that is not a whole number of hours from UTC.
func TestBudgetHoldsForTimesInAZoneOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const budget = 2 << 20
		before := heaptest.Live()
		c := open(t, tiered.Config[int, []time.Time]{L1: l1.Config{MaxBytes: budget}, Load: func(context.Context, int) ([]time.Time, error) {
			times := make([]time.Time, 50)
			for i := range times {
				times[i] = time.Now().In(time.FixedZone("IST", 5*3600+1800))
			}
			return times, nil
		}})
		for key := range 1000 {
			noError(t, errorOf(c.Get(t.Context(), key)))
		}
		within(t, "the heap", heaptest.Live()-before, budget*3/4, budget*9/8)
	})
}
