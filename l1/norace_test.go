//go:build !race

package l1_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/l1"
)

// Ristretto gathers reads in a sync.Pool, which the race detector keeps emptying.
func TestHotKeysOutlastAScanAndYieldToNewOnes(t *testing.T) {
	const hot = 200 // The store has room for about twice as many.
	for _, budget := range []int64{512 << 10, 17 << 20} {
		synctest.Test(t, func(t *testing.T) {
			s, value, scanned := newStore(t, l1.Config{MaxBytes: budget}), strings.Repeat("v", int(budget/524)), 1_000_000
			for set := range 4 {
				hits := 0
				for range 30 {
					hits = 0
					for n := range hot {
						if s.read(set*hot+n, value) {
							hits++
						}
						scanned++
						s.read(scanned, value)
						synctest.Wait() // Ristretto drops the reads that it has no time for.
					}
				}
				if hits < hot*9/10 {
					t.Errorf("budget %d, hot set %d: %d hits of %d in the last round", budget, set, hits, hot)
				}
			}
		})
	}
}

// Ristretto's maps do not shrink, so the window must not take the room that they still use.
// This is too slow under the race detector.
func TestHeapStaysWithinTheBudgetAfterTheMainSpaceIsEmptied(t *testing.T) {
	const budget, count = 17 << 20, 70_000
	s := newStore(t, l1.Config{MaxBytes: budget})
	before := heaptest.Live()
	for n := range count {
		s.set(id(n), strings.Repeat("v", 176))
		s.get(id(n))
	}
	for n := range count {
		s.Delete(id(n))
	}
	for n := range count {
		s.set(id(count+n), strings.Repeat("v", 176))
	}
	if heap, stats := heaptest.Live()-before, s.Stats(); heap > budget || stats.Bytes > budget || stats.Bytes < budget*9/10 {
		t.Errorf("the heap grew by %d with %+v, want a full store within %d", heap, stats, budget)
	}
}
