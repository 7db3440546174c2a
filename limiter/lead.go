package limiter

import (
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
}

func (a *lead) observe(away, busy time.Duration) {
	a.away += max((away-a.away)/2, (away-a.away)/leadMemory) // Redis may slow down at once, and reads must not wait to learn that.
	a.busy += (busy - a.busy) / leadMemory
}

// extraPlaces returns how many permits may be out beyond so many slots.
func (a *lead) extraPlaces(slots int) int {
	return int(min(math.Round(float64(slots)*float64(a.away)/float64(max(a.busy, 1))), maxLead))
}

// extraTokens returns how many tokens will have come by the time that a new permit needs its own.
func (a *lead) extraTokens(rate float64) float64 { return min(rate*a.away.Seconds(), maxLead) }
