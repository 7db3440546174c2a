package tiered

import (
	"context"
	"unsafe"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value"
)

// hit returns key's copy in L1 and the time, if that answers the read. It allocates nothing.
// Only an answer that the cache's own loader should agree with is auditable.
func (c *Cache[K, V]) hit(ctx context.Context, key K, auditable bool) (e *local.Entry, now mono.Time) {
	if c.normalize != nil {
		key = c.normalize(key)
	}
	if c.needsBuffer {
		e, now = c.hitWithBuffer(ctx, key)
	} else if id, valid := c.keys.Plain(unsafe.Pointer(&key)); valid {
		e, now = c.engine.Hit(ctx, id)
	}
	if c.audited && e != nil && auditable && c.engine.SamplesHit() {
		c.engine.OfferToAudit(ctx, new(key), e)
	}
	return e, now
}

// hitWithBuffer is for a key whose ID has to be written out. It is a function
// of its own so that other keys do not pay for clearing the buffer.
func (c *Cache[K, V]) hitWithBuffer(ctx context.Context, key K) (*local.Entry, mono.Time) {
	var buf keys.Buffer
	if id, valid := keys.Borrow(c.keys, &key, &buf); valid {
		return c.engine.Hit(ctx, id)
	}
	return nil, 0
}

func (c *Cache[K, V]) valueOf(e *local.Entry) (v V, err error) {
	switch {
	case e.Digest == local.AbsenceDigest:
		return v, ErrNotFound
	case c.clone == nil && c.copies == nil:
		return *local.ValueOf[V](e), nil
	default:
		return c.share(local.ValueOf[V](e)), nil
	}
}

func (c *Cache[K, V]) resultOfHit(e *local.Entry, now mono.Time) (Result[V], error) {
	v, err := c.valueOf(e)
	return Result[V]{Value: v, Source: SourceL1, Age: max(now.Sub(e.LoadedAt), 0)}, err
}

func (c *Cache[K, V]) resultOf(res engine.Result) Result[V] {
	typed := Result[V]{Source: Source(res.Source), Stale: res.Stale, Age: res.Age}
	switch {
	case res.Value == nil:
	case res.IsOwn && c.clone == nil:
		typed.Value = *res.Value.(*V)
	default:
		typed.Value = c.share(res.Value.(*V))
	}
	return typed
}

// share returns the value that a caller may have.
func (c *Cache[K, V]) share(cached *V) V {
	switch {
	case c.clone != nil:
		return c.clone(*cached)
	case c.copies != nil:
		return value.Copy(c.copies, cached)
	default:
		return *cached
	}
}
