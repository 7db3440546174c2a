package l1_test

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/l1"
)

// store holds strings, of which the empty one is an absence.
type store struct{ *l1.Store }

func newStore(t *testing.T, cfg l1.Config) store {
	t.Helper()
	s, err := l1.NewStore(cfg, reflect.TypeFor[string]())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return store{s}
}

func id(n int) keys.ID { return keys.ID{Hash: format.Hash(strconv.Itoa(n))} }

func (s store) set(id keys.ID, value string) {
	s.Set(id, unsafe.Pointer(&value), int64(len(value)), value == "")
}

const missing = "missing"

func (s store) get(id keys.ID) string {
	if value := s.Get(id); value != nil {
		return *(*string)(value)
	}
	return missing
}

// read is a cache's use of a key. It reports a hit, and fills a miss.
func (s store) read(n int, value string) bool {
	hit := s.Get(id(n)) != nil
	if !hit {
		s.set(id(n), value)
	}
	return hit
}

// churn writes at random to keys of its own, and checks a read after each
// write. If evicts is set, any key may also be missing.
func (s store) churn(t *testing.T, seed, steps int, idOf func(n int) keys.ID, evicts bool) {
	t.Helper()
	rng, want := rand.New(rand.NewPCG(uint64(seed), 0)), [40]string{}
	for n := range want {
		want[n] = missing
	}
	for step := range steps {
		n := rng.IntN(len(want))
		if want[n] = []string{missing, "", strconv.Itoa(seed*steps + step)}[min(rng.IntN(5), 2)]; want[n] == missing {
			s.Delete(idOf(100*seed + n))
		} else {
			s.set(idOf(100*seed+n), want[n])
		}
		for _, n := range []int{n, rng.IntN(len(want))} {
			if got := s.get(idOf(100*seed + n)); got != want[n] && (!evicts || got != missing) {
				t.Errorf("seed %d, step %d: key %d is %q, want %q", seed, step, n, got, want[n])
				return
			}
		}
	}
}

func TestReadsSeeTheLastWrite(t *testing.T) {
	for name, tc := range map[string]struct {
		maxBytes int64
		idOf     func(int) keys.ID
		evicts   bool
	}{
		"with room":         {0, id, false},
		"when full":         {10 << 10, id, true},
		"colliding buckets": {0, func(n int) keys.ID { return keys.ID{Hash: uint64(n) << 32} }, false},
		"colliding hashes":  {0, func(n int) keys.ID { return keys.ID{Hash: uint64(n % 3), Data: strconv.Itoa(n)} }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t, l1.Config{MaxBytes: tc.maxBytes})
			var wg sync.WaitGroup
			for seed := range 4 {
				wg.Go(func() { s.churn(t, seed, 3000, tc.idOf, tc.evicts) })
			}
			wg.Wait()
		})
	}
}

func TestReplacingAValueLeavesNoGap(t *testing.T) {
	s := newStore(t, l1.Config{})
	s.set(id(0), "first")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := range 3000 {
			s.set(id(0), "next")
			s.set(id(1+n), "a neighbour, which makes the index grow")
		}
	}()
	for {
		select {
		case <-done:
			return
		default:
			if s.get(id(0)) == missing {
				t.Fatal("the key was missing")
			}
			runtime.Gosched()
		}
	}
}

// budgets are those of a store whose main space ristretto manages, and of one too small for that.
var budgets = map[string]int64{"small": 3 << 20, "large": 17 << 20}

func TestHeapStaysWithinTheBudget(t *testing.T) {
	for size, budget := range budgets {
		for name, tc := range map[string]struct {
			writes int64
			write  func(n int) (key, bytes int) // Sizes that the allocator does not round up.
		}{
			"small values":    {budget / 90, func(n int) (int, int) { return n, 8 }},
			"large values":    {500, func(n int) (int, int) { return n, 64 << 10 }},
			"growing updates": {2400, func(n int) (int, int) { return n % 600, 8 << (n / 600 * 4) }},
		} {
			synctest.Test(t, func(t *testing.T) {
				s := newStore(t, l1.Config{MaxBytes: budget})
				before := heaptest.Live()
				for n := range int(tc.writes) {
					key, bytes := tc.write(n)
					s.set(id(key), strings.Repeat("v", bytes))
					s.get(id(key)) // So it goes on to the main space.
				}
				synctest.Wait()
				heap, stats := heaptest.Live()-before, s.Stats()
				if heap > budget || stats.Bytes > budget || stats.Bytes < budget*3/4 || stats.Evictions == 0 {
					t.Errorf("%s in a %s store: the heap grew by %d with %+v, want a full store within %d", name, size, heap, stats, budget)
				}
				s.Close()
				if left := heaptest.Live() - before; left > budget/20 {
					t.Errorf("%s in a %s store: Close left %d bytes", name, size, left)
				}
			})
		}
	}
}

func TestMemoryFollowsTheContents(t *testing.T) {
	s := newStore(t, l1.Config{})
	before := heaptest.Live()
	for n := range 50_000 {
		s.set(id(n), "v")
	}
	for n := range 49_999 {
		s.Delete(id(n))
	}
	if heap := heaptest.Live() - before; heap > 64<<10 || s.get(id(49_999)) != "v" {
		t.Errorf("one entry takes %d bytes", heap)
	}
}

// Ristretto must have just the items of the main space. One that it lacked would never be
// evicted, and one that it kept after a delete would take up room.
func TestStoreFillsAgainAfterAnyMixOfWrites(t *testing.T) {
	for size, budget := range budgets {
		s, value := newStore(t, l1.Config{MaxBytes: budget}), strings.Repeat("v", int(budget/20))
		var wg sync.WaitGroup
		for seed := range 4 {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(uint64(seed), 0))
				for range 10_000 {
					n := 4*rng.IntN(1500) + seed
					if rng.IntN(5) == 0 {
						s.Delete(id(n))
					} else {
						s.set(id(n), value[:len(value)>>min(rng.IntN(200), 7)])
						s.get(id(n))
					}
				}
			})
		}
		wg.Wait()
		for n := range 6000 {
			s.Delete(id(n))
		}
		for n := range 3000 {
			s.set(id(-n), value[:budget/1000])
			s.get(id(-n))
		}
		if stats := s.Stats(); stats.Bytes > budget || stats.Bytes < budget*9/10 || stats.Entries < 800 {
			t.Errorf("a %s store has %+v", size, stats)
		}
	}
}

func TestNewKeyCanBeReadAgainInAStoreFullOfHotKeys(t *testing.T) {
	for size, budget := range budgets {
		s, value := newStore(t, l1.Config{MaxBytes: budget}), strings.Repeat("v", int(budget/500))
		for n := range 20_000 {
			s.read(n/5%600, value)
		}
		for n := range 1000 {
			if s.read(1000+n, value); n >= 50 && s.get(id(950+n)) == missing {
				t.Fatalf("a %s store lost a key within 50 writes", size)
			}
		}
	}
}

func TestValueMayTakeHalfOfTheBudget(t *testing.T) {
	for size, budget := range budgets {
		s := newStore(t, l1.Config{MaxBytes: budget})
		for n := range 1000 {
			s.set(id(n), strings.Repeat("v", int(budget/500)))
		}
		if s.set(id(-1), strings.Repeat("v", int(budget/2))); s.get(id(-1)) == missing || s.Stats().Bytes > budget {
			t.Errorf("a %s store has %+v, want the large value within the budget", size, s.Stats())
		}
	}
}

func TestValueTooLargeForTheBudgetStillRemovesTheOldOne(t *testing.T) {
	s := newStore(t, l1.Config{MaxBytes: 1 << 20})
	s.set(id(1), "old")
	s.set(id(2), "neighbour")
	s.set(id(1), strings.Repeat("v", 1<<20))
	if got, other := s.get(id(1)), s.get(id(2)); got != missing || other != "neighbour" {
		t.Errorf("the keys are %.20q and %q, want only the neighbour", got, other)
	}
}

func TestFloodOfAbsencesPushesOutNoValue(t *testing.T) {
	const budget, values = 1 << 20, 700
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, l1.Config{MaxBytes: budget})
		for n := range values {
			s.set(id(n), strings.Repeat("v", 1000))
		}
		for n := range 20_000 {
			s.read(values+n/4, "") // Each is hotter than any value.
		}
		synctest.Wait()
		for n := range values {
			if s.get(id(n)) == missing {
				t.Fatalf("value %d is gone", n)
			}
		}
		if stats := s.Stats(); stats.Bytes > budget || stats.Entries <= values {
			t.Errorf("stats are %+v, want some absences too, within the budget", stats)
		}
	})
}

func TestCloseIsSafeBesideEveryOtherCall(t *testing.T) {
	for round := range 20 {
		synctest.Test(t, func(t *testing.T) { // Fails if a goroutine is left.
			s := newStore(t, l1.Config{MaxBytes: 10 << 10})
			var wg sync.WaitGroup
			for seed := range 3 {
				wg.Go(func() {
					s.churn(t, seed, 5*round*seed, id, true)
					s.Stats()
					s.Close()
					s.churn(t, 10+seed, 20, id, true)
				})
			}
			wg.Go(func() { s.churn(t, 20, 200, id, true) })
			wg.Wait()
			if stats := s.Stats(); stats.Entries != 0 || stats.Bytes != 0 {
				t.Errorf("a closed store has %+v", stats)
			}
		})
	}
}

func TestDisabledStoreKeepsNothing(t *testing.T) {
	s := newStore(t, l1.Config{Disabled: true})
	s.set(id(1), "value")
	s.Delete(id(2))
	if got, stats := s.get(id(1)), s.Stats(); got != missing || stats != (l1.Stats{}) {
		t.Errorf("the key is %q, with %+v", got, stats)
	}
}

func TestNewStoreNamesEveryBadField(t *testing.T) {
	const want = "l1: Config.MaxBytes is -1, want 0 or more\nl1: Config.TTL is -1ns, want 0 or more"
	if _, err := l1.NewStore(l1.Config{MaxBytes: -1, TTL: -1}, reflect.TypeFor[string]()); err == nil || err.Error() != want {
		t.Errorf("error is %q, want %q", err, want)
	}
}

func TestKeyOfAnyLengthIsCopiedAndComparedWhole(t *testing.T) {
	s := newStore(t, l1.Config{})
	for n := 1; n <= 80; n++ {
		text := strings.Repeat("k", n)
		borrowed := []byte(text)
		s.set(keys.ID{Hash: 1, Data: unsafe.String(&borrowed[0], n)}, text)
		clear(borrowed)
		if got := s.get(keys.ID{Hash: 1, Data: text}); got != text {
			t.Errorf("A key of %d bytes gave %q, want %q.", n, got, text)
		}
		for _, other := range []string{text[1:], text[1:] + "x", text + "\x00"} {
			if got := s.get(keys.ID{Hash: 1, Data: other}); got != missing {
				t.Errorf("%q gave the value of %q, which has the same hash.", other, got)
			}
		}
	}
}
