package tiered

import (
	"context"

	"github.com/tiercache/tiercache/internal/engine"
)

// Get returns key's value. It returns ErrNotFound if there is no such row,
// ErrOverloaded if the load was refused, or the loader's error, wrapped. The
// value may be stale; Lookup tells.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	if e, _ := c.hit(ctx, key, true); e != nil {
		return c.valueOf(e)
	}
	res, err := c.engine.Get(ctx, new(key), nil)
	return c.resultOf(res).Value, err
}

// GetStrict is Get as a Strict cache does it, for a request that follows a write. It
// reflects every invalidation that was delivered before the call, whichever process
// made it, and returns neither a stale value nor a substitute. That costs a heartbeat
// from Redis, or a load if there is none.
func (c *Cache[K, V]) GetStrict(ctx context.Context, key K) (V, error) {
	res, err := c.engine.GetStrict(ctx, new(key))
	return c.resultOf(res).Value, err
}

// GetOrLoad is Get with a loader for this call. It never starts a background
// refresh, so a caller that finds an expired value waits for the load. Callers
// share one load, which may outlast the one whose function it runs.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (V, error) {
	if load == nil {
		var none V
		return none, errNilLoad
	}
	if e, _ := c.hit(ctx, key, false); e != nil {
		return c.valueOf(e)
	}
	res, err := c.engine.Get(ctx, new(key), func(ctx context.Context) (any, error) {
		value, err := load(ctx)
		return &value, err
	})
	return c.resultOf(res).Value, err
}

// Lookup is Get, and says where the value came from and whether it is stale.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	if e, now := c.hit(ctx, key, true); e != nil {
		return c.resultOfHit(e, now)
	}
	res, err := c.engine.Get(ctx, new(key), nil)
	return c.resultOf(res), err
}

// Peek returns whatever value a tier may still serve, fresh or stale. It never
// loads, so it suits requests that must not reach the database.
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (Result[V], bool) {
	if e, now := c.hit(ctx, key, false); e != nil {
		res, err := c.resultOfHit(e, now)
		return res, err == nil
	}
	res, found := c.engine.Peek(ctx, new(key))
	return c.resultOf(res), found
}

// WithStrict returns a context under which no read gets a stale value or a substitute, and each
// reflects every invalidation that was delivered before this call, whichever process made it.
// It is for a request that follows a write. All its reads together cost one heartbeat from each
// store, or a load each if there is none.
func WithStrict(ctx context.Context) context.Context { return engine.WithStrict(ctx) }

// Untracked returns a context under which a loader's reads of caches are not inputs of its
// value. It is for a value that is meant to lag until its own TTL, such as a ranking
// of busy rows. Outside a loader it returns ctx.
func Untracked(ctx context.Context) context.Context { return engine.Untracked(ctx) }
