package l2_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// lastingLeases makes a lease outlast the test unless it is given back.
var lastingLeases = l2.Config{Timeout: time.Second, LeaseTTL: 10 * time.Minute, Breaker: neverOpens}

func (w *world) awaitNoLease(key string) {
	w.t.Helper()
	redistest.Eventually(w.t, "the lease to be given back", func() bool { return w.Do("EXISTS", key) == int64(0) })
}

func TestLeaseWhoseGrantIsNeverHeardOfIsGivenBack(t *testing.T) {
	w := newWorld(t)
	link := redistest.NewLink(t, w.Addr())
	client := link.Client()
	var hold sync.Once
	client.AddHook(spy(func(cmds []redis.Cmder) {
		if cmds[0].Name() == "evalsha" && mentions(cmds, "tc:orders:1") {
			hold.Do(func() {
				_, release := link.HoldNextReply("tc:orders:1")
				t.Cleanup(release)
			})
		}
	}))
	p := w.ready(client, lastingLeases, cacheConfig{})
	p.want(0, "v0 from loader") // Redis learns the scripts.
	var reading sync.WaitGroup
	reading.Go(func() { p.want(1, "v0 from loader") })
	redistest.Eventually(t, "the lease to be granted", func() bool { return w.Do("EXISTS", "tc:orders:1") == int64(1) })
	reading.Wait()
	w.awaitNoLease("tc:orders:1")
}

// sendTwice is a hook that repeats a round trip, as go-redis does if the connection breaks.
type sendTwice struct {
	spy
	when func([]redis.Cmder) bool
}

func (h sendTwice) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if h.when(cmds) {
			_ = next(ctx, cmds) // This is the reply that is lost.
		}
		return next(ctx, cmds)
	}
}

func TestReadDoesNotWaitForTheLeaseOfItsOwnRepeatedRequest(t *testing.T) {
	w := newWorld(t)
	client := w.Client()
	var repeated atomic.Bool
	client.AddHook(sendTwice{when: func(cmds []redis.Cmder) bool {
		return cmds[0].Name() == "evalsha" && mentions(cmds, "tc:orders:1") && !repeated.Swap(true)
	}})
	p := w.ready(client, lastingLeases, cacheConfig{})
	p.want(0, "v0 from loader") // Redis learns the scripts.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := p.Get(ctx, 1); err != nil {
		t.Errorf("Get = %v", err)
	}
}

func TestLeaseWhoseLastStepFailsIsGivenBack(t *testing.T) {
	for name, loadErr := range map[string]error{"a store": nil, "a release": errors.New("the query failed")} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var failures atomic.Int32
			client := w.Client()
			client.AddHook(dropTrips(func(cmds []redis.Cmder) bool { return mentions(cmds, "tc:orders:1") && failures.Add(-1) >= 0 }))
			p := w.ready(client, lastingLeases, cacheConfig{Load: func(context.Context, int) (string, error) {
				failures.Store(2) // The first attempt in the background fails too.
				return "v0", loadErr
			}})
			if _, err := p.Get(t.Context(), 1); !errors.Is(err, loadErr) {
				t.Fatalf("Get = %v, want %v", err, loadErr)
			}
			w.awaitNoLease("tc:orders:1")
		})
	}
}
