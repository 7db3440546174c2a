package load

import (
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/guard"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// call is one call of the loader, for one flight or a batch, from its admission on.
type call struct {
	Caller
	flights []*Flight
	// asked is the moment before the leases were asked for. The rows are no older than that.
	asked local.Moment
	// over is closed when the flights are done, or back in the queue.
	over chan struct{}
	// tellBreaker must be called once, with the call's outcome.
	tellBreaker func(breaker.Outcome)
	isProbe     bool // The breaker is half open.
	// wellUntil is for how long the database is known to be well, if this call is half
	// of a batch that failed.
	wellUntil mono.Time

	// The loader's goroutine sets these before it ends.
	rows []row
	err  error
}

// row is the loader's answer for one flight, in the forms for both tiers.
type row struct {
	forRedis seam.Entry
	entry    *local.Entry
	err      error // The value could not be encoded.
}

// callWithoutLease returns a call for m that no caller waits for, and whose result is not stored.
func (r *Runner) callWithoutLease(values context.Context, m Miss, permit seam.Permit) *call {
	f := &Flight{miss: m, kind: private, values: values, trace: r.newTrace(m.span), registration: local.Registration{ID: m.ID}}
	return &call{Caller: Caller{owner: r.cfg.Cache, limiter: r.cfg.Limiter, permit: permit}, flights: []*Flight{f}, asked: r.cfg.Local.Now()}
}

// callLoader returns a row for each of c's flights, and renews their leases while
// it waits for those.
//
// The loader runs in a goroutine of its own, which is left behind if it ignores
// its context. That goroutine keeps the permit until the loader returns, since its
// query may still be running in the database.
func (r *Runner) callLoader(c *call) (_ []row, err error) {
	c.ids = make([]keys.Identity, 0, len(c.flights))
	for _, f := range c.flights {
		f.moveTo(loading)
		f.call.Store(c)
		r.cfg.Local.BeginLoad(&f.registration, f.miss.Load != nil)
		c.ids = append(c.ids, f.miss.ID)
		if !c.ServesAudit() { // The audit loads the most read keys most, although they are cached.
			r.counters.keyStarted(f.miss.ID.Hash, f.miss.Text, f.miss.Expired, c.asked.At)
		}
	}
	c.worksFor = c.flights
	values, endSpan := r.startSpan(c)
	defer func() { endSpan(err) }()
	ctx, cancel := context.WithTimeout(c.attachTo(values), r.cfg.LoadTimeout)
	defer cancel()
	defer c.ended.Store(true)
	markedContexts.Add(1)
	defer markedContexts.Add(-1)

	returned, began := make(chan struct{}), mono.Now()
	go r.runLoader(ctx, c, returned)

	var renew <-chan time.Time
	leases := redisStates(c.flights, holdsLease)
	if len(leases) > 0 {
		ticker := time.NewTicker(r.cfg.Leases.LeaseTTL() / 3)
		defer ticker.Stop()
		renew = ticker.C
	}
	for {
		select {
		case <-returned:
			r.counters.callEnded(len(c.flights), mono.Now().Sub(began), c.err)
			return c.rows, c.err
		case <-renew:
			r.cfg.Leases.Renew(ctx, leases)
		case <-ctx.Done():
			r.counters.callEnded(len(c.flights), r.cfg.LoadTimeout, ctx.Err())
			r.cfg.Health.markHung(c.ids, returned)
			return nil, fmt.Errorf("no answer within LoadTimeout of %v: %w", r.cfg.LoadTimeout, ctx.Err())
		case <-r.cfg.Tasks.Context().Done():
			return nil, ErrClosed
		}
	}
}

func (r *Runner) runLoader(ctx context.Context, c *call, returned chan<- struct{}) {
	defer close(returned)
	guard.Run("the loader", func() (err error) {
		c.rows, err = r.loadRows(ctx, c)
		return err
	}, func(err error) { c.err = err })
}
