package tiered

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Invalidate drops keys from every tier of every process. Call it after each
// insert, update or delete has committed.
//
// It waits for Redis for about one l2.Config.Timeout at most, and does so even if
// ctx has already ended. If Redis fails, or ctx ends during the wait, it leaves the
// keys in the store's journal and returns nil; a Strict cache returns ErrDeferred.
//
// An invalid key is reported in the error, and the others are still invalidated. No
// error is a reason to repeat the transaction.
func (c *Cache[K, V]) Invalidate(ctx context.Context, keys ...K) error {
	return c.engine.Invalidate(ctx, pointersInto(keys))
}

// InvalidateTags is Invalidate for every value to which Config.Tags gave one of
// the tags. It takes constant time, however many values those are. Redis
// remembers up to l2.Config.MaxTags tags; tagged values from before those are misses.
func (c *Cache[K, V]) InvalidateTags(ctx context.Context, tags ...string) error {
	return c.engine.Write(ctx, seam.Change{Tags: format.Hashes(tags)})
}

// Clear is Invalidate for every key, in constant time. It also has the filter
// built again. Redis drops the old entries as they expire.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.engine.Write(ctx, seam.Change{All: true})
}

// Set replaces key's value in every process. The last Set to reach Redis wins,
// which need not be the last to commit, so prefer Invalidate. A Strict cache
// refuses Set. One that cannot be stored becomes an Invalidate, and so does any in
// a cache whose loader has read other caches.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.engine.Set(ctx, &key, &value)
}
