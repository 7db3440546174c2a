package load

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// maxRefreshes is the most background flights of one cache. Beyond it, a stale
// value is served without a refresh, and a later read tries again.
const maxRefreshes = 10_000

// Start joins or starts a flight for each miss, and returns a ticket for each.
// There should be no more misses than WaveSize.
//
// Every flight that it starts is on its way when it returns. So two callers with
// overlapping keys cannot each wait for a flight that the other has yet to send.
func (r *Runner) Start(ctx context.Context, misses []Miss) []Ticket {
	values := r.LoaderValues(ctx)
	parent, _ := CallerIn(ctx)
	r.noteCaller(ctx, misses)
	tickets := make([]Ticket, len(misses))
	var together []*Flight
	for i := range misses {
		var started *Flight
		tickets[i], started = r.joinOrStart(values, &misses[i], parent)
		switch {
		case started == nil:
		case started.kind == private && parent.nestingOf(r.cfg.Cache, started.miss.ID) != notInOwnCache:
			// It goes alone, so that a loader which asks for the key again gets errOwnKey.
			r.advance([]*Flight{started})
		default:
			together = append(together, started)
		}
	}
	r.advance(together)
	return tickets
}

// joinOrStart returns a ticket for m. If that is for a new flight, it returns the
// flight too, and the caller must advance it. The parent is nil unless the caller is a loader.
func (r *Runner) joinOrStart(values context.Context, m *Miss, parent *Caller) (t Ticket, started *Flight) {
	nesting := parent.nestingOf(r.cfg.Cache, m.ID)
	if nesting == loadsOnlyThisKey {
		return readyTicket(Result{Outcome: AskedForOwnKey, Err: errOwnKey}), nil
	}
	if parent.ServesAudit() {
		m.Priority = min(m.Priority, Spare)
		started = r.newFlight(values, m, private, r.cfg.Local.Now(), parent)
		return started.ticket(), started
	}
	if parent != nil && m.Priority > Spare {
		m.Priority = nested
	}
	// A loader that reads its own cache must not wait for a batch, in this process
	// or in another: that batch may be waiting for the loader's own.
	avoidsBatches := nesting != notInOwnCache && r.cfg.LoadMany != nil

	var joined *Flight
	var fresh *local.Entry
	r.chooseFlight(m.ID, func(current *Flight, standing local.FlightStanding, now local.Moment) *Flight {
		if current != nil && m.LeaseFirst { // That flight may have to wait, while Redis has the entry by now.
			return nil
		}
		var outdated *Flight
		if standing == local.Outdated {
			current, outdated = nil, current
		}
		if current != nil && m.OnlyStrictFlight && !current.miss.Strict {
			current = nil // A new flight takes its place, so that further strict reads share one load.
		}
		if current != nil && nesting != mayWaitForItself && (current.fromLoader || !avoidsBatches) && parent.beginWaiting(current) {
			joined = current
			if standing != local.Overtaken || current.miss.Load == nil {
				return nil
			}
			current.load, current.values = m.Load, values // The first caller's function may hold the old row.
			return current
		}
		if !m.SkipL1 { // A flight may have completed since the read asked L1.
			if fresh = r.cfg.Local.Servable(m.ID, now.At); fresh != nil {
				return nil
			}
		}
		if current != nil || nesting == mayWaitForItself {
			started = r.newFlight(values, m, private, now, parent)
			return nil
		}
		started = r.newFlight(values, m, shared, now, parent)
		if avoidsBatches {
			started.lease.stopWaiting()
		} else if outdated != nil {
			started.follow(outdated)
		}
		return started
	})

	switch {
	case joined != nil:
		t = joined.ticket()
		joined.trace.addCaller(m.span)
		r.startRequest(r.queue.addCaller(joined, m.Priority, parent))
		return t, nil
	case fresh != nil:
		return readyTicket(Result{Outcome: FoundInL1, Entry: fresh}), nil
	case started == nil:
		return readyTicket(Result{Outcome: AskRedis}), nil
	default:
		return started.ticket(), started
	}
}

// Refresh rebuilds in the background the values that reads were served stale.
func (r *Runner) Refresh(ctx context.Context, misses []Miss) {
	values := r.LoaderValues(ctx)
	r.noteCaller(ctx, misses)
	var flights []*Flight
	for i := range misses {
		m := &misses[i]
		r.chooseFlight(m.ID, func(current *Flight, _ local.FlightStanding, now local.Moment) *Flight {
			if current != nil || r.refreshes.Load() >= maxRefreshes {
				return nil
			}
			if fresh := r.cfg.Local.Servable(m.ID, now.At); fresh != nil {
				return nil
			}
			r.refreshes.Add(1)
			f := r.newFlight(values, m, refresh, now, nil)
			flights = append(flights, f)
			return f
		})
	}
	// Another process may have rebuilt them already, and it is cheaper to ask Redis
	// than to wait for a permit. So the first poll comes at once.
	r.startPolling(flights, 0)
}

// Leave says that a caller has stopped waiting for its ticket's result.
func (r *Runner) Leave(t Ticket) {
	if t.flight != nil {
		r.startRequest(r.queue.removeCaller(t.flight))
	}
}

// chooseFlight is Tier.JoinOrStart for this package's flights.
func (r *Runner) chooseFlight(id keys.Identity, choose func(current *Flight, standing local.FlightStanding, now local.Moment) (started *Flight)) {
	r.cfg.Local.JoinOrStart(id, func(registered *local.Registration, standing local.FlightStanding, now local.Moment) *local.Registration {
		var current *Flight
		if registered != nil {
			current = registered.Flight.(*Flight)
		}
		if started := choose(current, standing, now); started != nil {
			return &started.registration
		}
		return nil
	})
}

func (r *Runner) newFlight(values context.Context, m *Miss, kind kind, now local.Moment, parent *Caller) *Flight {
	f := &Flight{
		miss: *m, kind: kind, began: now, load: m.Load, values: values, trace: r.newTrace(m.span),
		unbatched:  m.Load != nil || r.cfg.LoadMany == nil || r.cfg.Health.mustLoadAlone(m.ID),
		fromLoader: parent != nil && !m.OneOfMany,
		redis:      seam.KeyState{Key: m.Text, Variant: m.Variant, Seen: m.Seen, Holder: m.Holder},
		lease:      leaseWait{plan: waitForHolder, forBatch: parent.servesBatch()},
		leaseFirst: m.LeaseFirst,
		priority:   m.Priority, parent: parent,
		completed: make(chan struct{}),
	}
	f.registration.Flight, f.registration.ID = f, m.ID
	if r.cfg.Leases == nil || m.SkipRedis || kind == private {
		f.lease.plan = withoutLease
	}
	if kind != refresh {
		f.callers = 1
	}
	if parent != nil {
		f.waiters = []*Caller{parent}
	}
	if m.TurnedDown {
		f.turnedDown = m.Seen
	}
	if m.Priority <= Spare {
		f.noSpareCapacity = make(chan struct{})
	}
	// A flight that saw a live lease waits for the holder's result, and needs no permit for that.
	if kind == refresh || (f.lease.wanted() && m.Holder != "") {
		f.moveTo(awaitingLease)
	} else {
		f.moveTo(queued)
	}
	return f
}

// LoaderValues returns the context whose values a loader may see. It runs the
// user's code, which may panic, so it comes before any flight is in the table.
func (r *Runner) LoaderValues(caller context.Context) context.Context {
	if r.cfg.LoadContext != nil {
		if values := r.cfg.LoadContext(caller); values != nil {
			return context.WithoutCancel(values)
		}
	}
	return context.Background()
}

// noteCaller tells misses who has asked for them.
func (r *Runner) noteCaller(ctx context.Context, misses []Miss) {
	var span spans.Span
	if r.cfg.Tracer != nil {
		span = r.cfg.Tracer.SpanIn(ctx)
	}
	var caller uint64
	if r.cfg.LoadContext != nil && !r.cfg.Partitioned {
		caller = r.callers.Add(1)
	}
	for i := range misses {
		misses[i].span, misses[i].caller = span, caller
	}
}
