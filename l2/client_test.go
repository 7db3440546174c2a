package l2_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

// New refuses the client-side caches that it can see. It cannot see one that a cluster client's
// NewClient turns on, so the store must never read through it.
func TestAHiddenClientSideCacheAnswersNoRead(t *testing.T) {
	w := newWorld(t)
	replies := redis.NewLocalCache(redis.CacheConfig{DrainInterval: time.Hour})
	client := redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: w.Addr()}}}}, nil
		},
		NewClient: func(opt *redis.Options) *redis.Client {
			opt.ClientSideCache = replies
			return redis.NewClient(opt)
		},
	})
	t.Cleanup(func() { must(t, client.Close()) })
	w.Do("SET", "own", "reply")
	must(t, client.Get(t.Context(), "own").Err())
	wantEqual(t, "the number of replies that the user's own read left", replies.Len(), 1)

	cfg := cacheConfig{L1: l1.Config{Disabled: true}}
	reader, writer := w.ready(client, l2.Config{}, cfg), w.ready(client, l2.Config{}, cfg)
	for _, version := range []string{"v0", "v1", "v2"} {
		reader.want(1, version+" from loader")
		reader.want(1, version+" from l2")
		reader.want(1, version+" from l2")
		w.version.Add(1)
		must(t, writer.Invalidate(t.Context(), 1))
	}
	wantEqual(t, "the number of cached replies", replies.Len(), 1)
}
