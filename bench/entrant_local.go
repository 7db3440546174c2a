package main

import (
	"context"
	"errors"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
)

func openRistretto[K key, V any](s setup[K, V]) (*cache[K, V], error) {
	var c any
	err := errors.New("ristretto takes only strings and integers as keys")
	switch s := any(s).(type) {
	case setup[string, V]:
		c, err = newRistretto(s)
	case setup[int64, V]:
		c, err = newRistretto(s)
	}
	if err != nil {
		return nil, err
	}
	return c.(*cache[K, V]), nil
}

// newRistretto follows the advice in ristretto.Config: ten counters for each
// item, and buffers of 64.
func newRistretto[K string | int64, V any](s setup[K, V]) (*cache[K, V], error) {
	c, err := ristretto.NewCache(&ristretto.Config[K, V]{
		NumCounters: 10 * int64(s.capacity), MaxCost: int64(s.capacity), BufferItems: 64, IgnoreInternalCost: true,
	})
	if err != nil {
		return nil, err
	}
	return &cache[K, V]{
		get: func(ctx context.Context, k K) (V, error) {
			if v, ok := c.Get(k); ok {
				return v, nil
			}
			v, err := s.db.load(ctx, k)
			if err == nil {
				c.SetWithTTL(k, v, 1, ttl)
			}
			return v, err
		},
		invalidate: func(_ context.Context, k K) error { c.Del(k); return nil },
		wait:       c.Wait,
		release:    c.Close,
	}, nil
}

func openOtter[K key, V any](s setup[K, V], load otter.LoaderFunc[K, V]) (*cache[K, V], error) {
	c, err := otter.New(&otter.Options[K, V]{MaximumSize: s.capacity, ExpiryCalculator: otter.ExpiryWriting[K, V](ttl)})
	if err != nil {
		return nil, err
	}
	var loader otter.Loader[K, V] = load
	var bulkLoader otter.BulkLoader[K, V] = otter.BulkLoaderFunc[K, V](s.db.loadMany)
	return &cache[K, V]{
		get:        func(ctx context.Context, k K) (V, error) { return c.Get(ctx, k, loader) },
		getMany:    func(ctx context.Context, keys []K) (map[K]V, error) { return c.BulkGet(ctx, keys, bulkLoader) },
		set:        func(_ context.Context, k K, v V) error { c.Set(k, v); return nil },
		invalidate: func(_ context.Context, k K) error { c.Invalidate(k); return nil },
		wait:       c.CleanUp,
		release:    func() { c.StopAllGoroutines() },
	}, nil
}
