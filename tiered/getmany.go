package tiered

import (
	"context"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// GetMany returns the values of keys, leaving out those that do not exist. If
// some fail, it returns the others together with a *BatchError.
//
// It takes duplicates and any number of keys. A thousand small values cost one
// round trip to Redis, and MaxBatch missing ones one call of LoadMany, shared with
// overlapping reads. It makes its calls one after another, so it leaves room for
// others. It works through 10,000 keys at a time, and once ctx has ended, the keys
// that it has not reached fail with ctx's error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	many, err := c.engine.BeginMany(ctx)
	if err != nil {
		return map[K]V{}, err
	}
	defer many.End()
	got := gathered[K, V]{values: make(map[K]V, min(len(keys), engine.PartSize))}
	for len(keys) > 0 {
		size := min(len(keys), engine.PartSize)
		if missed := c.takeHits(ctx, &many, keys[:size], &got); len(missed) > 0 {
			many.Read(ctx, pointersInto(missed), func(i int, res engine.Result, err error) {
				if err != nil {
					got.fail(missed[i:i+1], err)
				} else {
					got.values[missed[i]] = c.resultOf(res).Value
				}
			})
		}
		if keys = keys[size:]; len(keys) > 0 && ctx.Err() != nil {
			// Each has to be listed, since a key that is in neither of the maps has no row.
			many.GiveUp(ctx, got.fail(slices.DeleteFunc(slices.Clone(keys), got.has), ctx.Err()))
			break
		}
	}
	if len(got.failed) > 0 {
		return got.values, &BatchError[K]{got.failed}
	}
	return got.values, nil
}

// takeHits gathers what L1 answers, and returns, once each, the other keys that got has not had.
func (c *Cache[K, V]) takeHits(ctx context.Context, many *engine.Many, part []K, got *gathered[K, V]) (missed []K) {
	many.BeginPart(ctx)
	var buf keys.Buffer
	var normal K
	for i, key := range part {
		if len(got.others) > 0 && got.others[key] {
			continue
		}
		if normal = key; c.normalize != nil {
			normal = c.normalize(key)
		}
		var e *local.Entry
		id, valid := keys.Borrow(c.keys, &normal, &buf)
		if valid {
			e = many.Hit(id)
		}
		switch {
		case !got.add(c, key, e, len(part)-i):
		case e == nil:
			missed = append(missed, key)
		default:
			many.CountHit(id.ID, e)
			if c.audited && c.engine.SamplesHit() {
				c.engine.OfferToAudit(ctx, new(normal), e)
			}
		}
	}
	return missed
}

// gathered is what a GetMany has so far.
type gathered[K comparable, V any] struct {
	values map[K]V
	others map[K]bool // The keys that were read, and had no value in L1.
	failed map[K]error
}

// add notes a key that is not among the others, with its copy in L1 or nil. It reports whether the key is new.
func (g *gathered[K, V]) add(c *Cache[K, V], key K, e *local.Entry, keysLeft int) bool {
	if before := len(g.values); e != nil && !e.Absent() {
		g.values[key] = c.share(local.ValueOf[V](e))
		return len(g.values) > before
	}
	if _, had := g.values[key]; had {
		return false
	}
	if g.others == nil {
		g.others = make(map[K]bool, keysLeft)
	}
	g.others[key] = true
	return true
}

func (g *gathered[K, V]) has(key K) bool {
	_, hasValue := g.values[key]
	return hasValue || g.others[key]
}

// fail returns how many distinct keys it has added.
func (g *gathered[K, V]) fail(keys []K, err error) int {
	before := len(g.failed)
	if len(keys) > before {
		failed := make(map[K]error, before+len(keys))
		maps.Copy(failed, g.failed)
		g.failed = failed
	}
	for _, key := range keys {
		g.failed[key] = err
	}
	return len(g.failed) - before
}
