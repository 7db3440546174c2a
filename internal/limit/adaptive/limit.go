// Package adaptive finds the concurrency that a database can bear.
//
// It compares the latency of loads with a baseline. A rise alone does not show
// congestion: the database may simply have become slow, and then needs more
// concurrency rather than less. So a rise starts a trial, which cuts the limit.
// If latency falls, the cut stands. If not, the limit goes back, and the higher
// latency becomes the baseline.
//
// The baseline may itself have been measured under congestion. So while loads queue,
// there is a trial now and then without any rise. Those follow the wall clock, so that
// processes which cannot hear each other make theirs together, and each can see the effect.
//
// The package reads no clock and takes no lock.
package adaptive

import (
	"math"
	"time"
)

const (
	// These are ratios to the baseline's latency. The limit falls above the first, and may
	// rise below the second.
	congested = 1.3
	healthy   = 1.15
	// maxCut is the most by which one step divides the limit.
	maxCut = 4
	// minLimit is less than one load, for fleets that have more processes than the
	// database has room for loads.
	minLimit = 0.25
	// memory is for how long congestion that a trial has shown makes the limit rise slowly.
	memory = 10 * time.Second
	// lookEvery is the least time between looks at a round whose calls have not all ended.
	lookEvery = 20 * time.Millisecond
	// baselineCalls is the weight of the baseline, and the most calls that one verdict waits for.
	baselineCalls = 512
	// restFactor times the length of a trial that found nothing must pass before the next.
	restFactor = 20
)

// Limit is an adaptive limit on concurrency.
type Limit struct {
	// value is infinite while nothing speaks for a limit. It may be above max, which moves
	// with a fleet's share.
	value, max float64
	lastStart  time.Time
	pauseUntil time.Time

	round    *round
	nextLook time.Time
	baseline sample
	current  sample // The rounds since the last verdict.

	trial     *trial // Nil unless one is running.
	restUntil time.Time
	nextTrial time.Time // When one is due without a rise in latency.
	// congestedAt is the concurrency that a trial last showed to be too much, at congestedWhen.
	congestedAt   float64
	congestedWhen time.Time
}

// New returns a limit that starts at whatever SetMax allows.
func New() *Limit { return &Limit{value: math.Inf(1), round: new(round)} }

// SetMax sets the upper bound.
func (l *Limit) SetMax(slots int) { l.max = float64(slots) }

// Value returns the limit.
func (l *Limit) Value() float64 { return min(l.value, l.max) }

// Slots returns how many loads may run at once.
func (l *Limit) Slots() int { return max(int(min(l.Value(), math.MaxInt32)), 1) }

// Pause returns how long the next load has to wait, if the limit is less than one load.
func (l *Limit) Pause(now time.Time) time.Duration {
	if l.value >= 1 || !now.Before(l.pauseUntil) {
		return 0
	}
	l.NoteQueue()
	return l.pauseUntil.Sub(now)
}

// pauseAfter makes a limit of less than one load hold on average, by leaving the slot idle after c.
func (l *Limit) pauseAfter(c *Call) {
	if l.value < 1 {
		latency := min(c.ended.Sub(c.began), 100*time.Millisecond)
		l.pauseUntil = c.ended.Add(time.Duration(float64(latency) * (1/l.value - 1)))
	}
}

// NoteQueue says that a load is waiting for a slot.
func (l *Limit) NoteQueue() { l.round.queued = true }

// Start says that a load has begun, and that inFlight are now running.
func (l *Limit) Start(now time.Time, keys, inFlight int) *Call {
	c := &Call{limit: l, keys: keys, inFlight: inFlight, began: now}
	l.lastStart = now
	if inFlight <= l.Slots() {
		l.round.add(c)
	}
	return c
}

// Review moves the limit if the current round has shown enough.
func (l *Limit) Review(now time.Time) {
	r := l.round
	if r.queued && now.Sub(l.lastStart) > time.Second {
		l.getPastHungLoads(now)
	}
	if !r.full(now) || (r.running > 0 && now.Before(l.nextLook)) {
		return
	}
	l.nextLook = now.Add(lookEvery)
	seen := l.current
	seen.merge(sampleOf(r.calls, now))
	if r.running > 0 && !l.canJudgeEarly(now, seen) {
		return
	}
	l.round, l.current = new(round), sample{}
	switch {
	case seen.n == 0:
	case l.baseline.n == 0:
		l.baseline = seen
	case l.trial != nil:
		l.judgeTrial(now, r, seen)
	default:
		l.judge(now, r, seen)
	}
}

// getPastHungLoads is called while loads wait and none has started for a second. Loads that
// never end may be holding every slot, and then no round would ever fill.
func (l *Limit) getPastHungLoads(now time.Time) {
	if l.trial == nil {
		l.value, l.lastStart = math.Floor(l.value)+1, now
		return
	}
	// After a cut, it is normal for nothing to start until earlier loads have ended.
	before := sampleOf(l.trial.before, now)
	if before.n == 0 || now.Sub(l.lastStart).Seconds() > 4*math.Exp(before.latency/before.n) {
		l.baseline, l.lastStart = before, now
		l.undoTrial(now)
	}
}

// canJudgeEarly reports whether there is no use in waiting for the calls that still run.
func (l *Limit) canJudgeEarly(now time.Time, seen sample) bool {
	const stuck = 5 * time.Second
	if now.Sub(l.round.calls[len(l.round.calls)-1].began) > stuck {
		return true
	}
	return l.trial == nil && seen.n > 0 && l.baseline.n > 0 && now.After(l.restUntil) &&
		seen.slowdownFrom(l.baseline).exceeds(maxCut*maxCut)
}

// judge handles a round outside a trial.
func (l *Limit) judge(now time.Time, r *round, seen sample) {
	slowdown := seen.slowdownFrom(l.baseline)
	switch {
	case slowdown.exceeds(congested) && (now.After(l.restUntil) || slowdown.exceeds(maxCut)):
		l.startTrial(now, r, cutFor(slowdown))
	case slowdown.below(1 / congested):
		l.baseline = seen
		l.raise(now, r)
	case r.queued && l.trialIsDue(now, now.Sub(r.calls[0].began)):
		l.startTrial(now, r, 2)
	case slowdown.logRatio < math.Log(healthy)+slowdown.stdErr:
		l.learn(now, seen)
		l.raise(now, r)
	case slowdown.exceeds(healthy) || seen.n >= baselineCalls:
		l.learn(now, seen)
	default:
		l.current = seen
	}
}

// learn adds to the baseline, unless the limit is keeping the database at the edge of
// congestion. The baseline would then creep up, and the limit after it.
func (l *Limit) learn(now time.Time, seen sample) {
	if !l.remembersCongestion(now) {
		l.baseline.merge(seen)
		l.baseline.shrinkTo(baselineCalls)
	}
}

func (l *Limit) remembersCongestion(now time.Time) bool {
	return l.congestedAt > 0 && now.Sub(l.congestedWhen) < memory
}

// cutFor returns the cut that would undo a slowdown, if latency grows with the square of the load.
func cutFor(slowdown change) float64 { return min(math.Exp(slowdown.logRatio/2), maxCut) }

func (l *Limit) raise(now time.Time, r *round) {
	step := l.value / 16
	if r.queued && (!l.remembersCongestion(now) || l.value > 2*l.congestedAt) {
		step = l.value / 2
	}
	switch remembers := l.remembersCongestion(now); {
	case l.value < l.max && (r.queued || !remembers):
		l.value += step
	case !remembers:
		l.value = math.Inf(1)
	}
}
