package load

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// store puts rows in Redis, over the leases of their flights, and then completes
// the flights. Redis comes first because its reply says whether a row may be kept.
func (r *Runner) store(c *call, rows []row) {
	flights := c.flights
	inputs, doubt := r.takeInputs(c)
	list, checkable := r.cfg.NoteInputs(inputs)
	for i, f := range flights {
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
	if leases := redisStates(flights, holdsLease); len(leases) > 0 {
		r.cfg.Leases.Store(context.Background(), leases)
	}
	for i, f := range flights {
		row := &rows[i]
		if row.err != nil {
			r.failLoad(flights[i:i+1], row.err)
			continue
		}
		keep := row.entry
		// A revoked lease means an invalidation, whose message may still be on its way.
		if doubt != NoDoubt || f.redis.Status == seam.Revoked {
			keep = nil
		}
		redisFailed := f.kind != private && f.redis.Status == seam.Unavailable
		r.complete(f, Result{Outcome: Loaded, Entry: row.entry, Doubt: doubt, RedisFailed: redisFailed}, keep)
	}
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
