package tiered

import (
	"context"
	"maps"

	"github.com/tiercache/tiercache/internal/engine"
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
	size := min(len(keys), engine.PartSize)
	values, seen, failed := make(map[K]V, size), make(map[K]struct{}, size), map[K]error{}
	for len(keys) > 0 {
		part := unseen(seen, keys[:min(len(keys), engine.PartSize)])
		keys = keys[min(len(keys), engine.PartSize):]
		many.Read(ctx, pointersInto(part), func(i int, value any, err error) {
			if err != nil {
				failed[part[i]] = err
			} else {
				values[part[i]] = c.share(value.(*V))
			}
		})
		if cause := ctx.Err(); cause != nil && len(keys) > 0 {
			before := len(failed)
			failed = failUnseen(failed, seen, keys, cause)
			many.GiveUp(ctx, len(failed)-before)
			break
		}
	}
	if len(failed) > 0 {
		return values, &BatchError[K]{failed}
	}
	return values, nil
}

// unseen returns, once each, the keys that are not in seen, and adds them there.
func unseen[K comparable](seen map[K]struct{}, keys []K) []K {
	list, before := make([]K, 0, len(keys)), len(seen)
	for _, key := range keys {
		if seen[key] = struct{}{}; len(seen) > before+len(list) {
			list = append(list, key)
		}
	}
	return list
}

// failUnseen returns failed with the keys that have not been read. Each has to be listed,
// since a key that is in neither of GetMany's maps has no row.
func failUnseen[K comparable](failed map[K]error, seen map[K]struct{}, keys []K, cause error) map[K]error {
	all := make(map[K]error, len(failed)+len(keys))
	maps.Copy(all, failed)
	for _, key := range keys {
		if _, isRead := seen[key]; !isRead {
			all[key] = cause
		}
	}
	return all
}
