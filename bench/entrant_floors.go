package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"
)

// These entrants add one of tiercache's safeguards to a peer, with none of its Go code but the
// codec. They show what the safeguard costs by itself.
const (
	floorGuarded         = "floor: otter, guarded loader"
	floorLeases          = "floor: go-redis, leases"
	floorLeasesPipelined = "floor: AutoPipeline, leases"
	floorHandOff         = "floor: go-redis, hand-off"
)

// guarded runs each load in a goroutine that its caller can leave, under a timeout, a rate and a breaker.
func guarded[K key, V any](load otter.LoaderFunc[K, V]) otter.LoaderFunc[K, V] {
	limit, breaker := rate.NewLimiter(1e9, 1e6), gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{})
	type result struct {
		value V
		err   error
	}
	run := func(ctx context.Context, k K) (r result) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		if !limit.Allow() {
			return result{err: errors.New("over the rate")}
		}
		done, err := breaker.Allow()
		if err != nil {
			return result{err: err}
		}
		r.value, r.err = load(ctx, k)
		done(r.err)
		return r
	}
	return func(ctx context.Context, k K) (v V, err error) {
		loaded := make(chan result, 1)
		go func() { loaded <- run(ctx, k) }()
		select {
		case r := <-loaded:
			return r.value, r.err
		case <-ctx.Done():
			return v, ctx.Err()
		}
	}
}

// withLeases has each write take a lease and then store over it, with tiercache's scripts.
// It waits for both, and announces nothing.
func withLeases(ctx context.Context, do commands, c redis.Cmdable) (commands, error) {
	_, here, _, _ := runtime.Caller(0)
	loadScript := func(name string) (sha string, err error) {
		source, err := os.ReadFile(filepath.Join(here, "../../l2/lua", name))
		if err != nil {
			return "", err
		}
		return c.ScriptLoad(ctx, string(source)).Result()
	}
	acquire, acquireErr := loadScript("acquire.lua")
	store, storeErr := loadScript("store.lua")
	do.setMany = func(ctx context.Context, keys []string, values [][]byte) error {
		args := append(make([]any, 0, 3+3*len(keys)), "8 random", patience.Milliseconds(), time.Now().Add(patience).UnixMicro())
		for range keys {
			args = append(args, "!")
		}
		granted, err := c.EvalSha(ctx, acquire, keys, args...).StringSlice()
		if err != nil {
			return err
		}
		args = args[:0]
		for _, value := range values {
			args = append(args, granted[0], value, ttl.Milliseconds())
		}
		kept, err := c.EvalSha(ctx, store, keys, args...).StringSlice()
		if err == nil && kept[0] == "" {
			err = errors.New("the lease was lost")
		}
		return err
	}
	do.set = func(ctx context.Context, key string, value []byte) error {
		return do.setMany(ctx, []string{key}, [][]byte{value})
	}
	return do, errors.Join(acquireErr, storeErr)
}

// withHandOff has one goroutine make every GET, so that a caller could leave, and sends
// each with the command by which tiercache tells which server answered.
func withHandOff(do commands, c *redis.Client) commands {
	type request struct {
		key   string
		reply chan *redis.StringCmd
	}
	requests := make(chan request)
	go func() {
		for r := range requests {
			ctx, pipe := context.Background(), c.Pipeline()
			get := pipe.Get(ctx, r.key)
			pipe.PubSubNumSub(ctx, "a private channel")
			_, _ = pipe.Exec(ctx) // The reply has the error.
			r.reply <- get
		}
	}()
	do.get = func(ctx context.Context, key string) ([]byte, error) {
		reply := make(chan *redis.StringCmd, 1)
		requests <- request{key, reply}
		select {
		case get := <-reply:
			return get.Bytes()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	closeClient := do.close
	do.close = func() {
		close(requests)
		closeClient()
	}
	return do
}

func openFloor[K key, V any](ctx context.Context, name string, s setup[K, V]) (*cache[K, V], error) {
	client := dialGoRedis(s.addr, 0)
	if name == floorHandOff {
		return cacheAside(s.withOurDecoder(), withHandOff(goRedisCommands(client, client), client)), nil
	}
	var c redis.Cmdable = client
	if name == floorLeasesPipelined {
		pipelined, err := client.AutoPipeline()
		if err != nil {
			return nil, errors.Join(err, client.Close())
		}
		c = pipelined
	}
	do, err := withLeases(ctx, goRedisCommands(c, client), c)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return cacheAside(s.withOurDecoder(), do), nil
}
