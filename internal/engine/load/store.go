package load

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

const (
	// maxUnacknowledged is the most bytes of a cache's results that callers have, and Redis has yet to
	// acknowledge. Each counts for its payload and resultOverhead. Beyond it, callers wait for Redis.
	maxUnacknowledged = 16 << 20
	resultOverhead    = 2 << 10
)

// store puts rows in Redis, over the leases of their flights, and completes the flights.
//
// A revoked lease means an invalidation, whose message may still be on its way. The callers
// get the row all the same, so they need not wait to learn of that. It only keeps the row out of L1.
func (r *Runner) store(c *call, rows []row) {
	doubt := r.prepareRows(c, rows)
	leases := redisStates(c.flights, holdsLease)
	if len(leases) == 0 {
		r.completeLoaded(c, rows, doubt)
		return
	}
	acknowledged, mayAnswerFirst := r.holdUnacknowledged(c.flights)
	if !mayAnswerFirst {
		r.cfg.Leases.Store(context.Background(), leases)
		r.completeLoaded(c, rows, doubt)
		return
	}
	defer acknowledged()
	r.completeLoaded(c, rows, doubt)
	r.cfg.Leases.Store(context.Background(), leases)
	for i, f := range c.flights {
		if f.redis.Status == seam.Revoked {
			r.cfg.Local.Retract(f.miss.ID, rows[i].entry)
		}
	}
}

// prepareRows adds the call's inputs to its rows, and says why those are not to be kept.
func (r *Runner) prepareRows(c *call, rows []row) Doubt {
	inputs, doubt := r.takeInputs(c)
	list, checkable := r.cfg.NoteInputs(inputs)
	for i, f := range c.flights {
		f.moveTo(storing)
		if rows[i].err == nil {
			rows[i].forRedis.Inputs = list
			rows[i].entry.BuildOn(inputs)
		}
		r.prepareForRedis(f, &rows[i], doubt == NoDoubt && checkable)
		switch row := &rows[i]; {
		case row.err != nil:
		case row.entry.Absent():
			r.counters.KeysNotFound.Add(1)
		default:
			r.cfg.RowFound(f.miss.Text)
		}
	}
	return doubt
}

// prepareForRedis sets what is to replace f's lease. If Redis is not to keep the row,
// that is an entry that has already run out, which only removes the old one.
func (r *Runner) prepareForRedis(f *Flight, row *row, wanted bool) {
	f.redis.Entry = seam.Entry{KeepUntil: f.began.At}
	switch {
	case !holdsLease(f) || !wanted || row.err != nil:
	case row.entry.Deadline <= mono.Now(): // An input's deadline has passed.
	case row.entry.Absent() && !r.absences.take(row.forRedis.KeepUntil):
		f.redis.OverQuota = r.absences.limit > 0
	default:
		f.redis.Entry = row.forRedis
	}
}

// holdUnacknowledged reports whether the callers of flights may be answered before Redis has
// their rows. If so, acknowledged must be called once it has. They wait if their next read would
// find only our own lease, since L1 is not to keep the row, or if they came to fill Redis.
func (r *Runner) holdUnacknowledged(flights []*Flight) (acknowledged func(), ok bool) {
	if !r.cfg.Local.L1().Enabled() {
		return nil, false
	}
	var bytes int64
	for _, f := range flights {
		if f.redis.Entry.KeepUntil <= mono.Now() || f.miss.Priority == Warm {
			return nil, false
		}
		bytes += int64(len(f.redis.Entry.Payload)) + resultOverhead
	}
	if r.unacknowledged.Add(bytes) > maxUnacknowledged {
		r.unacknowledged.Add(-bytes)
		return nil, false
	}
	r.counters.Storing.Add(1)
	return func() {
		r.unacknowledged.Add(-bytes)
		r.counters.Storing.Add(-1)
	}, true
}

func (r *Runner) completeLoaded(c *call, rows []row, doubt Doubt) {
	for i, f := range c.flights {
		row := &rows[i]
		if row.err != nil {
			r.failLoad(c.flights[i:i+1], row.err)
			continue
		}
		keep := row.entry
		if doubt != NoDoubt || f.redis.Status == seam.Revoked {
			keep = nil
		}
		redisFailed := f.kind != private && f.redis.Status == seam.Unavailable
		r.complete(f, Result{Outcome: Loaded, Entry: row.entry, Doubt: doubt, RedisFailed: redisFailed}, keep)
	}
}
