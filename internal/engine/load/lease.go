package load

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// The pause between polls of Redis doubles from firstPoll to lastPoll.
	firstPoll = 2 * time.Millisecond
	lastPoll  = 20 * time.Millisecond
	// maxHolders is how many holders of its lease a flight waits for, one after
	// another, before it loads without the lease.
	maxHolders = 3
)

// leasePlan is what a flight will do about its key's lease. It only ever moves down this list.
type leasePlan uint8

const (
	// waitForHolder takes the lease if it is free, and otherwise waits for the holder's result.
	waitForHolder leasePlan = iota
	// takeIfFree takes the lease if it is free, and otherwise loads without it.
	takeIfFree
	// withoutLease sends Redis nothing more, so the result stays in this process.
	withoutLease
)

// leaseWait is a flight's progress towards its lease.
type leaseWait struct {
	plan leasePlan
	// forBatch says that a call for several keys is waiting for the flight.
	forBatch bool
	// turnsLost is how many others have had the lease while the flight wanted it.
	turnsLost int
	// holder is the lease that it is waiting for, until giveUpAt.
	holder   format.Token
	giveUpAt mono.Time
	// lastSeen is the lease, if any, that Redis showed before the latest poll.
	lastSeen format.Token
}

func (w *leaseWait) wanted() bool { return w.plan != withoutLease }

// stopWaiting has the flight wait for no further holder.
func (w *leaseWait) stopWaiting() { w.plan = max(w.plan, takeIfFree) }

// loseTurn notes that somebody else got the lease first.
func (w *leaseWait) loseTurn() {
	w.turnsLost++
	if w.plan == takeIfFree {
		w.plan = withoutLease
	} else if w.turnsLost >= maxHolders {
		w.stopWaiting()
	}
}

// acquireLeases leaves in c the flights that are to be loaded now. The others have
// found a result in Redis, or go back to wait for the lease's holder.
func (r *Runner) acquireLeases(c *call) {
	c.asked = r.beginLookups(c.flights)
	if states := redisStates(c.flights, wantsLease); len(states) > 0 {
		// Close does not cancel this, since nobody would give the leases back.
		r.cfg.Leases.Acquire(context.Background(), states)
	}
	for _, f := range c.flights {
		if f.leaseFirst && !holdsLease(f) && f.redis.Status != seam.Unavailable {
			r.complete(f, Result{Outcome: AskRedis}, nil) // Only the reader can serve an entry that has expired.
			continue
		}
		f.leaseFirst = false
		if !f.lease.wanted() || holdsLease(f) {
			continue
		}
		// An entry that needs a check is left to the poll, which holds no permit meanwhile.
		found := r.decodeReply(f, c.asked)
		if !f.lease.wanted() || (!found.NeedsCheck() && r.completeFromRedis(f, found)) {
			continue
		}
		if f.redis.Holder == "" { // Another load has come and gone, and its entry is of no use.
			f.lease.loseTurn()
		}
		f.moveTo(awaitingLease)
	}
	c.flights = r.advance(c.flights)
}

// startPolling has a new goroutine poll Redis for flights, first after pause.
func (r *Runner) startPolling(flights []*Flight, pause time.Duration) {
	if len(flights) > 0 && !r.cfg.Tasks.Go(func() { r.poll(flights, pause) }) {
		r.abandon(flights)
	}
}

// poll reads Redis until each flight has a result there, or has to be loaded after all.
func (r *Runner) poll(flights []*Flight, pause time.Duration) {
	ctx := r.cfg.Tasks.Context()
	for ; len(flights) > 0; pause = min(max(2*pause, firstPoll), lastPoll) {
		if pause > 0 && !task.Sleep(ctx, pause) {
			r.abandon(flights)
			return
		}
		asked := r.beginLookups(flights)
		for _, f := range flights {
			f.lease.lastSeen = f.redis.Holder
		}
		if states := redisStates(flights, wantsLease); len(states) > 0 {
			r.cfg.Leases.Get(ctx, states)
		}
		flights = r.takeReplies(ctx, flights, asked)
		r.learnFromEndedLeases(ctx, flights)
		var waiting, toLoad []*Flight
		for _, f := range flights {
			if r.waitsForHolder(f) {
				waiting = append(waiting, f)
			} else {
				toLoad = append(toLoad, f)
			}
		}
		r.enqueue(toLoad)
		flights = waiting
	}
}

// learnFromEndedLeases looks at the flights whose holder has gone and left no result. If
// it had one that Redis was not to keep, so will the next, and waiting is of no use.
func (r *Runner) learnFromEndedLeases(ctx context.Context, flights []*Flight) {
	var waits []*leaseWait
	var ended []seam.Lease
	for _, f := range flights {
		if w := &f.lease; w.wanted() && w.lastSeen != "" && w.lastSeen != f.redis.Holder {
			waits, ended = append(waits, w), append(ended, seam.Lease{Key: f.miss.Text, Token: w.lastSeen})
		}
	}
	if len(ended) == 0 {
		return
	}
	for i, storedNothing := range r.cfg.Leases.StoredNothing(ctx, ended) {
		if storedNothing {
			waits[i].stopWaiting()
		}
	}
}

// waitsForHolder reports whether somebody else holds f's lease, and is worth waiting for.
func (r *Runner) waitsForHolder(f *Flight) bool {
	w, holder := &f.lease, f.redis.Holder
	if !w.wanted() || holder == "" {
		return false
	}
	now := mono.Now()
	if holder != w.holder {
		if w.holder == "" {
			r.counters.LeaseWaits.Add(1)
		}
		// A holder that is alive has stored its result or given up by then.
		w.holder, w.giveUpAt = holder, now.Add(r.cfg.LoadTimeout).Add(r.cfg.Leases.LeaseTTL())
		if w.forBatch { // The holder may be a batch that is waiting for one of our batch's keys.
			w.giveUpAt = now.Add(r.cfg.LoadTimeout / 4)
		}
		w.loseTurn()
	}
	if now > w.giveUpAt {
		w.plan = withoutLease
	}
	return w.wanted()
}

// releaseLeases gives back the leases of a load that has failed or has to queue, so that others need not
// wait for them to run out.
func (r *Runner) releaseLeases(flights []*Flight) {
	if leases := redisStates(flights, holdsLease); len(leases) > 0 {
		r.cfg.Leases.Release(context.Background(), leases)
	}
	for _, f := range flights {
		if f.redis.Status == seam.Unavailable { // If the flight is loaded after all, it must not wait for its own lease.
			f.lease.plan = withoutLease
		}
	}
}

func wantsLease(f *Flight) bool { return f.lease.wanted() }

func holdsLease(f *Flight) bool { return f.redis.Status == seam.Leased }

// redisStates returns the state in Redis of each flight that is chosen.
func redisStates(flights []*Flight, chosen func(*Flight) bool) []*seam.KeyState {
	var states []*seam.KeyState
	for _, f := range flights {
		if chosen(f) {
			states = append(slices.Grow(states, len(flights)-len(states)), &f.redis)
		}
	}
	return states
}
