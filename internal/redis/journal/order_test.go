package journal

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// store is some journals, with the masters of a cluster in place of Redis. Each
// journal's cache is built from the one before, key by key.
type store struct {
	order    Order
	log      *FailoverLog
	journals []*Journal
	masters  []*History // One for each journal.
	down     []bool
	sent     int

	row    map[string]int   // The version of each key in the database.
	cached []map[string]int // The version of each key in each cache.
}

func newStore(caches int) *store {
	s := &store{down: make([]bool, caches), row: map[string]int{}}
	s.log = NewFailoverLog(&s.order)
	for range caches {
		s.journals = append(s.journals, New(&s.order))
		s.masters = append(s.masters, new(History))
		s.cached = append(s.cached, map[string]int{})
	}
	return s
}

// send delivers p unless its master is down. Another process then rebuilds the
// entry at once, which is the worst moment.
func (s *store) send(p Pending) bool {
	i := slices.Index(s.journals, p.Write.journal)
	if s.down[i] {
		return false
	}
	s.sent++
	source := s.row
	if i > 0 {
		source = s.cached[i-1]
	}
	for key := range s.row {
		if p.Kind == Clear || p.Text == key {
			s.cached[i][key] = source[key]
		}
	}
	s.masters[i].Record(s.journals[i], p.Item)
	s.log.RecordOnCluster(s.journals[i], p.Item)
	s.journals[i].Remove(p)
	return true
}

func (s *store) invalidate(cache int, key string) {
	items := []Item{{Drop, key}}
	w := s.journals[cache].Add(items)
	w.EndFirstAttempt(s.send(w.Pending(items)[0]))
}

// write changes a row, and invalidates it in every cache, the innermost first.
func (s *store) write(key string) {
	s.row[key]++
	for i := range s.journals {
		s.invalidate(i, key)
	}
}

// round sends the outermost cache's items first, and calls between after each.
func (s *store) round(between func()) (again bool) {
	round, all := s.order.BeginRound(), true
	var overdue []Pending
	for _, j := range slices.Backward(s.journals) {
		overdue = append(overdue, j.Overdue(round)...)
	}
	for _, p := range overdue {
		all = s.send(p) && all
		between()
	}
	return s.order.EndRound(all)
}

// failOver replaces a cache's master with one that has the entries in replica.
func (s *store) failOver(cache int, replica map[string]int) {
	s.masters[cache].Seal("old", 100, mono.Now())
	s.log.Keep(s.masters[cache])
	s.masters[cache], s.cached[cache] = new(History), replica
	s.log.Replay(Promotion{Stream: "old", ForkOffset: 50})
}

// checkRecovery brings every master back, and wants every cache to become current.
func (s *store) checkRecovery(t *testing.T) {
	t.Helper()
	clear(s.down)
	for n := 1; s.round(func() {}); n++ {
		if n > maxChain {
			t.Fatalf("the rounds go on after %d", n)
		}
	}
	for i, cache := range s.cached {
		if depth := s.journals[i].Stats().Depth; depth != 0 {
			t.Errorf("journal %d still has %d items", i, depth)
		}
		for key, want := range s.row {
			if cache[key] != want {
				t.Errorf("cache %d has version %d of %q, want %d", i, cache[key], key, want)
			}
		}
	}
}

func TestChainOfCachesEndsUpCurrentWhateverFails(t *testing.T) {
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := newStore(2 + r.IntN(maxChain-1))
		step := func() {
			switch cache := r.IntN(len(s.journals)); r.IntN(12) {
			case 0, 1, 2:
				s.write(strconv.Itoa(r.IntN(4)))
			case 3:
				s.down[cache] = true
			case 4, 5:
				clear(s.down)
			case 6:
				s.journals[cache].Collapse(2, true)
			case 7:
				if seed%2 == 0 {
					s.failOver(cache, map[string]int{})
				}
			}
		}
		for range 20 {
			step()
			if r.IntN(2) == 0 {
				s.round(step)
			}
		}
		s.checkRecovery(t)
		if t.Failed() {
			t.Fatal("seed", seed)
		}
	}
}

func TestNothingIsSentTwiceUnlessItMayHaveOvertakenAnotherCache(t *testing.T) {
	s := newStore(3)
	wantSent := func(when string, want int) {
		t.Helper()
		s.checkRecovery(t)
		if s.sent != want {
			t.Errorf("%s, %d items were sent, want %d", when, s.sent, want)
		}
		s.sent = 0
	}
	s.write("a")
	wantSent("with no failure", 3)

	s.down[0] = true
	s.invalidate(0, "a")
	s.invalidate(0, "b")
	wantSent("after failures of one cache", 2)

	s.down[0] = true
	s.invalidate(0, "a")
	s.invalidate(1, "a")
	for range 10 {
		s.round(func() {})
	}
	wantSent("after a write that overtook another for ten retries", 3)

	s.write("a")
	wantSent("once the order is restored", 3)
}

func TestWriteThatAwaitsItsRepeatIsNotReadable(t *testing.T) {
	s := newStore(2)
	s.down[0] = true
	s.write("a")
	if s.journals[1].Await(t.Context(), Item{Drop, "a"}) {
		t.Error("the outer entry may be read, although it may have been rebuilt from the old inner one")
	}
}

func TestClearThatReplacesRepeatsWaitsForTheirRound(t *testing.T) {
	s := newStore(2)
	s.down[0] = true
	s.write("a")
	s.write("b")
	s.sent = 0
	if !s.journals[1].Collapse(1, false) {
		t.Fatal("the repeats are not bounded")
	}
	s.round(func() {})
	if s.sent != 0 {
		t.Error("a healthy cache was cleared while that could not help")
	}
	s.checkRecovery(t)
}

func TestFlushEndsWhileFailuresAndWritesOfOneKeyGoOn(t *testing.T) {
	s := newStore(2)
	failedWrite := func() {
		s.down[0] = true
		s.write("hot")
		clear(s.down)
	}
	failedWrite()
	seq := s.journals[1].LastSeq()
	for range 2 * maxChain {
		failedWrite()
		s.round(func() {})
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if !s.journals[1].AwaitDelivery(ended, seq) {
		t.Error("the first write still counts as undelivered")
	}
}

func TestFailoverClearsACacheWhoseLaterWritesAreForgotten(t *testing.T) {
	s := newStore(2)
	s.write("a")
	for i := range maxHistory {
		s.log.RecordOnCluster(s.journals[1], Item{Drop, strconv.Itoa(i)})
	}
	s.failOver(0, map[string]int{})
	if in, out := s.journals[0].Holds(ClearItem), s.journals[1].Holds(ClearItem); in || !out {
		t.Errorf("the journals hold a Clear: %v and %v, want only the second to", in, out)
	}
	s.checkRecovery(t)
}
