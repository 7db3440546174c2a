package outbox

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// follower keeps this process's caches up to date with the rows. It hears of them on the
// feed while a relay delivers them, and reads them from the table otherwise.
type follower struct {
	table       *table
	link        seam.OutboxLink
	replicaLags func() replicaLags

	started bool
	seen    int64 // The caches have been told of the rows up to here.
	// readFrom is where the last read of the table began. If the settled position passes it,
	// rows may have been deleted before this process read them.
	readFrom int64
	express  express
	repeats  repeats
	// hasRepeated says that this process has repeated rows since it last heard a relay. Redis
	// may have a replica's old data for those rows, although it has had them once.
	hasRepeated bool
}

// hear takes in that Redis has the rows up to delivered. It reports whether the feed has
// brought them here. A gap in the feed needs no care, since the caches then check their
// copies against Redis.
func (f *follower) hear(ctx context.Context, delivered int64) bool {
	if !f.link.CatchUp(ctx) {
		return false
	}
	f.advance(delivered)
	f.readFrom, f.hasRepeated = f.seen, false
	// The relay that was heard may have died as long ago as its progress lasts.
	f.repeats.skipDue(mono.Now().Add(-progressTTL-time.Second), f.replicaLags())
	f.link.Release(delivered)
	return true
}

func (f *follower) advance(position int64) {
	f.seen = max(f.seen, position)
	f.repeats.note(f.seen)
}

// notice takes in a reading of the state, before anything is done about it.
func (f *follower) notice(ctx context.Context, s state) {
	if !f.started || s.settled > f.readFrom {
		if f.started {
			f.link.Distrust()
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
	f.seen, f.readFrom, f.express, f.repeats = position, position, express{}, repeatsAfter(position)
}

// follow applies up to a page of new rows in this process. It reports whether there are more.
func (f *follower) follow(ctx context.Context, s *state) (more bool, err error) {
	var numberErr error // The rows that have their positions are read all the same.
	if s.last < f.seen+pageRows {
		numberErr = f.table.number(ctx, s)
	}
	f.readFrom = f.seen
	if to := min(s.last, f.seen+pageRows); to > f.seen {
		if err := f.apply(ctx, f.seen, to, anyCache); err != nil {
			return false, err
		}
		f.advance(to)
	}
	newest, err := f.express.next(ctx, f.table, *s, f.seen)
	if err != nil {
		return false, err
	}
	for _, w := range pageOf(newest, anyCache).writes {
		f.link.Follow(w.Cache, w.Change, s.last+1)
	}
	if !f.hasRepeated {
		f.link.Release(s.delivered)
	}
	more, err = f.repeats.applyDue(mono.Now(), f.replicaLags(), func(from, to int64, include func(string) bool) error {
		f.hasRepeated = true
		return f.apply(ctx, from, to, include)
	})
	if err != nil {
		return false, err
	}
	return more || f.seen < s.last || s.unnumbered > 0, numberErr
}

func (f *follower) apply(ctx context.Context, from, to int64, include func(cache string) bool) error {
	rows, err := f.table.readRows(ctx, from, to)
	for _, w := range pageOf(rows, include).writes {
		f.link.Follow(w.Cache, w.Change, to)
	}
	return err
}
