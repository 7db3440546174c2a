package adaptive

import (
	"math"
	"time"
)

// trial is a cut whose effect on latency is not known yet.
type trial struct {
	began       time.Time
	limit       float64 // The limit to go back to.
	concurrency float64 // What was in use before the cut.
	before      []*Call // Some of these may still be running when the trial begins.
	rounds      int
}

// trialIsDue reports whether the wall clock has passed the next multiple of a period,
// which is long enough for trials to cost little.
func (l *Limit) trialIsDue(now time.Time, roundTook time.Duration) bool {
	if now.Before(l.nextTrial) {
		return false
	}
	period := 2 * time.Second
	for period < restFactor*roundTook {
		period *= 2
	}
	missed := now.Sub(l.nextTrial) > period/4
	l.nextTrial = now.Truncate(period).Add(period)
	return !missed && now.After(l.restUntil)
}

func (l *Limit) startTrial(now time.Time, r *round, cut float64) {
	before, concurrency := r.present()
	concurrency = min(concurrency, l.Value())
	if !l.remembersCongestion(now) { // The database may only be slow, and then a cut costs throughput.
		cut = 2
	}
	if floor := l.floor(now); concurrency > floor {
		l.trial = &trial{began: now, limit: l.value, concurrency: concurrency, before: before}
		l.value = max(concurrency/cut, floor)
	}
}

// floor is one load, unless trials have shown congestion.
func (l *Limit) floor(now time.Time) float64 {
	if l.remembersCongestion(now) {
		return minLimit
	}
	return 1
}

// judgeTrial handles a round after a cut.
func (l *Limit) judgeTrial(now time.Time, r *round, seen sample) {
	t := l.trial
	t.rounds++
	before := sampleOf(t.before, now)
	if before.n == 0 {
		before = seen
	}
	effect, slowdown := seen.slowdownFrom(before), seen.slowdownFrom(l.baseline)
	// Congestion is confirmed if latency falls by at least the square root of the cut,
	// counting a cut of 2 at most.
	expected := 1 / math.Sqrt(min(max(t.concurrency/l.value, 1), 2))
	switch {
	case effect.logRatio < math.Log(expected) && effect.below(1):
		l.trial, l.congestedAt, l.congestedWhen = nil, t.concurrency, now
		if slowdown.below(1 / congested) { // The baseline was congested too, and this may still be.
			l.baseline = seen
			l.startTrial(now, r, 2)
		} else if slowdown.exceeds(congested) {
			l.startTrial(now, r, cutFor(slowdown))
		}
	case !effect.exceeds(expected) && t.rounds < 3: // More calls may decide it.
		l.current = seen
	case effect.exceeds(congested): // Other processes are still adding to the load.
		l.trial = nil
		l.startTrial(now, r, cutFor(slowdown))
	case t.rounds < 2 && slowdown.exceeds(maxCut): // Other processes may be about to make their cuts.
	case t.concurrency/l.value < 1.99 && l.value > l.floor(now) && slowdown.exceeds(congested): // The cut was too small to tell.
		l.value, t.rounds = max(t.concurrency/2, l.floor(now)), 0
	default:
		l.undoTrial(now)
		if slowdown.exceeds(congested) {
			l.baseline = seen
		}
	}
}

func (l *Limit) undoTrial(now time.Time) {
	l.value, l.restUntil = l.trial.limit, now.Add(restFactor*now.Sub(l.trial.began))
	l.trial = nil
}
