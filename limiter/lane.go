package limiter

import (
	"container/list"
	"math"
)

// laneID names one of a limiter's queues.
type laneID int

// The lanes, in the order in which they are served.
const (
	nestedLane laneID = iota // Loads that a loader asked for. They may borrow its slot.
	demandLane               // Reads that have nothing else to serve.
	spareLane                // Refreshes, warm-up, and reads that hold a stale value.
	laneCount
)

// lane is a queue of requests. Its tenants take turns, and the requests of one tenant
// go oldest first, after any that were requeued. Its limiter's lock guards it.
type lane struct {
	// A tenant is here only while it has a waiter, so MaxQueue bounds these too.
	tenants map[string]*tenant
	turns   list.List // The tenant whose turn it is comes first.
	// longest is the tenant with the most waiters, as of the last push. It may be nil.
	longest *tenant

	waiting   int
	unbatched int // Waiters that will each need a token of their own.
	refused   uint64
}

// tenant is the waiters of one partition in one lane.
type tenant struct {
	waiters   list.List
	unbatched int
	turn      *list.Element // Its position in the lane's turns.
}

// tenantCounts has a number for each tenant. It has no entry for zero.
type tenantCounts map[string]int

func (c tenantCounts) add(partition string, n int) {
	c[partition] += n
	if c[partition] == 0 {
		delete(c, partition)
	}
}

// waiter is one call of Admit.
type waiter struct {
	lane      laneID
	partition string
	batched   bool
	requeued  bool          // It has had a permit that could not start, and so goes first among its tenant's.
	parent    *permit       // In the nested lane, the permit of the loader that asked.
	element   *list.Element // Its position among its tenant's waiters. Nil once it has left.
	permit    *permit       // Nil unless it was granted.
	// decided is closed when the waiter is granted, or pushed out of a full queue. It is
	// made only if the waiter has to block.
	decided chan struct{}
}

func (q *lane) push(w *waiter) {
	t := q.tenants[w.partition]
	if t == nil {
		if q.tenants == nil {
			q.tenants = map[string]*tenant{}
		}
		t = new(tenant)
		t.turn, q.tenants[w.partition] = q.turns.PushBack(t), t
	}
	w.element = t.waiters.PushBack(w)
	if w.requeued {
		t.waiters.MoveToFront(w.element)
	}
	q.waiting++
	if !w.batched {
		q.unbatched++
		t.unbatched++
	}
	if q.longest == nil || t.waiters.Len() > q.longest.waiters.Len() {
		q.longest = t
	}
}

func (q *lane) remove(w *waiter) {
	t := q.tenants[w.partition]
	t.waiters.Remove(w.element)
	w.element = nil
	q.waiting--
	if !w.batched {
		q.unbatched--
		t.unbatched--
	}
	if t.waiters.Len() == 0 {
		q.turns.Remove(t.turn)
		delete(q.tenants, w.partition)
	}
}

// serve removes w, and has its tenant wait behind the others for its next turn.
func (q *lane) serve(w *waiter) {
	q.turns.MoveToBack(q.tenants[w.partition].turn)
	q.remove(w)
}

// tokensNeeded returns about how many tokens the lane will have spent when the newest
// waiter w has had its own.
func (q *lane) tokensNeeded(w *waiter) int {
	// The batched waiters of a tenant may all leave on one token, so they are not counted.
	own := 0
	if w.batched {
		own = 1
	}
	turns := q.tenants[w.partition].unbatched + own
	return min(q.unbatched+own, turns*q.turns.Len())
}

func (t *tenant) oldest() *waiter {
	w, _ := t.waiters.Front().Value.(*waiter)
	return w
}

// newestOfLongest returns the newest waiter of the longest tenant, or nil.
func (q *lane) newestOfLongest() *waiter {
	if q.longest == nil || q.longest.waiters.Len() == 0 {
		return nil
	}
	w, _ := q.longest.waiters.Back().Value.(*waiter)
	return w
}

// firstWithFewest returns the next waiter among the tenants with the lowest count, or nil.
// It stops at a count of zero, so it passes over only tenants that have an entry.
func (q *lane) firstWithFewest(counts tenantCounts) (best *waiter) {
	fewest := math.MaxInt
	for turn := q.turns.Front(); turn != nil && fewest > 0; turn = turn.Next() {
		t, _ := turn.Value.(*tenant)
		if w := t.oldest(); counts[w.partition] < fewest {
			best, fewest = w, counts[w.partition]
		}
	}
	return best
}

// firstOutside returns the next waiter whose tenant has none in the other lane, or nil.
func (q *lane) firstOutside(other *lane) *waiter {
	for turn := q.turns.Front(); turn != nil; turn = turn.Next() {
		t, _ := turn.Value.(*tenant)
		if w := t.oldest(); other.tenants[w.partition] == nil {
			return w
		}
	}
	return nil
}

// find returns the next waiter that satisfies ok, or nil.
func (q *lane) find(ok func(*waiter) bool) *waiter {
	for turn := q.turns.Front(); turn != nil; turn = turn.Next() {
		t, _ := turn.Value.(*tenant)
		for e := t.waiters.Front(); e != nil; e = e.Next() {
			if w, _ := e.Value.(*waiter); ok(w) {
				return w
			}
		}
	}
	return nil
}

func (q *lane) first() *waiter { return q.find(func(*waiter) bool { return true }) }
