package load

import (
	"context"
	"errors"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/spans"
)

// Trace is what a flight keeps for a tracer. It is nil in a cache that has none. It is safe
// for concurrent use, since a caller may leave before the flight is done.
type Trace struct {
	hasRedis bool

	mu    sync.Mutex
	spent spans.Times // In the states before the present one.
	state state
	since mono.Time
	// caller is the span of the first caller that is sampled, or else of the first of all.
	caller spans.Span
	load   spans.Span // That of the latest call of the loader, or nil.
}

// Progress returns the time that the flight has spent so far, and the span of its load, if
// that has begun.
func (t *Trace) Progress() (spans.Times, spans.Span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle()
	return t.spent, t.load
}

func (t *Trace) moveTo(s state) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.settle()
	t.state = s
}

// settle brings spent up to date. The caller holds the lock.
func (t *Trace) settle() {
	now := mono.Now()
	switch took := now.Sub(t.since); t.state {
	case awaitingLease:
		t.spent.Lease += took
	case awaitingTurn, queued:
		t.spent.Queue += took
	case loading:
		t.spent.Loader += took
	case admitted, storing:
		if t.hasRedis {
			t.spent.Redis += took
		}
	case done:
	}
	t.since = now
}

// addCaller notes the span, which may be nil, of a caller who has started or joined the flight.
func (t *Trace) addCaller(span spans.Span) {
	if t == nil || span == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.caller == nil || (!t.caller.IsSampled() && span.IsSampled()) {
		t.caller = span
	}
}

func (t *Trace) callerSpan() spans.Span {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.caller
}

func (t *Trace) setLoad(span spans.Span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.load = span
}

// newTrace returns the Trace of a new flight, given its first caller's span.
func (r *Runner) newTrace(caller spans.Span) *Trace {
	if r.cfg.Tracer == nil {
		return nil
	}
	return &Trace{hasRedis: r.cfg.Leases != nil, state: done, caller: caller}
}

// startSpan starts the span of c, if the cache has a tracer. It returns the context whose
// values the loader sees, and the function to call with the loader's error.
func (r *Runner) startSpan(c *call) (context.Context, func(error)) {
	values, tracer := c.flights[0].values, r.cfg.Tracer
	if tracer == nil {
		return values, func(error) {}
	}
	load := spans.Load{Cache: r.cfg.Cache.Name, Reason: c.reason(), KeyCount: len(c.flights)}
	for _, f := range c.flights {
		if len(load.Keys) < spans.MaxKeys {
			load.Keys = append(load.Keys, f.miss.Text)
		}
		if caller := f.trace.callerSpan(); caller != nil {
			load.Callers = append(load.Callers, caller)
		}
	}
	values, end := tracer.StartLoad(values, load)
	span := tracer.SpanIn(values)
	for _, f := range c.flights {
		f.trace.setLoad(span)
	}
	return values, func(err error) {
		if errors.Is(err, errSomeAbsent) {
			err = nil
		}
		end(err)
	}
}

// reason says why c is made. For a batch, it goes by the first key.
func (c *call) reason() string {
	switch first := c.flights[0]; {
	case c.isRecheck:
		return "recheck"
	case c.ServesAudit():
		return "audit"
	case first.kind == refresh:
		return "refresh"
	case first.miss.Priority == Warm:
		return "warm"
	default:
		return "miss"
	}
}
