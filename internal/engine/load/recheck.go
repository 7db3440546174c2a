package load

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/keys"
)

// From errors alone, many bad keys look like a sick database. A recheck tells them apart:
// it loads again a key that loaded well lately. If that works, the keys were at fault.

// recheckWait is how much longer than a read a recheck waits for the limiter. It is
// needed most when the limiter is full.
const recheckWait = time.Second

// rechecks is the state of a Runner's rechecks.
type rechecks struct {
	goodKeys goodKeys

	turn    chan struct{} // It is full while a recheck runs, and guards outcome.
	started atomic.Uint64
	outcome breaker.Outcome // What the last recheck found.
}

func (r *Runner) rememberGoodKeys(c *call, rows []row) {
	// A function given to GetOrLoad may hold on to its request, and must not run again.
	if !r.cfg.Health.allowsRechecks() || c.flights[0].miss.Load != nil {
		return
	}
	good := make([]goodKey, 0, maxGoodKeys)
	for i, f := range c.flights {
		if len(good) < maxGoodKeys && rows[i].err == nil && !rows[i].entry.Absent() {
			good = append(good, goodKey{f.miss, f.values, r.cfg.Local.Drops(f.miss.ID.ID)})
		}
	}
	r.rechecks.goodKeys.add(good)
}

// recheck returns what a load of a good key, begun after the failed call had ended, says
// about the database. That is Neutral if the load was refused. Calls that fail together
// share one recheck.
func (r *Runner) recheck(failed *call) breaker.Outcome {
	state := &r.rechecks
	startedBefore := state.started.Load()
	state.turn <- struct{}{}
	defer func() { <-state.turn }()
	switch {
	case state.started.Load() != startedBefore: // A recheck began while this one waited, so its outcome serves.
	case r.cfg.Health.breaker.State() == breaker.Open:
		return breaker.Failure
	default:
		state.outcome = r.loadGoodKeys(failed)
	}
	return state.outcome
}

// loadGoodKeys prefers a key whose row is not suspected of having been deleted or damaged
// since it loaded. If there is none, and the first fails at once, it tries a second.
func (r *Runner) loadGoodKeys(failed *call) breaker.Outcome {
	suspect := func(key goodKey) bool {
		id := key.miss.ID
		return slices.Contains(failed.ids, id) || r.cfg.Health.isFailing(id) || r.cfg.Local.Drops(id.ID) != key.drops
	}
	first := r.rechecks.goodKeys.choose(suspect)
	outcome, timedOut := r.loadGoodKey(failed, first)
	if outcome != breaker.Failure || timedOut || !suspect(first) {
		return outcome
	}
	second := r.rechecks.goodKeys.choose(suspect)
	if second.miss.ID != first.miss.ID {
		if again, _ := r.loadGoodKey(failed, second); again == breaker.Success {
			return again
		}
	}
	return breaker.Failure
}

// loadGoodKey calls the cache's own loader, within the ceiling. It takes no lease and
// stores nothing.
func (r *Runner) loadGoodKey(failed *call, good goodKey) (outcome breaker.Outcome, timedOut bool) {
	permit := r.admitAndStart(seam.Request{
		Partition: failed.flights[0].miss.Partition,
		ExtraWait: recheckWait, Parent: failed.parent.permitAt(r.cfg.Limiter), Stopped: r.cfg.Tasks.Context().Done(),
	})
	r.rechecks.started.Add(1)
	if permit == nil {
		return breaker.Neutral, false
	}
	if r.cfg.Health.hangs(good.miss.ID) {
		permit.Discount()
		permit.Release()
		return breaker.Failure, true
	}
	good.miss.OneOfMany, good.miss.Expired = r.usesLoadMany(failed.flights), false
	good.miss.span = failed.flights[0].miss.span
	c := r.callWithoutLease(good.values, good.miss, permit)
	c.parent, c.isRecheck = failed.parent, true
	_, err := r.callLoader(c)
	if err == nil {
		return breaker.Success, false
	}
	r.rechecks.goodKeys.demote(good.miss.ID)
	if isRefusal(err) || errors.Is(err, keys.ErrInvalid) {
		return breaker.Neutral, false
	}
	return breaker.Failure, isTimeout(err)
}
