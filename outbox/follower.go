package outbox

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// follower keeps this process's caches up to date with the rows. It hears of them on the
// feed while a relay delivers them, and reads them from the table otherwise.
type follower struct {
	table     *table
	link      seam.OutboxLink
	spellings *spellings

	started bool
	seen    int64 // The caches have been told of the rows up to here.
	// readFrom is where the last read of the table began. If the settled position passes it,
	// rows may have been deleted before this process read them.
	readFrom int64
	express  express
	// epoch is that of the feed which has brought every row since this process last read the table.
	epoch uint64
}

// hear takes in that Redis has the rows up to delivered. It reports whether the feed works.
// After a gap, it has not brought them all.
func (f *follower) hear(ctx context.Context, delivered int64) bool {
	if !f.link.CatchUp(ctx) {
		return false
	}
	if f.link.Epoch() == f.epoch {
		f.seen = max(f.seen, delivered)
		f.readFrom = f.seen
	}
	f.link.Release(delivered)
	return true
}

// closeGap follows the rows that a gap in the feed may have hidden. The caches distrust their
// copies after a gap, but could still serve them as stale. If it fails, the next call goes on.
func (f *follower) closeGap(ctx context.Context) {
	epoch := f.link.Epoch()
	if !f.started || epoch == f.epoch {
		return
	}
	for range 2 { // The first pass may have left some rows to another process that was numbering them.
		s, err := f.table.readState(ctx, witness{})
		if err != nil {
			return
		}
		f.notice(ctx, s)
		if more, err := f.follow(ctx, &s); more || err != nil {
			return
		}
	}
	f.epoch = epoch
}

// notice takes in a reading of the state, before anything is done about it.
func (f *follower) notice(ctx context.Context, s state) {
	if !f.started || s.settled > f.readFrom {
		if f.started {
			f.link.Distrust()
		} else {
			f.epoch = f.link.Epoch()
		}
		f.rewind(s.settled)
	}
	// The feed has brought what the last relay delivered, so a change of relay costs no loads.
	if (!f.started || !s.hasRelay()) && s.delivered > f.seen && f.link.Healthy() {
		f.hear(ctx, s.delivered)
	}
	f.started = true
}

// rewind has the rows after position read again.
func (f *follower) rewind(position int64) {
	f.seen, f.readFrom, f.express = position, position, express{}
}

// follow applies up to a page of new rows in this process. It reports whether there are more.
func (f *follower) follow(ctx context.Context, s *state) (more bool, err error) {
	var numberErr error // The rows that have their positions are read all the same.
	if s.last < f.seen+pageRows {
		numberErr = f.table.number(ctx, s)
	}
	f.readFrom = f.seen
	if to := min(s.last, f.seen+pageRows); to > f.seen {
		rows, err := f.table.readRows(ctx, f.seen, to)
		if err != nil {
			return false, err
		}
		f.apply(rows, to)
		f.seen = to
	}
	newest, err := f.express.next(ctx, f.table, *s, f.seen)
	if err != nil {
		return false, err
	}
	f.apply(newest, s.last+1)
	f.link.Release(s.delivered)
	return f.seen < s.last || s.unnumbered > 0, numberErr
}

// apply holds back what the rows cover, until Redis has those up to position.
func (f *follower) apply(rows []row, position int64) {
	for cache, change := range pageOf(rows, f.spellings.loose).changes {
		f.link.Follow(cache, change, position)
	}
}
