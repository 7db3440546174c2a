package load

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// warmWait is how long a request of Warm's waits for spare capacity.
const warmWait = time.Second

// admit waits until the limiter and the breaker allow a call for req's flights, and
// for any others that can go along. It returns nil if the flights were refused,
// which completes them, or have all gone along in other calls.
func (r *Runner) admit(req *request) *call {
	if r.cfg.Health.breaker.State() == breaker.Open {
		r.fail(r.queue.remove(req), ErrBreakerOpen)
		return nil
	}
	permit, err := seam.Reveal(r.cfg.Limiter).Admit(r.limiterRequest(req))
	if errors.Is(err, seam.ErrWithdrawn) { // No flight is left in req, unless the cache is closing.
		r.abandon(r.queue.remove(req))
		return nil
	}
	if err != nil {
		r.fail(r.queue.remove(req), fmt.Errorf("%w: %w", ErrOverloaded, err))
		return nil
	}
	flights := r.queue.takeBatch(req, r.maxBatch())
	if len(flights) == 0 {
		permit.Release()
		return nil
	}
	isProbe := r.cfg.Health.breaker.State() != breaker.Closed
	tellBreaker, err := r.cfg.Health.allow(flights[0].miss.ID)
	if err != nil {
		permit.Release()
		r.fail(flights, err)
		return nil
	}
	for _, f := range flights {
		f.moveTo(admitted)
	}
	c := &call{
		Caller:  Caller{owner: r.cfg.Cache, limiter: r.cfg.Limiter, permit: permit, parent: req.parent},
		flights: flights, over: make(chan struct{}), tellBreaker: tellBreaker, isProbe: isProbe, wellUntil: req.wellUntil,
	}
	c.isAudit = req.parent.ServesAudit() // Its flights are private, so no other caller pays for that.
	return c
}

// queueAgain is for a call that has its leases, but has found no room to start in. It gives them
// back, so that no other process waits for a load that only queues.
func (r *Runner) queueAgain(c *call, req *request) {
	c.permit.Release()
	c.tellBreaker(breaker.Neutral)
	r.releaseLeases(c.flights)
	r.startRequest(r.queue.addAgain(c.flights, req))
}

// limiterRequest says in the limiter's terms what req's priority means.
func (r *Runner) limiterRequest(req *request) seam.Request {
	terms := seam.Request{
		Partition: req.group.partition, Batched: req.batchable, AtOnce: req.leaseFirst,
		Withdrawn: req.withdrawn, Stopped: r.cfg.Tasks.Context().Done(),
	}
	if req.isRepeat {
		terms.Waited = max(mono.Now().Sub(req.since), 1)
	}
	switch req.priority {
	case Warm:
		terms.Spare, terms.ExtraWait = true, warmWait
	case Spare:
		terms.Spare, terms.OnWait = true, req.reportNoSpareCapacity
	case Paced:
		terms.Parent, terms.ExtraWait = req.parent.permitAt(r.cfg.Limiter), r.cfg.LoadTimeout
	case Demand, nested:
		terms.Parent = req.parent.permitAt(r.cfg.Limiter)
	}
	return terms
}

// reportNoSpareCapacity tells the callers of req's flights that those have to queue.
func (req *request) reportNoSpareCapacity() {
	for _, f := range req.flights {
		if f.noSpareCapacity != nil && f.hasQueued.CompareAndSwap(false, true) {
			close(f.noSpareCapacity)
		}
	}
}

// admitAndStart returns a started permit for one key that needs no lease, or nil.
func (r *Runner) admitAndStart(terms seam.Request) seam.Permit {
	for began := mono.Now(); ; terms.Waited = max(mono.Now().Sub(began), 1) {
		permit, err := seam.Reveal(r.cfg.Limiter).Admit(terms)
		if err != nil {
			return nil
		}
		if permit.Start(1) {
			return permit
		}
		permit.Release()
	}
}
