package tiered

import (
	"context"

	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value"
)

// Cache is a typed, tiered cache. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	// Go compiles these methods again for each K and V, so they only convert
	// keys and values, and leave the rest to the engine.
	engine    *engine.Cache
	keys      *keys.Format
	normalize func(K) K
	clone     func(V) V
	copies    *value.Plan // Nil unless each caller gets a copy that is made by it.
	// A hit would otherwise make a call for each. The compiler inlines little into generic code.
	needsBuffer, audited bool
}

// New returns a cache, or an error that names every invalid field. It waits for
// neither Redis nor the database. The cache must be closed.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	erased := cfg.erase()
	e, err := engine.New(erased)
	if err != nil {
		return nil, err
	}
	c := &Cache[K, V]{engine: e, keys: e.Keys(), normalize: cfg.Normalize, clone: cfg.Clone}
	c.needsBuffer, c.audited = c.keys.NeedsBuffer(), cfg.AuditRate > 0
	if plan := erased.Values.Plan; plan.NeedsCopy() && !cfg.Shared {
		c.copies = plan
	}
	return c, nil
}

// WaitReady waits until the feed is up, the filter, if any, is built, and a fleet's
// limiter has its part of the budget. A cache works before that, so a service need not
// wait, and should not wait for long: with Redis down, this returns only when ctx ends.
func (c *Cache[K, V]) WaitReady(ctx context.Context) error { return c.engine.WaitReady(ctx) }

// Close stops the cache and frees its memory. Calls that are waiting, and later
// ones, return ErrClosed. It is safe beside every other call, and leaves the
// store open, along with any invalidations that the store has yet to deliver.
func (c *Cache[K, V]) Close() error {
	c.engine.Close()
	return nil
}
