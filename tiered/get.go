package tiered

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/engine/load"
)

// Get returns key's value. It returns ErrNotFound if there is no such row,
// ErrOverloaded if the load was refused, or the loader's error, wrapped. The
// value may be stale; Lookup tells.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) { return c.reader.get(ctx, key, nil) }

// GetStrict is Get as a Strict cache does it, for a request that follows a write. It
// reflects every invalidation that was delivered before the call, whichever process
// made it, and returns neither a stale value nor a substitute. That costs a heartbeat
// from Redis, or a load if there is none.
func (c *Cache[K, V]) GetStrict(ctx context.Context, key K) (V, error) {
	res, err := c.reader.readOne(ctx, key, forGetStrict, nil)
	return res.Value, err
}

// GetOrLoad is Get with a loader for this call. It never starts a background
// refresh, so a caller that finds an expired value waits for the load. Callers
// share one load, which may outlast the one whose function it runs.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	if load == nil {
		var none V
		return none, errors.New("tiered: GetOrLoad's load is nil")
	}
	return c.reader.get(ctx, key, load)
}

// Lookup is Get, and says where the value came from and whether it is stale.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	rd := &c.reader
	if e, now := rd.hit(ctx, key); e != nil {
		if rd.audit != nil {
			rd.offerToAudit(ctx, key, e)
		}
		return rd.resultOf(e, SourceL1, false, now)
	}
	return rd.readOne(ctx, key, forGet, nil)
}

// Peek returns whatever value a tier may still serve, fresh or stale. It never
// loads, so it suits requests that must not reach the database.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (Result[V], bool) {
	rd := &c.reader
	if e, now := rd.hit(ctx, key); e != nil {
		res, err := rd.resultOf(e, SourceL1, false, now)
		return res, err == nil
	}
	r := rd.newRead(key, forPeek)
	r.trace = rd.newTrace(ctx, forPeek)
	defer r.trace.end()
	rd.lookUp(ctx, []*read[K, V]{&r}, rd.settleForStaleCopies)
	if r.outcome != answered {
		load.CallerIn(ctx).NoteFailure()
		rd.counters.peekMisses.Add(1)
		rd.traceOutcome(&r, r.err)
		return Result[V]{}, false
	}
	res, err := rd.conclude(ctx, &r)
	return res, err == nil
}

// GetMany returns the values of keys, leaving out those that do not exist. If
// some fail, it returns the others together with a *BatchError.
//
// It takes duplicates and any number of keys. A thousand small values cost one
// round trip to Redis, and MaxBatch missing ones one call of LoadMany, shared with
// overlapping reads. It makes its calls one after another, so it leaves room for
// others. It works through 10,000 keys at a time, and once ctx has ended, the keys
// that it has not reached fail with ctx's error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if c.closed.Load() {
		return map[K]V{}, ErrClosed
	}
	return c.reader.getMany(ctx, keys)
}
