package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
)

// commands are what cache-aside needs from a Redis client.
type commands struct {
	get     func(ctx context.Context, key string) ([]byte, error)
	mget    func(ctx context.Context, keys []string) ([][]byte, error)
	set     func(ctx context.Context, key string, value []byte) error
	setMany func(ctx context.Context, keys []string, values [][]byte) error // In one pipeline.
	del     func(ctx context.Context, key string) error
	publish func(ctx context.Context, channel, key string) error
	close   func()
}

// cacheAside is the pattern as it is written by hand: GET, and on a miss or any
// error, load and SET. It takes no lease, shares no load and keeps no absence.
func cacheAside[K key, V any](s setup[K, V], do commands) *cache[K, V] {
	text := s.db.keyText()
	encode, decode := encode[V], decode[V]
	if s.codec != nil {
		encode, decode = func(v *V) ([]byte, error) { return s.codec.Marshal(*v) }, s.codec.Unmarshal
	}
	set := func(ctx context.Context, k K, v V) error {
		b, err := encode(&v)
		if err != nil {
			return err
		}
		return do.set(ctx, text(k), b)
	}
	load := func(ctx context.Context, k K, store bool) (V, error) {
		v, err := s.db.load(ctx, k)
		if err == nil && store {
			_ = set(ctx, k, v) // The caller has its row either way.
		}
		return v, err
	}
	loadMany := func(ctx context.Context, keys []K, rows map[K]V) error {
		loaded, err := s.db.loadMany(ctx, keys)
		if err != nil {
			return err
		}
		names, values := make([]string, 0, len(loaded)), make([][]byte, 0, len(loaded))
		for k, v := range loaded {
			b, err := encode(&v)
			if err != nil {
				return err
			}
			rows[k], names, values = v, append(names, text(k)), append(values, b)
		}
		return do.setMany(ctx, names, values)
	}
	return &cache[K, V]{
		get: func(ctx context.Context, k K) (V, error) {
			b, err := do.get(ctx, text(k))
			if err != nil {
				return load(ctx, k, errors.Is(err, redis.Nil) || rueidis.IsRedisNil(err))
			}
			return decode(b)
		},
		getMany: func(ctx context.Context, keys []K) (map[K]V, error) {
			names := make([]string, len(keys))
			for i, k := range keys {
				names[i] = text(k)
			}
			replies, err := do.mget(ctx, names)
			rows := make(map[K]V, len(keys))
			var missing []K
			for i := 0; i < len(keys) && err == nil; i++ {
				if replies[i] == nil {
					missing = append(missing, keys[i])
				} else {
					rows[keys[i]], err = decode(replies[i])
				}
			}
			if err == nil && missing != nil {
				err = loadMany(ctx, missing, rows)
			}
			return rows, err
		},
		set: set,
		invalidate: func(ctx context.Context, k K) error {
			if err := do.del(ctx, text(k)); err != nil || !s.publish {
				return err
			}
			return do.publish(ctx, s.db.space, text(k))
		},
		release: do.close,
	}
}

// encode and decode use JSON, and leave bytes as they are.
func encode[V any](v *V) ([]byte, error) {
	if b, ok := any(v).(*[]byte); ok {
		return *b, nil
	}
	return json.Marshal(v)
}

func decode[V any](b []byte) (v V, err error) {
	if p, ok := any(&v).(*[]byte); ok {
		*p = b
		return v, nil
	}
	err = json.Unmarshal(b, &v)
	return v, err
}

func openGoRedis[K key, V any](s setup[K, V]) *cache[K, V] {
	c := dialGoRedis(s.addr, s.redisTimeout)
	return cacheAside(s, goRedisCommands(c, c))
}

func openGoRedisPipelined[K key, V any](s setup[K, V]) (*cache[K, V], error) {
	c := dialGoRedis(s.addr, s.redisTimeout)
	pipelined, err := c.AutoPipeline()
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return cacheAside(s, goRedisCommands(pipelined, c)), nil
}

// openGoRedisTracking has go-redis keep replies, which Redis itself invalidates.
func openGoRedisTracking[K key, V any](s setup[K, V]) *cache[K, V] {
	c := dialGoRedisWith(redis.Options{Addr: s.addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: s.capacity}}, s.redisTimeout)
	return cacheAside(s, goRedisCommands(c, c))
}

func goRedisCommands(c redis.Cmdable, client io.Closer) commands {
	return commands{
		get: func(ctx context.Context, key string) ([]byte, error) { return c.Get(ctx, key).Bytes() },
		mget: func(ctx context.Context, keys []string) ([][]byte, error) {
			replies, err := c.MGet(ctx, keys...).Result()
			values := make([][]byte, len(replies))
			for i, reply := range replies {
				if text, ok := reply.(string); ok {
					values[i] = []byte(text)
				}
			}
			return values, err
		},
		set: func(ctx context.Context, key string, value []byte) error { return c.Set(ctx, key, value, ttl).Err() },
		setMany: func(ctx context.Context, keys []string, values [][]byte) error {
			pipe := c.Pipeline()
			for i, key := range keys {
				pipe.Set(ctx, key, values[i], ttl)
			}
			_, err := pipe.Exec(ctx)
			return err
		},
		del:     func(ctx context.Context, key string) error { return c.Del(ctx, key).Err() },
		publish: func(ctx context.Context, channel, key string) error { return c.Publish(ctx, channel, key).Err() },
		close:   func() { _ = client.Close() },
	}
}

// dialGoRedis returns a client on the default options, but for the timeout, if any.
func dialGoRedis(addr string, timeout time.Duration) *redis.Client {
	return dialGoRedisWith(redis.Options{Addr: addr}, timeout)
}

func dialGoRedisWith(options redis.Options, timeout time.Duration) *redis.Client {
	options.ContextTimeoutEnabled = timeout > 0
	c := redis.NewClient(&options)
	if timeout > 0 {
		c.AddHook(commandTimeout(timeout))
	}
	return c
}

// commandTimeout is a go-redis hook that bounds each command, retries included.
type commandTimeout time.Duration

func (t commandTimeout) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(t))
		defer cancel()
		return next(ctx, cmd)
	}
}

func (commandTimeout) DialHook(next redis.DialHook) redis.DialHook { return next }

func (commandTimeout) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s setup[K, V]) rueidisOptions(tracking bool) rueidis.ClientOption {
	connections := min(runtime.GOMAXPROCS(0), 4) // Each has a cache of its own.
	return rueidis.ClientOption{InitAddress: []string{s.addr}, DisableCache: !tracking, CacheSizeEachConn: s.bytes() / connections}
}

func (s setup[K, V]) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.redisTimeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, s.redisTimeout)
}

// openRueidis keeps the client's automatic pipelining. With tracking it reads
// through DoCache, whose copies Redis itself invalidates.
func openRueidis[K key, V any](s setup[K, V], tracking bool) (*cache[K, V], error) {
	c, err := rueidis.NewClient(s.rueidisOptions(tracking))
	if err != nil {
		return nil, err
	}
	do := func(ctx context.Context, cmd rueidis.Completed) rueidis.RedisResult {
		ctx, cancel := s.bound(ctx)
		defer cancel()
		return c.Do(ctx, cmd)
	}
	return cacheAside(s, commands{
		get: func(ctx context.Context, key string) ([]byte, error) {
			if !tracking {
				return do(ctx, c.B().Get().Key(key).Build()).AsBytes()
			}
			ctx, cancel := s.bound(ctx)
			defer cancel()
			return c.DoCache(ctx, c.B().Get().Key(key).Cache(), ttl).AsBytes()
		},
		mget: func(ctx context.Context, keys []string) ([][]byte, error) {
			replies, err := do(ctx, c.B().Mget().Key(keys...).Build()).ToArray()
			values := make([][]byte, len(replies))
			for i := range replies {
				values[i], _ = replies[i].AsBytes() // Nil for a miss.
			}
			return values, err
		},
		set: func(ctx context.Context, key string, value []byte) error {
			return do(ctx, c.B().Set().Key(key).Value(rueidis.BinaryString(value)).Ex(ttl).Build()).Error()
		},
		setMany: func(ctx context.Context, keys []string, values [][]byte) error {
			sets := make(rueidis.Commands, len(keys))
			for i, key := range keys {
				sets[i] = c.B().Set().Key(key).Value(rueidis.BinaryString(values[i])).Ex(ttl).Build()
			}
			for _, reply := range c.DoMulti(ctx, sets...) {
				if err := reply.Error(); err != nil {
					return err
				}
			}
			return nil
		},
		del: func(ctx context.Context, key string) error { return do(ctx, c.B().Del().Key(key).Build()).Error() },
		publish: func(ctx context.Context, channel, key string) error {
			return do(ctx, c.B().Publish().Channel(channel).Message(key).Build()).Error()
		},
		close: c.Close,
	}), nil
}
