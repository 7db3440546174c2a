package tiered

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// get is Get and GetOrLoad.
func (rd *reader[K, V]) get(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	if e, _ := rd.hit(ctx, key); e != nil {
		if rd.audit != nil && load == nil {
			rd.offerToAudit(ctx, key, e)
		}
		if e.Absent {
			return e.Value, ErrNotFound
		}
		return rd.share(e.Value), nil
	}
	res, err := rd.readOne(ctx, key, forGet, load)
	return res.Value, err
}

// hit is a shortcut past lookUp for its usual outcome, a fresh copy in L1. It counts
// the read, and returns the copy and the time. It returns nil for any other read.
func (rd *reader[K, V]) hit(ctx context.Context, key K) (*local.Entry[V], mono.Time) {
	switch {
	case rd.strict || load.WatchesHits(ctx):
		return nil, 0
	case rd.keys.NeedsBuffer():
		return rd.hitWithBuffer(ctx, key)
	}
	id, err := rd.keys.ID(key)
	if err != nil {
		return nil, 0
	}
	return rd.hitByID(ctx, key, keys.Identity{ID: id})
}

// hitWithBuffer is hit for a key whose text has to be written out. It is a function
// of its own so that strings and integers do not pay for clearing the buffer.
func (rd *reader[K, V]) hitWithBuffer(ctx context.Context, key K) (*local.Entry[V], mono.Time) {
	var buf keys.Buffer
	id, err := rd.keys.Borrow(key, &buf)
	if err != nil {
		return nil, 0
	}
	return rd.hitByID(ctx, key, keys.Identity{ID: id, Variant: rd.keys.Variant(key)})
}

func (rd *reader[K, V]) hitByID(ctx context.Context, key K, id keys.Identity) (*local.Entry[V], mono.Time) {
	now := mono.Now()
	e := rd.local.Servable(id, now)
	if e == nil {
		return nil, 0
	}
	if e.Absent {
		load.CallerIn(ctx).NoteAbsence()
	}
	if rd.counters.countHit(e.Absent) {
		rd.sample(key, id.ID, now)
	}
	return e, now
}

// sample counts a read towards the list of the most read keys.
func (rd *reader[K, V]) sample(key K, id keys.ID, now mono.Time) {
	rd.counters.mostRead.Observe(id.Hash, now, func(b []byte) []byte { return rd.keys.AppendText(b, key, id) })
}
