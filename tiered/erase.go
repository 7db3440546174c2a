package tiered

import (
	"context"
	"reflect"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/value/codecs"
)

// erase returns c as the engine takes it, with keys and values as pointers.
func (c *Config[K, V]) erase() engine.Config {
	e := engine.Config{
		Name: c.Name, Key: reflect.TypeFor[K](), Values: local.ValuesOf[V](), Codec: codecs.Erase[V](c.Codec),
		IsNotFound: c.IsNotFound, LoadTimeout: c.LoadTimeout, MaxBatch: c.MaxBatch, LoadContext: c.LoadContext,
		TTL: c.TTL, StaleWhileRevalidate: c.StaleWhileRevalidate, NotFoundTTL: c.NotFoundTTL, Jitter: c.Jitter, MaxNotFound: c.MaxNotFound,
		Strict: c.Strict, ReplicaLag: c.ReplicaLag, AuditRate: c.AuditRate, Version: c.Version,
		L1: c.L1, L2: c.L2, Limiter: c.Limiter, Breaker: c.Breaker, Fallback: fallback.NewChain(c.Fallback),
		Logger: c.Logger, Tracer: c.Tracer.spans(),
	}
	if c.Load != nil {
		e.Load = func(ctx context.Context, key any) (any, error) {
			value, err := c.Load(ctx, *key.(*K))
			return &value, err
		}
	}
	if c.LoadMany != nil {
		e.LoadMany = c.loadMany
	}
	if c.Normalize != nil {
		e.Normalize = func(key any) any { return new(c.Normalize(*key.(*K))) }
	}
	if c.Partition != nil {
		e.Partition = func(key any) string { return c.Partition(*key.(*K)) }
	}
	if c.TTLFor != nil {
		e.TTLFor = func(key, value any) time.Duration { return c.TTLFor(*key.(*K), *value.(*V)) }
	}
	if c.Tags != nil {
		e.Tags = func(key, value any) []string { return c.Tags(*key.(*K), *value.(*V)) }
	}
	if c.Bloom != nil {
		e.NewFilter = func() (*bloom.Filter, error) { return bloom.NewFilter(*c.Bloom) }
	}
	return e
}

func (c *Config[K, V]) loadMany(ctx context.Context, wanted []any) ([]load.Row, error) {
	keys := make([]K, len(wanted))
	for i, key := range wanted {
		keys[i] = *key.(*K)
	}
	found, err := c.LoadMany(ctx, keys)
	rows := make([]load.Row, 0, len(found))
	pairs := make([]struct {
		key   K
		value V
	}, len(found))
	for key, value := range found {
		pair := &pairs[len(rows)]
		pair.key, pair.value = key, value
		rows = append(rows, load.Row{Key: &pair.key, Value: &pair.value})
	}
	return rows, err
}

func pointersInto[K any](keys []K) []any {
	pointers := make([]any, len(keys))
	for i := range keys {
		pointers[i] = &keys[i]
	}
	return pointers
}
