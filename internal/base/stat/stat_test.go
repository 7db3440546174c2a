package stat_test

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/stat"
)

func TestCounterIsExactUnderConcurrency(t *testing.T) {
	var c stat.Counters
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() {
			for range 1000 {
				c.Inc(0)
			}
			c.Inc(7)
		})
	}
	wg.Wait()
	if first, last := c.Load(0), c.Load(7); first != 100_000 || last != 100 {
		t.Errorf("the counts are %d and %d, want 100000 and 100", first, last)
	}
}

func TestSamplesAreOutOfStepWithRepeatingTraffic(t *testing.T) {
	const each = 400 // Samples expected at each place in the pattern.
	for _, period := range []int{1, 2, 3, 10, stat.SampleEvery} {
		var c stat.Counters
		samples := make([]int, period)
		for i := range period * each * stat.SampleEvery {
			if c.Inc(0) {
				samples[i%period]++
			}
		}
		if slices.Min(samples) < each*3/4 || slices.Max(samples) > each*5/4 {
			t.Errorf("period %d: samples by place are %v, want about %d each", period, samples, each)
		}
	}
}

func TestEvenlyUsedGoroutinesAreNotSampledInStep(t *testing.T) {
	const goroutines, rounds = 64, 1000
	var c stat.Counters
	var samples [rounds]atomic.Int64
	var done, alive sync.WaitGroup
	// Each keeps its stack, and so its cell, until all have run. They take turns, so that
	// the test sees each cell from its start, as a new process does.
	alive.Add(1)
	defer alive.Done()
	for range goroutines {
		done.Add(1)
		go func() {
			for round := range rounds {
				if c.Inc(0) {
					samples[round].Add(1)
				}
			}
			done.Done()
			alive.Wait()
		}()
		done.Wait()
	}
	for round := range samples {
		if n := samples[round].Load(); n > 12 {
			t.Fatalf("call %d was a sample in %d of %d goroutines, want about 1", round, n, goroutines)
		}
	}
}

func TestHistogramBoundsAreInclusive(t *testing.T) {
	h := stat.NewSizes()
	for _, v := range []int64{1, 2, 3, 5, 1000, 1001} {
		h.Observe(v)
	}
	got, want := h.Buckets(), []uint64{1, 1, 2, 0, 0, 0, 0, 0, 0, 1, 1}
	if !slices.Equal(got.Counts, want) || got.Sum != 2012 {
		t.Errorf("Buckets = %+v, want counts %v and a sum of 2012", got, want)
	}
}

func TestTopFindsFrequentKeysInAFloodOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top := stat.NewTop()
		for i := range uint64(100_000) {
			switch {
			case i%10 == 0:
				top.Observe(0, mono.Now(), text("tenth")) // Zero is a hash like any other.
			case i%20 == 1:
				top.Observe(1, mono.Now(), text("twentieth"))
			default:
				top.Observe(i, mono.Now(), text("other"))
			}
		}
		time.Sleep(10 * time.Second)
		got := top.Most(10)
		if len(got) != 2 || got[0].Key != "tenth" || got[1].Key != "twentieth" {
			t.Fatalf("Most = %v", got)
		}
		if math.Abs(got[0].Rate-1000) > 10 || math.Abs(got[0].Share-0.1) > 0.001 {
			t.Errorf("the first is %+v, want 1,000 a second and a share of 0.1", got[0])
		}
	})
}

func TestTopForgetsWithinAMinute(t *testing.T) {
	// However often it is asked.
	for _, every := range []time.Duration{time.Second, 29 * time.Second, 59 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			top, began := stat.NewTop(), time.Now()
			for range 5 {
				top.Observe(1, mono.Now(), text("old"))
			}
			for range 3 * time.Minute / every {
				time.Sleep(every)
				if got, age := top.Most(1), time.Since(began); (len(got) == 1) != (age < time.Minute) {
					t.Fatalf("asked every %v: after %v, Most = %v", every, age, got)
				}
			}
		})
	}
}

func TestCountingAndSamplingAllocateNothing(t *testing.T) {
	c, top := new(stat.Counters), stat.NewTop()
	var hash uint64
	if n := testing.AllocsPerRun(1000, func() { hash++; c.Inc(0); top.Observe(hash, mono.Now(), text("key")) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func text(key string) func([]byte) []byte {
	return func(b []byte) []byte { return append(b, key...) }
}
