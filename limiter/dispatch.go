package limiter

import (
	"cmp"
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// spareEvery gives the spare lane one place in so many, however busy the demand
// lane is. Without that, a busy cache would never refresh anything.
const spareEvery = 10

// maxOvertaken is the most tenants whose nested loads another tenant may overtake. With
// more, new loads would begin faster than the others could end, and nested ones would be refused.
const maxOvertaken = 3

// dispatch starts the permits that are ready, and gives further ones to waiters.
// It runs, under l.mu, after every change to the lanes, the slots or the tokens.
func (l *Limiter) dispatch() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	l.dropLapsedShare()
	if l.adaptive != nil {
		l.adaptive.Review(time.Now())
	}
	retryIn := l.startReady()
	if forGrant := l.grantPlaces(); forGrant > 0 && (retryIn == 0 || forGrant < retryIn) {
		retryIn = forGrant
	}
	if retryIn > 0 {
		l.dispatchAfter(retryIn)
	}
}

// grantPlaces gives places to waiters for as long as there are any. It returns when to try
// again if only time keeps the next waiter from its place, and otherwise zero.
func (l *Limiter) grantPlaces() time.Duration {
	for w := l.next(); w != nil; w = l.next() {
		if retryIn, ok := l.isDue(w.lane); !ok {
			return retryIn
		}
		l.lanes[w.lane].serve(w)
		w.permit = l.grant(w)
		if w.decided != nil {
			close(w.decided)
		}
	}
	if l.queued() > 0 || (len(*l.ready) > 0 && l.slots >= l.maxSlots()) {
		l.noteLackOfSlots()
	}
	return 0
}

// isDue reports whether the pace allows one more place in a lane. If not, it returns when
// to try again, or zero if time will not help.
func (l *Limiter) isDue(lane laneID) (retryIn time.Duration, ok bool) {
	if pause := l.adaptivePause(lane); pause > 0 {
		return pause, false
	}
	// A token is taken from x/time/rate only when it is spent, and is merely
	// counted until then. Reserving it now and cancelling it later would
	// leave the bucket in debt.
	needed := float64(l.unspentTokens+1) - l.lead.extraTokens(l.limits.Rate)
	missing := needed - l.tokens.Tokens()
	if missing <= 0 {
		return 0, true
	}
	l.usage.LackedRate = true
	if needed > float64(l.limits.Burst) {
		return 0, false // The bucket cannot hold that many, so only Start or Release can help.
	}
	return l.timeToGain(missing), false
}

func (l *Limiter) noteLackOfSlots() {
	if l.adaptive != nil {
		l.adaptive.NoteQueue()
	}
	// More of the fleet's slots would be of no use to a process that holds itself back.
	if l.maxSlots() == l.limits.MaxInFlight {
		l.usage.LackedSlots = true
	}
}

// maxPlaces returns how many slots may be in use or booked.
func (l *Limiter) maxPlaces() int {
	slots := l.maxSlots()
	if l.adaptive != nil && l.adaptive.Value() < 1 { // The slot is meant to stand idle.
		return slots
	}
	return slots + min(l.lead.extraPlaces(slots), math.MaxInt-slots)
}

// adaptivePause returns how long an adaptive limit of less than one load holds a lane back.
func (l *Limiter) adaptivePause(lane laneID) time.Duration {
	if l.adaptive == nil || lane == nestedLane {
		return 0
	}
	return l.adaptive.Pause(time.Now())
}

// timeToGain returns how long the bucket takes to gain so many tokens.
func (l *Limiter) timeToGain(tokens float64) time.Duration {
	seconds := min(tokens/l.limits.Rate, time.Hour.Seconds()) // A tiny rate must not overflow.
	return time.Duration(seconds*float64(time.Second)) + 1
}

func (l *Limiter) dispatchAfter(d time.Duration) {
	l.timer = time.AfterFunc(d, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dispatch()
	})
}

// next returns the waiter whose turn it is among those that can have a slot, or nil.
func (l *Limiter) next() *waiter {
	if l.places >= l.maxPlaces() {
		return l.lanes[nestedLane].find(func(w *waiter) bool { return w.parent.canLend() })
	}
	// A nested load goes first, because its parent holds a slot until it is done.
	if w := l.lanes[nestedLane].first(); w != nil {
		return cmp.Or(l.overtaker(), w)
	}
	demand, spare := l.nextDemand(), l.lanes[spareLane].first()
	sparesTurn := demand == nil || l.grantsSinceSpare >= spareEvery-1
	if spare != nil && sparesTurn && spareHasRoom(l.sparePlaces, l.maxPlaces()) && spareHasRoom(l.spareSlots, l.maxSlots()) {
		return spare
	}
	return demand
}

// nextDemand returns the demand lane's next waiter, or nil. The last free slot, and each place beyond it, goes to the
// tenant that holds the fewest. By turns alone, one with slow loads would come to hold them all.
func (l *Limiter) nextDemand() *waiter {
	if l.places >= l.maxSlots()-1 {
		return l.lanes[demandLane].firstWithFewest(*l.placesByTenant)
	}
	return l.lanes[demandLane].first()
}

// overtaker returns a waiter that may go before the nested lane, or nil. Tenants that have
// nothing in that lane get every other place, so one tenant's loaders cannot shut them out.
func (l *Limiter) overtaker() *waiter {
	nested := &l.lanes[nestedLane]
	if !l.lastWasNested || len(nested.tenants) > maxOvertaken {
		return nil
	}
	return l.lanes[demandLane].firstOutside(nested)
}

// spareHasRoom keeps about a quarter of all slots or places from the spare lane, so
// that slow refreshes cannot shut out the reads that have nothing to serve. The
// lane may always have one.
func spareHasRoom(taken, all int) bool {
	reserved := (all/2 + 1) / 2 // Rounds to the nearest, and cannot overflow.
	return taken == 0 || taken < all-reserved
}

// grant returns a permit for w, which is in no lane.
func (l *Limiter) grant(w *waiter) *permit {
	l.unspentTokens++
	l.lastWasNested = w.lane == nestedLane
	p := &permit{limiter: l, partition: w.partition, since: mono.Now()}
	if w.parent != nil && w.parent.canLend() {
		p.slot = w.parent.slot
	} else {
		p.ownSlot = slot{holders: p.onlyHolder[:0], spare: w.lane == spareLane}
		p.slot = &p.ownSlot
		l.places++
		l.placesByTenant.add(w.partition, 1)
	}
	p.slot.holders = append(p.slot.holders, p)
	if w.lane == spareLane {
		l.sparePlaces++
		l.grantsSinceSpare = 0
	} else {
		l.grantsSinceSpare = min(l.grantsSinceSpare+1, spareEvery)
	}
	return p
}
