package journal

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// maxChain is the length of the longest chain of caches, each built from the one
// before, whose writes are kept in order. It is also the most times that a write
// is sent for the sake of one failure.
const maxChain = 5

// Order keeps the writes of a store's caches in the order in which they were made.
//
// A cache "out" may be built from a cache "in", and writers invalidate "in"
// first. If Redis applied them the other way round, a process could rebuild
// "out" from the old "in" between the two, and that value would last a whole TTL.
//
// A write never waits for an earlier one, because a dead master would then hold
// up the healthy ones. It is sent at once, and sent again afterwards. Retries go
// in rounds: a round sends everything that is overdue, in any order, and ends
// when Redis has acknowledged it all. The round that delivers a failed write
// puts the first cache of a chain right, the next round the second, and so on.
// Nobody knows which caches form a chain. So a write is kept for one more round
// for each other cache that has written since the failure.
//
// For example, the write to "in" fails, and the write to "out" that follows it is
// delivered. A reader now rebuilds "out" from the old "in". Round 1 delivers the write
// to "in". The write to "out" has been kept for round 2, which removes the old value.
//
// While no write fails, nothing is sent twice. The zero value is ready to use.
type Order struct {
	// everyWriteUntil is a round until which every write is kept, even one that
	// began before any trouble was known. A replay sets it.
	everyWriteUntil atomic.Uint64

	mu      sync.Mutex
	round   uint64 // The current round, which is the number of those that have ended.
	sending bool   // The current round has collected its items.
	// firstRound is the round that delivers the latest failed write.
	firstRound uint64
	involved   journalSet // The journals written to since the order was lost. Empty if it is kept.
	written    journalSet // The journals that were ever written to.
}

// journalSet is a set of journals that stops growing at maxChain.
type journalSet []*Journal

func (c *journalSet) add(j *Journal) {
	if len(*c) < maxChain && !slices.Contains(*c, j) {
		*c = append(*c, j)
	}
}

// place returns the round in which a write to j begins, and the first round in
// which an acknowledgement takes it out of the journal.
func (o *Order) place(j *Journal) (began, due uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.written.add(j)
	if len(o.involved) > 0 {
		o.involved.add(j)
	}
	if len(o.involved) < 2 {
		return o.round, 0
	}
	return o.round, o.lastRoundLocked()
}

func (o *Order) lastRoundLocked() uint64 { return o.firstRound + uint64(len(o.involved)) - 1 }

// noteFailedWrite notes that a write to j has failed, so that later writes may overtake it.
func (o *Order) noteFailedWrite(j *Journal) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.involved.add(j)
	o.postponeFirstRoundLocked()
}

func (o *Order) postponeFirstRoundLocked() {
	next := o.round
	if o.sending {
		next++
	}
	// It is never lowered, because waiting writes got their due round from it.
	o.firstRound = max(o.firstRound, next)
}

// replay runs putBack, which returns to the journals writes that were made
// before some of those that are there now. No write leaves its journal from
// before the call until the order has been restored.
func (o *Order) replay(putBack func()) {
	o.everyWriteUntil.Store(math.MaxUint64)
	putBack()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.involved = slices.Clone(o.written)
	o.postponeFirstRoundLocked()
	if len(o.involved) < 2 {
		o.everyWriteUntil.Store(0)
	} else {
		o.everyWriteUntil.Store(o.lastRoundLocked())
	}
}

// BeginRound is called before the items of a round are collected with
// [Journal.Overdue]. Only one goroutine may run rounds.
func (o *Order) BeginRound() (round uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending = true
	return o.round
}

// EndRound says whether Redis has acknowledged all of the items. If not, the
// round has to be begun again. It reports whether another round is needed.
func (o *Order) EndRound(acknowledged bool) (again bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending = false
	if !acknowledged {
		return true
	}
	o.round++
	if len(o.involved) > 0 && o.round > o.lastRoundLocked() {
		o.involved = nil
	}
	return len(o.involved) > 0
}
