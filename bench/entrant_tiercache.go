package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

var silent = slog.New(slog.DiscardHandler)

// openTiercache lifts the ceiling on loads, which no peer has, and is as patient
// with Redis as go-redis is by default. A drill puts the defaults back.
func openTiercache[K key, V any](ctx context.Context, s setup[K, V], codec tiered.Codec[V]) (_ *cache[K, V], err error) {
	var opened closers
	defer func() {
		if err != nil {
			opened.close()
		}
	}()
	cfg := tiered.Config[K, V]{
		Name: s.db.space, TTL: ttl, Load: s.db.load, Codec: codec, Shared: s.shared, Logger: silent,
		L1: l1.Config{MaxBytes: int64(s.bytes()), TTL: ttl, Disabled: s.capacity == 0},
	}
	if cfg.Limiter, err = limiter.New(limiter.Config{Rate: 1e9, Burst: 1e6, MaxInFlight: 1e4}); err != nil {
		return nil, err
	}
	if s.addr != "" {
		client := redis.NewClient(&redis.Options{Addr: s.addr})
		opened.add(func() { _ = client.Close() })
		// A prefix has one feed, so with its own an entrant does not hear another's writes.
		store, err := l2.New(client, l2.Config{Prefix: s.db.space, Timeout: cmp.Or(s.redisTimeout, 5*time.Second), Logger: silent})
		if err != nil {
			return nil, err
		}
		opened.add(func() { _ = store.Close() }) // After a fault it has writes left to report.
		cfg.L2 = store
	}
	if s.tune != nil {
		s.tune(&cfg)
	}
	c, err := tiered.New(cfg)
	if err != nil {
		return nil, err
	}
	opened.add(func() { _ = c.Close() })
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the cache never became ready"))
	defer cancel()
	if err := c.WaitReady(ctx); err != nil {
		return nil, err
	}
	return &cache[K, V]{
		get:        func(ctx context.Context, k K) (V, error) { return c.Get(ctx, k) },
		getMany:    c.GetMany,
		set:        c.Set,
		invalidate: func(ctx context.Context, k K) error { return c.Invalidate(ctx, k) },
		wait: func() {
			for c.Stats().Loads.Storing > 0 {
				time.Sleep(100 * time.Microsecond)
			}
		},
		tiered:  c,
		release: opened.close,
	}, nil
}
