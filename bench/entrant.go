package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/tiered"
)

// The entrants' names.
const (
	tiercache        = "tiercache"
	tiercacheBinary  = "tiercache, binary codec"
	tiercacheCopying = "tiercache, copying"
	bareRistretto    = "ristretto"
	bareOtter        = "otter"
	sturdy           = "sturdyc"
	redisCache       = "go-redis/cache"
	goZero           = "go-zero"
	goRedis          = "go-redis"
	goRedisPipelined = "go-redis, AutoPipeline"
	goRedisTracking  = "go-redis, client-side cache"
	rueidisPlain     = "rueidis"
	rueidisTracking  = "rueidis, client-side cache"
	rueidisAside     = "rueidisaside"
	// These two show how much of a difference is the decoder's.
	goRedisOurDecoder = "go-redis, tiercache's decoder"
	rueidisOurDecoder = "rueidis, tiercache's decoder"
)

// ttl applies to every tier of every entrant, and outlasts any run.
const ttl = time.Hour

// setup is what a scenario asks of one instance of an entrant.
type setup[K key, V any] struct {
	db *database[K, V]
	// addr is Redis's, or empty for none.
	addr string
	// capacity is the rows that fit in the process. Zero switches that tier off.
	capacity int
	// redisTimeout, if set, bounds each call to Redis.
	redisTimeout time.Duration
	// publish has cache-aside follow each DEL with a PUBLISH.
	publish bool
	// shared sets tiercache's Shared, to compare it with peers that do not copy a value either.
	shared bool
	// codec, if set, replaces encoding/json for cache-aside.
	codec tiered.Codec[V]
	// tune adjusts tiercache's configuration.
	tune func(*tiered.Config[K, V])
}

func (s setup[K, V]) bytes() int { return s.capacity * s.db.shape.weight }

func (s setup[K, V]) withOurDecoder() setup[K, V] {
	s.codec = &codecs.Described[V]{Erased: codecs.Erase[V](nil)}
	return s
}

// cache is one instance of an entrant. Each call costs every entrant the same
// one indirect jump. An absent row is sql.ErrNoRows or tiered.ErrNotFound.
type cache[K key, V any] struct {
	get        func(context.Context, K) (V, error)
	getMany    func(context.Context, []K) (map[K]V, error) // Nil if there is no such call.
	set        func(context.Context, K, V) error           // Nil if there is no such call.
	invalidate func(context.Context, K) error
	tiered     *tiered.Cache[K, V] // Nil for the peers.
	wait       func()              // Nil unless writes are buffered.
	release    func()              // Nil if there is nothing to close.
}

func (c *cache[K, V]) settle() {
	if c.wait != nil {
		c.wait()
	}
}

func (c *cache[K, V]) close() {
	if c.release != nil {
		c.release()
	}
}

// inProcess reports whether the entrant can keep rows in the process.
func inProcess(name string) bool {
	return !slices.Contains([]string{goZero, goRedis, goRedisPipelined, rueidisPlain, goRedisOurDecoder, rueidisOurDecoder}, name)
}

// opener makes one instance of the named entrant.
type opener[K key, V any] func(ctx context.Context, name string, s setup[K, V]) (*cache[K, V], error)

// open is the opener of every entrant.
func open[K key, V any](ctx context.Context, name string, s setup[K, V]) (*cache[K, V], error) {
	switch name {
	case bareRistretto:
		return openRistretto(s)
	case sturdy:
		return openSturdyc(s), nil
	case redisCache:
		return openRedisCache(s), nil
	case rueidisAside:
		return openRueidisAside(s)
	case goZero:
		return openGoZero(s)
	default:
		return openOtterToo(ctx, name, s)
	}
}

// openOtterToo adds otter to openOnRedis.
func openOtterToo[K key, V any](ctx context.Context, name string, s setup[K, V]) (*cache[K, V], error) {
	switch name {
	case bareOtter:
		return openOtter(s, s.db.load)
	case floorGuarded:
		return openOtter(s, guarded(s.db.load))
	default:
		return openOnRedis(ctx, name, s)
	}
}

// openOnRedis opens only tiercache and cache-aside, and so spares the seconds
// that the other libraries take to compile for each further type.
func openOnRedis[K key, V any](ctx context.Context, name string, s setup[K, V]) (*cache[K, V], error) {
	switch name {
	case tiercache:
		return openTiercache(ctx, s, nil)
	case tiercacheCopying:
		s.shared = false
		return openTiercache(ctx, s, nil)
	case tiercacheBinary:
		return openTiercache(ctx, s, any(orderCodec{}).(tiered.Codec[V]))
	case goRedis:
		return openGoRedis(s), nil
	case goRedisTracking:
		return openGoRedisTracking(s), nil
	case goRedisPipelined:
		return openGoRedisPipelined(s)
	case rueidisPlain:
		return openRueidis(s, false)
	case rueidisTracking:
		return openRueidis(s, true)
	case floorLeases, floorLeasesPipelined, floorHandOff:
		return openFloor(ctx, name, s)
	case goRedisOurDecoder:
		return openGoRedis(s.withOurDecoder()), nil
	case rueidisOurDecoder:
		return openRueidis(s.withOurDecoder(), false)
	default:
		return nil, fmt.Errorf("no entrant is named %q", name)
	}
}
