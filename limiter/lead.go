package limiter

import (
	"cmp"
	"math"
	"time"
)

const (
	// maxLead is the most permits that may be out beyond the slots.
	maxLead = 1000
	// leadMemory is about how many permits a lead remembers.
	leadMemory = 16
)

// lead says how far ahead of the slots and the tokens permits are given.
//
// A load asks Redis for its lease between its permit and its start. If it held a slot
// meanwhile, a distant Redis would leave the database idle. If every waiting load took its
// lease, other processes would wait for loads that only queue. So just enough permits are
// out for one to come back as each slot falls free.
type lead struct {
	// These are moving averages of a permit's time before it asks to start, and in its slot.
	away, busy time.Duration
	// more is for what averages hide: quick loads among slow ones, and permits that need no slot.
	more float64
}

// observe takes in a permit that has ended, after no time in a slot if it needed none. starved
// says that it leaves a slot with no taker, although loads are queueing.
func (a *lead) observe(away, busy time.Duration, starved bool) {
	a.away += max((away-a.away)/2, (away-a.away)/leadMemory) // Redis may slow down at once, and reads must not wait to learn that.
	if busy > 0 {
		a.busy = cmp.Or(a.busy, busy)
		a.busy += (busy - a.busy) / leadMemory
	}
	if starved && away > busy {
		a.more = min(a.more+1, maxLead)
	} else {
		a.more -= a.more / (leadMemory * leadMemory)
	}
}

// turnBack takes in a permit that found no room. If all slots are in use, loads take longer than
// they did, and no permit is given ahead until one of them ends.
func (a *lead) turnBack(allSlotsInUse bool) {
	a.more /= 2
	if allSlotsInUse {
		a.away = 0
	}
}

// extraPlaces returns how many permits may be out beyond so many slots.
func (a *lead) extraPlaces(slots int) int {
	if a.away == 0 || a.busy == 0 {
		return 0
	}
	return int(min(math.Round(float64(slots)*float64(a.away)/float64(a.busy)+a.more), maxLead))
}

// extraTokens returns how many tokens will have come by the time that a new permit needs its own.
func (a *lead) extraTokens(rate float64) float64 { return min(rate*a.away.Seconds(), maxLead) }
