package l2_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

// countTrips counts the round trips of client that touch an entry.
func countTrips(client *redis.Client) *atomic.Int32 {
	trips := new(atomic.Int32)
	client.AddHook(spy(func(cmds []redis.Cmder) {
		if slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return strings.Contains(cmd.String(), " tc:orders:") }) {
			trips.Add(1)
		}
	}))
	return trips
}

func TestCallsShareRoundTrips(t *testing.T) {
	const readers = 200
	w := newWorld(t)
	link := redistest.NewLink(t, w.Addr())
	client := link.Client()
	trips := countTrips(client)
	p := w.ready(client, l2.Config{}, cacheConfig{L1: l1.Config{Disabled: true}})
	var keys []int
	for key := range readers {
		keys = append(keys, key)
		must(t, p.Set(t.Context(), key, fmt.Sprint("row ", key)))
	}
	wantTrips := func(what string, most int32, calls func()) {
		t.Helper()
		trips.Store(0)
		if calls(); trips.Load() < 1 || trips.Load() > most {
			t.Errorf("%s took %d round trips, want 1 to %d", what, trips.Load(), most)
		}
	}

	wantTrips("a read", 1, func() { p.want(1, "row 1 from l2") })
	link.Delay(200 * time.Millisecond)
	wantTrips("concurrent reads", readers/10, func() {
		var wg sync.WaitGroup
		for _, key := range keys {
			wg.Go(func() { p.want(key, fmt.Sprint("row ", key, " from l2")) })
		}
		wg.Wait()
	})
	link.Heal()
	wantTrips("GetMany", 1, func() {
		rows, err := p.GetMany(t.Context(), keys)
		must(t, err)
		wantEqual(t, "the last row", rows[readers-1], "row 199")
	})
	wantTrips("Invalidate", 1, func() { must(t, p.Invalidate(t.Context(), keys...)) })
}

// A client on go-redis's default options waits 5s for a frozen server, whatever its context says.
func TestFrozenRedisCostsACallOneTimeout(t *testing.T) {
	const timeout = time.Second
	w := newWorld(t)
	p := w.ready(w.Client(), l2.Config{Timeout: timeout}, cacheConfig{})
	w.Freeze()
	var wg sync.WaitGroup
	for name, call := range map[string]func() error{
		"Get":        func() error { _, err := p.Get(t.Context(), 1); return err },
		"GetMany":    func() error { _, err := p.GetMany(t.Context(), []int{2, 3}); return err },
		"Invalidate": func() error { return p.Invalidate(t.Context(), 4) },
		"Set":        func() error { return p.Set(t.Context(), 5, "five") },
	} {
		wg.Go(func() {
			began := time.Now()
			if err := call(); err != nil || time.Since(began) >= 2*timeout {
				t.Errorf("%s = %v after %v, want nil after one Timeout", name, err, time.Since(began))
			}
		})
	}
	wg.Wait()
	w.Thaw()
	must(t, p.store.Flush(patient(t)))
}

func TestNoCallWaitsForAFrozenRedisPastItsContext(t *testing.T) {
	w := newWorld(t)
	p := w.ready(w.Client(), l2.Config{Timeout: time.Hour}, cacheConfig{})
	w.Freeze()
	defer w.Thaw()
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	if _, err := p.Get(soon(), 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Get = %v, want its context's error", err)
	}
	must(t, p.Invalidate(soon(), 2))
	w.start(w.Client(), l2.Config{Timeout: time.Hour}, cacheConfig{}) // Nor does New wait at all.
	wantEqual(t, "Failures", p.Stats().L2.Nodes[0].Failures, 0)
}

func TestOpenBreakerKeepsCallsFromRedisAndClosesByItself(t *testing.T) {
	w := newWorld(t)
	client := w.Client()
	trips := countTrips(client)
	p := w.ready(client, l2.Config{Breaker: hairTrigger}, cacheConfig{})
	state := func() breaker.State { return p.Stats().L2.Nodes[0].Breaker.State }
	w.Kill()
	key := 0
	redistest.Eventually(t, "the breaker to open", func() bool {
		key++
		p.want(key, "v0 from loader")
		return state() != breaker.Closed
	})
	trips.Store(0)
	p.want(0, "v0 from loader")
	must(t, p.Invalidate(t.Context(), 0))
	wantEqual(t, "the number of round trips", trips.Load(), 0)

	w.Restart()
	redistest.Eventually(t, "the breaker to close", func() bool { return state() == breaker.Closed })
}

func TestScriptsThatRedisForgetsAreSentAgain(t *testing.T) {
	w := newWorld(t)
	p, other := w.plain(), w.plain()
	p.want(1, "v0 from loader")
	w.Do("SCRIPT", "FLUSH")
	p.want(2, "v0 from loader")
	other.want(2, "v0 from l2")
	must(t, p.Invalidate(t.Context(), 1))
	s := p.Stats().L2
	if s.JournalDepth != 0 || s.Problem != "" {
		t.Errorf("%d invalidations are undelivered, and the problem is %q", s.JournalDepth, s.Problem)
	}
}

func TestReadsTooLargeForOneRoundTripComeToUseSeveral(t *testing.T) {
	w := newWorld(t)
	keys := make([]int, 200)
	for i := range keys {
		keys[i] = i
	}
	_, err := w.plain().GetMany(t.Context(), keys)
	must(t, err)

	client := w.Client()
	client.AddHook(spy(func(cmds []redis.Cmder) {
		if cmds[0].Name() == "mget" && len(cmds[0].Args()) > 100 { // As if the reply were too large ever to arrive.
			time.Sleep(time.Second)
		}
	}))
	cfg := cacheConfig{}
	cfg.L1.Disabled = true
	p := w.ready(client, l2.Config{Timeout: 300 * time.Millisecond}, cfg)
	w.version.Add(1)
	var rows map[int]string
	for range 2 {
		rows, err = p.GetMany(t.Context(), keys)
		must(t, err)
	}
	wantEqual(t, "the second read", rows[0], "v0")
}
