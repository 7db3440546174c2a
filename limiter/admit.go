package limiter

import (
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// spareWait is the longest wait in the spare lane. Its callers have something
// else to serve. They wait at all only so that somebody is in the lane when its
// turn comes.
const spareWait = 100 * time.Millisecond

func (s innerSide) Admit(request seam.Request) (seam.Permit, error) {
	l := s.l
	asks := waiter{lane: demandLane, partition: request.Partition, batched: request.Batched, requeued: request.Waited > 0}
	if parent, ok := request.Parent.(*permit); ok && parent.limiter == l {
		asks.lane, asks.parent, asks.partition = nestedLane, parent, parent.partition
	} else if request.Spare {
		asks.lane = spareLane
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if asks.lane == demandLane && !asks.requeued && l.hasPlaceAtOnce() {
		return l.grant(&asks), nil
	}
	if request.AtOnce {
		return nil, seam.ErrNoPlace
	}
	w := new(asks)
	err := l.enqueue(w, request)
	if err == nil && w.permit == nil {
		if request.OnWait != nil {
			request.OnWait()
		}
		err = l.wait(w, request)
	}
	if err != nil {
		return nil, l.explain(err)
	}
	return w.permit, nil
}

// hasPlaceAtOnce reports whether a request for the demand lane need not queue at all.
func (l *Limiter) hasPlaceAtOnce() bool {
	l.dispatch()
	if l.queued() > 0 || l.places >= l.maxPlaces() {
		return false
	}
	_, ok := l.isDue(demandLane)
	return ok
}

// maxWait returns how long w may wait in all.
func (l *Limiter) maxWait(w *waiter, request seam.Request) time.Duration {
	maxWait := l.cfg.MaxWait
	if w.lane == spareLane {
		maxWait = min(maxWait, spareWait)
	}
	return max(time.Duration(mono.Time(maxWait).Add(request.ExtraWait))-request.Waited, 0) // Add stops short of overflowing.
}

// enqueue gives w a place at once, refuses it at once, or leaves it in its lane.
// It refuses a request whose token cannot come in time, so that an overloaded
// limiter answers quickly.
func (l *Limiter) enqueue(w *waiter, request seam.Request) error {
	lane := &l.lanes[w.lane]
	lane.push(w)
	if w.requeued && l.maxWait(w, request) == 0 {
		l.refuse(w)
		return seam.ErrNoPlace
	}
	l.dispatch()
	if w.permit != nil {
		return nil
	}
	full := request.ExtraWait <= 0 && l.queued() > l.cfg.MaxQueue
	secondsNeeded := (float64(lane.tokensNeeded(w)) - l.tokens.Tokens()) / l.expectedRate()
	switch maxWait := l.maxWait(w, request); {
	case full && l.victimFor(w) == w:
		l.refuse(w)
		return seam.ErrQueueFull
	case maxWait == 0 || (secondsNeeded > maxWait.Seconds() && !w.requeued):
		l.refuse(w)
		return seam.ErrNoPlace
	}
	w.decided = make(chan struct{})
	if full { // A tenant that has filled the queue must not keep the others out of it.
		victim := l.victimFor(w)
		l.refuse(victim)
		close(victim.decided)
	}
	return nil
}

// victimFor returns the waiter that has to leave a full queue, of which w is the newest.
// That is w, unless a tenant that leads a lane has more waiters than w's, over all lanes.
func (l *Limiter) victimFor(w *waiter) *waiter {
	victim, most := w, l.queuedBy(w.partition)
	// A tenant that leads several lanes loses its waiter in the one that is served last.
	for i := laneCount - 1; i >= 0; i-- {
		if newest := l.lanes[i].newestOfLongest(); newest != nil {
			if queued := l.queuedBy(newest.partition); queued > most {
				victim, most = newest, queued
			}
		}
	}
	return victim
}

// queuedBy returns how many waiters a tenant has in all lanes.
func (l *Limiter) queuedBy(partition string) (n int) {
	for i := range l.lanes {
		if t := l.lanes[i].tenants[partition]; t != nil {
			n += t.waiters.Len()
		}
	}
	return n
}

// wait blocks until w has a place, or else takes it out of its lane and says why.
// It unlocks l.mu while it blocks.
func (l *Limiter) wait(w *waiter, request seam.Request) error {
	began := mono.Now()
	for withdrawn := false; ; {
		left := began.Add(l.maxWait(w, request)).Sub(mono.Now())
		switch {
		case w.permit != nil: // Even a caller who has left must get the permit, to release it.
			return nil
		case w.element == nil:
			return seam.ErrQueueFull
		case withdrawn: // That is no refusal.
			l.lanes[w.lane].remove(w)
			l.dispatch()
			return seam.ErrWithdrawn
		case left <= 0:
			l.refuse(w)
			return seam.ErrNoPlace
		}

		timeout, updated := time.NewTimer(left), l.updated.Next()
		l.mu.Unlock()
		select {
		case <-w.decided:
		case <-timeout.C:
		case <-updated:
		case <-request.Withdrawn:
			withdrawn = true
		case <-request.Stopped:
			withdrawn = true
		}
		timeout.Stop()
		l.mu.Lock()
	}
}

// refuse takes w out of its lane, and counts it.
func (l *Limiter) refuse(w *waiter) {
	l.lanes[w.lane].remove(w)
	l.lanes[w.lane].refused++
	l.dispatch()
}
