package bloom_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

func hash(key int) uint64 { return format.Hash(strconv.Itoa(key)) }

func hashes(key any, add func(uint64)) error {
	add(hash(*key.(*int)))
	return nil
}

// table has the keys from 0 to below rows.
type table struct {
	rows  atomic.Int64
	atEnd atomic.Pointer[func() error] // Runs once, after the next scan's last key.
}

func (db *table) keys(context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		for key := range int(db.rows.Load()) {
			if !yield(key, nil) {
				return
			}
		}
		if end := db.atEnd.Swap(nil); end != nil {
			if err := (*end)(); err != nil {
				yield(0, err)
			}
		}
	}
}

// filter is one that is not shared. Package l2 tests those that are.
type filter struct {
	*bloom.Filter
	*table
}

func start(tb testing.TB, cfg bloom.Config[int], rows int, atEnd func() error) filter {
	tb.Helper()
	db := new(table)
	if db.rows.Store(int64(rows)); atEnd != nil {
		db.atEnd.Store(&atEnd)
	}
	cfg.Keys = db.keys
	f, err := bloom.NewFilter(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tasks := task.NewGroup()
	tb.Cleanup(func() { tasks.Stop(time.Minute) })
	f.Start(seam.FilterOwner{Hashes: hashes, Logger: slog.New(slog.DiscardHandler)}, tasks)
	return filter{f, db}
}

// passes counts the keys in a range that the filter lets through.
func (f filter) passes(from, to int) int {
	n := 0
	for key := from; key < to; key++ {
		if f.Check(hash(key), mono.Now()) == seam.Pass {
			n++
		}
	}
	return n
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// checkFull checks a filter that holds as many keys as it was sized for.
func checkFull(t *testing.T, keys int, wantRate float64, maxBytes int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		unknown := max(keys, int(200/wantRate))
		f := start(t, bloom.Config[int]{Capacity: keys, FalsePositiveRate: wantRate, VerifyRate: -1}, keys, nil)
		synctest.Wait()
		hidden, rate, s := keys-f.passes(0, keys), float64(f.passes(-unknown, 0))/float64(unknown), f.Stats()
		t.Logf("%d keys in %d bytes: %.3f%% of unknown keys pass", keys, s.Bytes, 100*rate)
		if hidden > 0 || rate > 1.1*wantRate || int(s.Bytes) > maxBytes || math.Abs(float64(s.Keys)/float64(keys)-1) > 0.02 {
			t.Errorf("%d keys are hidden, with %+v; want none, a rate of %v and at most %d bytes", hidden, s, wantRate, maxBytes)
		}
	})
}

func TestFullFilterHidesNoKeyAndKeepsToItsRate(t *testing.T) {
	for rate, maxBytes := range map[float64]int{0.001: 38_000, 0.01: 25_000, 0.6: 3000} {
		checkFull(t, 20_000, rate, maxBytes)
	}
}

func TestCheckCostsNoAllocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, known, unknown := start(t, bloom.Config[int]{}, 1, nil), hash(0), hash(1)
		synctest.Wait()
		if n := testing.AllocsPerRun(100, func() { f.Check(known, 0); f.Check(unknown, 0) }); n != 0 {
			t.Errorf("%v allocations, want none", n)
		}
	})
}

func TestFailedScanLeavesTheLastGoodFilterOrNone(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":  func() error { return errors.New("connection reset") },
		"panic":  func() error { panic("bug") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := start(t, bloom.Config[int]{RebuildEvery: time.Minute}, 100, fail)
			want := func(state bloom.State, passes int, failed uint64) {
				t.Helper()
				if s, got := f.Stats(), f.passes(0, 200); s.State != state || got != passes || s.FailedBuilds != failed {
					t.Errorf("%s: %d keys pass, with %+v; want %d, %v and %d failures", name, got, s, passes, state, failed)
				}
			}
			wait(0)
			want(bloom.Void, 200, 1)
			wait(time.Second)
			want(bloom.InSync, 100, 1)

			f.rows.Store(50)
			f.atEnd.Store(&fail)
			for f.Stats().FailedBuilds == 1 {
				wait(100 * time.Millisecond)
			}
			want(bloom.InSync, 100, 2)
			wait(time.Second)
			want(bloom.InSync, 50, 2) // A rebuild is how deleted keys leave.
		})
	}
}

func TestKeyAddedDuringARebuildIsInBothFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, bloom.Config[int]{RebuildEvery: time.Minute}, 100, nil)
		wait(0)
		f.atEnd.Store(new(func() error {
			if f.Add(hash(100)); f.passes(0, 200) != 101 {
				return errors.New("the old filter is not in use, with the new key")
			}
			return nil
		}))
		wait(90 * time.Second)
		if got, s := f.passes(0, 200), f.Stats(); got != 101 || s.Builds != 2 || s.FailedBuilds != 0 {
			t.Errorf("%d keys pass after %d builds and %d failed ones, want 101 after 2 and none", got, s.Builds, s.FailedBuilds)
		}
	})
}

func TestScanThatBeganBeforeAClearIsDiscarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish := make(chan error)
		f := start(t, bloom.Config[int]{}, 100, func() error { return <-finish })
		wait(0)
		f.rows.Store(150)
		f.Void()
		close(finish)
		if wait(0); f.passes(0, 150) != 150 {
			t.Error("the old scan hides new rows")
		}
		if wait(time.Second); f.passes(0, 200) != 150 {
			t.Errorf("the filter was not built again: %+v", f.Stats())
		}
	})
}

func TestOverfullFilterIsRebuiltLargerOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, bloom.Config[int]{Capacity: 1000, RebuildEvery: -1}, 3000, nil)
		want := func(builds uint64) {
			t.Helper()
			wait(time.Minute)
			if s, passed := f.Stats(), f.passes(-10_000, 0); s.Builds != builds || s.Capacity < f.rows.Load() || passed > 100 {
				t.Errorf("%d of 10,000 unknown keys pass, with %+v; want 1%% after %d builds", passed, s, builds)
			}
		}
		want(2)
		f.rows.Store(10_000)
		for key := range 10_000 {
			f.Add(hash(key))
		}
		want(3)
	})
}

func TestSampledChecksKeepToTheirRateAndHeal(t *testing.T) {
	for rate, want := range map[float64]int{0: 20, 50: 100, -1: 0, 1e-300: 1, math.Inf(1): 2000} {
		synctest.Test(t, func(t *testing.T) {
			f, verified := start(t, bloom.Config[int]{VerifyRate: rate}, 1, nil), 0
			for range 2000 {
				if wait(time.Millisecond); f.Check(hash(7), mono.Now()) == seam.Verify {
					verified++
				}
			}
			f.Found(hash(7), "7")
			f.Found(hash(0), "0")
			if passes, healed := f.passes(7, 8), f.Stats().Healed; verified != want || passes != 1 || healed != 1 {
				t.Errorf("VerifyRate %v: %d checks in 2s, %d healed, %d pass; want %d, 1, 1", rate, verified, healed, passes, want)
			}
		})
	}
}

func TestNewFilterNamesEveryBadField(t *testing.T) {
	for fields, cfg := range map[string]bloom.Config[int]{
		"Keys Capacity FalsePositiveRate VerifyRate": {Capacity: -1, FalsePositiveRate: 1, VerifyRate: math.NaN()},
		"FalsePositiveRate":                          {FalsePositiveRate: math.NaN()},
		"Capacity":                                   {Capacity: 250_000_000},
	} {
		_, err := bloom.NewFilter(cfg)
		for field := range strings.FieldsSeq(fields) {
			if err == nil || !strings.Contains(err.Error(), "bloom: Config."+field+" is ") {
				t.Errorf("error %q does not name %s", err, field)
			}
		}
	}
}

// BenchmarkCheck checks hashes against a full filter of a million keys.
func BenchmarkCheck(b *testing.B) {
	f := start(b, bloom.Config[int]{}, 1_000_000, nil)
	for f.State() != bloom.InSync {
		time.Sleep(time.Millisecond)
	}
	for name, first := range map[string]int{"known": 0, "unknown": 1_000_000} {
		var hashes [1 << 16]uint64
		for i := range hashes {
			hashes[i] = hash(first + i)
		}
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := uint16(0); b.Loop(); i++ {
				f.Check(hashes[i], 0)
			}
		})
	}
}

func TestOwnerHearsOfEachInstalledFilter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := bloom.NewFilter(bloom.Config[int]{Keys: new(table).keys})
		if err != nil {
			t.Fatal(err)
		}
		tasks, states := task.NewGroup(), make(chan bloom.State, 10)
		defer tasks.Stop(time.Minute)
		f.Start(seam.FilterOwner{Logger: slog.New(slog.DiscardHandler), Changed: func() { states <- f.State() }}, tasks)
		for range 2 {
			wait(time.Second)
			if n := len(states); n != 1 || <-states != bloom.InSync {
				t.Fatalf("Changed was called %d times, want once, with the filter in sync", n)
			}
			f.Void()
		}
	})
}
