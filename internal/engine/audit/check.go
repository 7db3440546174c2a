package audit

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
)

const (
	// confirmations is how many more loads must agree with the first before an answer is wrong.
	confirmations = 4
	// extraConfirmations are added where the loader has disagreed with itself before, since it
	// may give one of a few results at random.
	extraConfirmations = 16
	// sameLoad is how far apart two readings of one load's time may be, when one of
	// them came through Redis's clock.
	sameLoad = 50 * time.Millisecond
)

// check counts s as right, wrong or skipped, and repairs it if it is wrong.
func (a *Auditor) check(ctx context.Context, s *Sample) {
	switch wrongAt, right, decided := a.judge(ctx, s); {
	case !decided:
		a.findings.countSkipped()
	case len(wrongAt) == 0:
		a.findings.countRight()
	default:
		// The repair comes first, so that whoever sees the count can rely on it.
		cause := a.cfg.Cache.Repair(ctx, s.Text, right)
		a.findings.countWrong(Wrong{
			Key: s.Text, FoundAt: time.Now(), Age: mono.Now().Sub(s.LoadedAt), Difference: wrongAt.describe(s.Absent),
			InputCache: cause.Cache, InputKey: cause.Key,
		})
	}
}

// judge returns the places at which s is wrong and the latest load, or false if it cannot tell.
func (a *Auditor) judge(ctx context.Context, s *Sample) (wrongAt places, right Answer, decided bool) {
	disruptions, healthy := a.cfg.Cache.Disruptions()
	if !healthy || !a.couldBeFoundWrong(s) {
		return nil, right, false
	}
	// After this pause, any entry that passes for the sampled one is older than the first load.
	if !task.Sleep(ctx, s.LoadedAt.Add(2*sameLoad).Sub(mono.Now())) {
		return nil, right, false
	}
	first, ok := a.cfg.Cache.Load(s)
	if !ok {
		return nil, right, false
	}
	suspect := compare(&s.Answer, &first).outside(a.unsteady.ignored(s.Text))
	if len(suspect) == 0 {
		return nil, first, true
	}

	if !task.Sleep(ctx, a.cfg.Wait) || !a.outlastedWait(ctx, s, disruptions) {
		return nil, right, false
	}
	wrongAt, right = a.confirm(s, first, suspect)
	return wrongAt, right, len(wrongAt) > 0 && a.outlastedWait(ctx, s, disruptions)
}

// couldBeFoundWrong keeps the count honest. A sample that could only ever be found right is left out.
func (a *Auditor) couldBeFoundWrong(s *Sample) bool {
	return s.FreshUntil > mono.Now().Add(a.cfg.Wait) && (s.Absent || !a.unsteady.ignored(s.Text).cover(wholeValue))
}

// outlastedWait reports whether the sampled entry is still cached, although nothing has
// held up invalidations since they were counted.
func (a *Auditor) outlastedWait(ctx context.Context, s *Sample, disruptionsBefore uint64) bool {
	cached, found := a.cfg.Cache.Cached(ctx, s.Key)
	disruptions, healthy := a.cfg.Cache.Disruptions()
	return found && healthy && disruptions == disruptionsBefore &&
		cached.LoadedAt <= s.LoadedAt.Add(sameLoad) && len(compare(&s.Answer, &cached)) == 0
}

// confirm loads the key again and again, and returns those of the suspect places at which
// every load agrees with the first, and the last load. It returns none if a load fails.
func (a *Auditor) confirm(s *Sample, first Answer, suspect places) (steady places, previous Answer) {
	steady = suspect
	var changed places
	needed := confirmations
	// It takes two loads in a row to show that the result changes on every call.
	for i := 0; i < needed && (len(steady) > 0 || i < 2); i++ {
		next, ok := a.cfg.Cache.Confirm(s)
		if !ok {
			return nil, previous
		}
		steady = steady.outside(compare(&first, &next))
		if i > 0 {
			changed = changed.with(compare(&previous, &next))
		}
		if a.unsteady.haveAllChanged(steady) {
			needed = confirmations + extraConfirmations
		}
		previous = next
	}
	a.unsteady.noteQuickChange(s.Text, changed)
	a.unsteady.noteSlowChange(suspect.outside(steady))
	return steady.outside(a.unsteady.ignored(s.Text)), previous
}
