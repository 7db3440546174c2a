package main

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strings"
	"sync"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	zeroredis "github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
)

// openSturdyc takes its shards and eviction share from sturdyc's README. It has
// no Close, so its sweeper is left off to let the memory go.
func openSturdyc[K key, V any](s setup[K, V]) *cache[K, V] {
	options := []sturdyc.Option{sturdyc.WithMissingRecordStorage(), sturdyc.WithNoContinuousEvictions(), sturdyc.WithLog(silent)}
	var client *redis.Client
	out := &cache[K, V]{}
	if s.addr != "" {
		client = dialGoRedis(s.addr, s.redisTimeout)
		options = append(options, sturdyc.WithDistributedStorage(sturdyStorage{client}))
		out.release = func() { _ = client.Close() }
	}
	c, text := sturdyc.New[V](s.capacity, 10, ttl, 10, options...), s.db.keyText()
	out.get = func(ctx context.Context, k K) (V, error) {
		v, err := c.GetOrFetch(ctx, text(k), func(ctx context.Context) (V, error) {
			v, err := s.db.load(ctx, k)
			if errors.Is(err, sql.ErrNoRows) {
				err = sturdyc.ErrNotFound
			}
			return v, err
		})
		if err != nil && errors.Is(err, sturdyc.ErrMissingRecord) {
			err = sql.ErrNoRows
		}
		return v, err
	}
	// Deleting from the distributed storage is left to sturdyc's user.
	out.invalidate = func(ctx context.Context, k K) error {
		defer c.Delete(text(k))
		if client == nil {
			return nil
		}
		return client.Del(ctx, text(k)).Err()
	}
	return out
}

// sturdyStorage is a sturdyc.DistributedStorage, which has no way to report an error.
type sturdyStorage struct{ client *redis.Client }

func (s sturdyStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	b, err := s.client.Get(ctx, key).Bytes()
	return b, err == nil
}

func (s sturdyStorage) Set(ctx context.Context, key string, value []byte) {
	s.client.Set(ctx, key, value, ttl)
}

func (s sturdyStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte, len(keys))
	for i, reply := range s.client.MGet(ctx, keys...).Val() {
		if text, ok := reply.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdyStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.client.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, ttl)
	}
	_, _ = pipe.Exec(ctx)
}

// openRedisCache reads through Once, with the library's own TinyLFU and MessagePack.
func openRedisCache[K key, V any](s setup[K, V]) *cache[K, V] {
	var options rediscache.Options
	out := &cache[K, V]{}
	if s.addr != "" {
		client := dialGoRedis(s.addr, s.redisTimeout)
		options.Redis, out.release = client, func() { _ = client.Close() }
	}
	if s.capacity > 0 {
		options.LocalCache = rediscache.NewTinyLFU(s.capacity, ttl)
	}
	c, text := rediscache.New(&options), s.db.keyText()
	out.get = func(ctx context.Context, k K) (v V, err error) {
		err = c.Once(&rediscache.Item{
			Ctx: ctx, Key: text(k), Value: &v, TTL: ttl,
			Do: func(*rediscache.Item) (any, error) { return s.db.load(ctx, k) },
		})
		return v, err
	}
	out.invalidate = func(ctx context.Context, k K) error { return c.Delete(ctx, text(k)) }
	return out
}

// openRueidisAside is the one peer that takes a lock in Redis for a miss, as tiercache takes a lease.
// Its one deadline covers the loader too, so it gets no timeout for Redis.
func openRueidisAside[K key, V any](s setup[K, V]) (*cache[K, V], error) {
	c, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: s.rueidisOptions(true)})
	if err != nil {
		return nil, err
	}
	text := s.db.keyText()
	return &cache[K, V]{
		get: func(ctx context.Context, k K) (v V, err error) {
			stored, err := c.Get(ctx, ttl, text(k), func(ctx context.Context, _ string) (string, error) {
				v, err := s.db.load(ctx, k)
				if err != nil {
					return "", err
				}
				b, err := encode(&v)
				return rueidis.BinaryString(b), err
			})
			if err != nil {
				return v, err
			}
			return decode[V]([]byte(stored))
		},
		invalidate: func(ctx context.Context, k K) error { return c.Del(ctx, text(k)) },
		release:    c.Close,
	}, nil
}

// openGoZero builds the cache as go-zero's sqlc does. It cannot be closed.
func openGoZero[K key, V any](s setup[K, V]) (*cache[K, V], error) {
	addr, err := respell(s.addr)
	if err != nil {
		return nil, err
	}
	client, err := zeroredis.NewRedis(zeroredis.RedisConf{
		Host: addr, Type: zeroredis.NodeType, NonBlock: true, Protocol: 3, MaintNotifications: "disabled",
		DisableIdentity: true, // As go-zero advises: Redis 7.0 refuses CLIENT SETINFO, and that opens its breaker.
	})
	if err != nil {
		return nil, err
	}
	c := zerocache.NewNode(client, syncx.NewSingleFlight(), zerocache.NewStat(s.db.space), sql.ErrNoRows, zerocache.WithExpiry(ttl))
	text := s.db.keyText()
	return &cache[K, V]{
		get: func(ctx context.Context, k K) (v V, err error) {
			err = c.TakeCtx(ctx, &v, text(k), func(any) (err error) {
				v, err = s.db.load(ctx, k)
				return err
			})
			return v, err
		},
		invalidate: func(ctx context.Context, k K) error { return c.DelCtx(ctx, text(k)) },
	}, nil
}

var spellings = struct {
	sync.Mutex
	used map[string]int
}{used: map[string]int{}}

// respell returns addr with one more zero before its port each time. go-zero
// keeps one pool and one breaker for each spelling of an address, and instances
// that stand for separate processes must not share them.
func respell(addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	spellings.Lock()
	defer spellings.Unlock()
	spellings.used[addr]++
	return net.JoinHostPort(host, strings.Repeat("0", spellings.used[addr])+port), err
}
