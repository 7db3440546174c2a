package l2

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// minRetryPause is the shortest pause after a round that has failed.
const minRetryPause = transport.RetryInterval / 2

// maxForcedPause is the longest pause that a recovery cannot cut short. It counts
// towards the three seconds within which a write is delivered after an outage.
const maxForcedPause = transport.HealthyInterval / 2

// redelivery is the loop that sends again what is left in the journals: a write
// whose first attempt has failed, or one that a failover has put back. Each round
// sends all of those, in any order, and the caches share each round trip.
type redelivery struct {
	*backend
	namespaces *registry
	sizer      transport.RetrySizer
}

func (r *redelivery) loop() {
	ctx := r.tasks.Context()
	pause, backoff := transport.HealthyInterval, minRetryPause
	for r.deliverNow.Wait(ctx, pause) {
		if r.transport.Healthy() {
			r.failovers.ForgetOld()
		}
		if !r.transport.TakesWrites() {
			r.boundJournals()
			pause = transport.RetryInterval
			continue
		}
		began := mono.Now()
		acknowledged := r.deliverOverdue(ctx)
		// The writes that failed during this round may not have raised the signal.
		recovered := r.backingOff.Swap(!acknowledged) && acknowledged
		switch {
		case !acknowledged:
			r.boundJournals()
			// Every call of Flush raises the signal, and the journals may be
			// long. So part of the pause is one that no signal can cut short.
			// It grows with the round, or a long backlog that Redis keeps
			// refusing would be sent again almost without a break.
			task.Sleep(ctx, min(max(mono.Now().Sub(began), minRetryPause), maxForcedPause))
			pause, backoff = backoff, min(2*backoff, transport.HealthyInterval)
		case recovered:
			pause, backoff = 0, minRetryPause
		default:
			pause, backoff = transport.HealthyInterval, minRetryPause
		}
	}
}

func (r *redelivery) boundJournals() {
	for _, ns := range r.namespaces.all() {
		ns.boundJournal()
	}
}

// deliverOverdue reports whether Redis has acknowledged all that was
// overdue. It carries on after a failure, because on a cluster the later
// items may belong to masters that are well.
func (r *redelivery) deliverOverdue(ctx context.Context) bool {
	var overdue []backlog
	for _, ns := range r.namespaces.all() {
		if items := ns.journal.Overdue(); len(items) > 0 {
			overdue = append(overdue, backlog{ns, items})
		}
	}
	all := true
	for len(overdue) > 0 {
		var next []backlog
		var size int
		next, size, overdue = splitBacklogs(overdue, r.sizer.Size())
		began := mono.Now()
		delivered := r.deliverTogether(ctx, next)
		if !delivered && mono.Now().Sub(began) >= r.cfg.Timeout {
			r.sizer.TimedOut(size)
		} else {
			r.sizer.Grow()
		}
		all = all && delivered
	}
	return all
}

// splitBacklogs takes up to limit items from the front of list, and says how many.
func splitBacklogs(list []backlog, limit int) (taken []backlog, size int, rest []backlog) {
	for len(list) > 0 && size < limit {
		first := &list[0]
		n := min(limit-size, len(first.items))
		taken = append(taken, backlog{first.ns, first.items[:n]})
		size += n
		first.items = first.items[n:]
		if len(first.items) == 0 {
			list = list[1:]
		}
	}
	return taken, size, list
}
