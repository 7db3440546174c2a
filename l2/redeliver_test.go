package l2_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// neverOpens is a breaker that leaves every failure to the code under test.
var neverOpens = breaker.Config{MinCalls: 1 << 30, StallAfter: -1}

// dropTrips is a hook that fails the round trips which it chooses, unsent.
type dropTrips func([]redis.Cmder) bool

func (dropTrips) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (dropTrips) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (drop dropTrips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if drop(cmds) {
			return errors.New("the test dropped this round trip")
		}
		return next(ctx, cmds)
	}
}

func mentions(cmds []redis.Cmder, text string) bool {
	return slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return strings.Contains(cmd.String(), text) })
}

func TestJournalsOfManyCachesShareRoundTrips(t *testing.T) {
	const caches = 200
	for name, finish := range map[string]func(*l2.Store, context.Context) error{
		"Flush": (*l2.Store).Flush,
		"Close": func(s *l2.Store, _ context.Context) error { return s.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var trips atomic.Int32
			var failing atomic.Bool
			client := w.Client()
			client.AddHook(dropTrips(func(cmds []redis.Cmder) bool {
				if !mentions(cmds, "del tc:cache") {
					return false
				}
				drop := failing.Load()
				if !drop {
					trips.Add(1)
				}
				return drop
			}))
			store := w.ready(client, l2.Config{Breaker: neverOpens}, cacheConfig{}).store
			failing.Store(true)
			for i := range caches {
				w.Do("SET", fmt.Sprint("tc:cache", i, ":1"), "old")
				must(t, store.Invalidate(t.Context(), fmt.Sprint("cache", i), "1"))
			}
			failing.Store(false)
			must(t, finish(store, patient(t)))
			wantEqual(t, "the number of entries left", len(w.Client().Keys(t.Context(), "tc:cache*").Val()), 0)
			if trips.Load() > 10 {
				t.Errorf("delivery took %d round trips, want at most 10", trips.Load())
			}
		})
	}
}

func TestOneStallDoesNotTurnALargeInvalidationIntoAClear(t *testing.T) {
	w := newWorld(t)
	link := redistest.NewLink(t, w.Addr())
	p := w.ready(link.Client(), l2.Config{MaxJournal: 100, Timeout: time.Second}, cacheConfig{})
	p.want(-1, "v0 from loader")
	p.want(2999, "v0 from loader")
	keys := make([]int, 3000)
	for i := range keys {
		keys[i] = i
	}
	_, release := link.HoldNext("tc:orders:600\r")
	defer release()
	must(t, p.Invalidate(t.Context(), keys...))
	must(t, p.store.Flush(patient(t)))
	wantEqual(t, "JournalOverflows", p.Stats().L2.JournalOverflows, 0)
	reader := w.plain()
	reader.want(-1, "v0 from l2")
	reader.want(2999, "v0 from loader")

	p.store.SetBypass(true)
	must(t, p.Invalidate(t.Context(), keys...))
	wantEqual(t, "whether it overflows with Redis out of use", p.Stats().L2.JournalOverflows > 0, true)
}

func TestLongRoundThatFailsIsFollowedByAsLongAPause(t *testing.T) {
	const round = 400 * time.Millisecond
	w := newWorld(t)
	client, attempts := w.Client(), make(chan time.Time, 3)
	client.AddHook(dropTrips(func(cmds []redis.Cmder) bool {
		if !mentions(cmds, "del tc:orders:1") || len(attempts) == cap(attempts) {
			return false
		}
		attempts <- time.Now()
		time.Sleep(round)
		return true
	}))
	p := w.ready(client, l2.Config{Breaker: neverOpens}, cacheConfig{})
	must(t, p.Invalidate(t.Context(), 1))
	redistest.Eventually(t, "the delivery", func() bool { // Each Flush asks for a round at once.
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		return p.store.Flush(ctx) == nil
	})
	wantEqual(t, "the number of failed attempts", len(attempts), cap(attempts))
	<-attempts // This one is the writer's own.
	first, second := <-attempts, <-attempts
	if apart := second.Sub(first); apart < 2*round {
		t.Errorf("two rounds began %v apart, want at least %v", apart, 2*round)
	}
}
