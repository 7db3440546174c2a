package l2_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

// tape records the calls of scripts, which a network may deliver late or twice.
type tape struct {
	scripts map[any]string // File names by SHA-1.
	mu      sync.Mutex
	calls   []scriptCall
}

type scriptCall struct {
	script string
	args   []any
}

func record(t *testing.T, client *redis.Client) *tape {
	t.Helper()
	tp := &tape{scripts: map[any]string{}}
	files, err := filepath.Glob("lua/*.lua")
	must(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		tp.scripts[redis.NewScript(string(source)).Hash()] = filepath.Base(file)
	}
	client.AddHook(spy(func(cmds []redis.Cmder) {
		tp.mu.Lock()
		defer tp.mu.Unlock()
		for _, cmd := range cmds {
			if cmd.Name() == "evalsha" {
				tp.calls = append(tp.calls, scriptCall{tp.scripts[cmd.Args()[1]], cmd.Args()})
			}
		}
	}))
	return tp
}

// of returns the calls so far of the scripts whose names start with prefix.
func (tp *tape) of(prefix string) []scriptCall {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(tp.calls), func(c scriptCall) bool { return !strings.HasPrefix(c.script, prefix) })
}

// useEveryScript lives the life of a process whose rows are at version 0.
func useEveryScript(t *testing.T, w *world) *tape {
	t.Helper()
	client, ctx := w.Client(), patient(t)
	tp, cfg := record(t, client), filtered(func() {})
	cfg.LoadTimeout, cfg.Tags = time.Minute, tagPerRow.Tags
	cfg.Load = func(_ context.Context, key int) (string, error) {
		for len(tp.of("renew")) == 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		if key == 2 {
			return "", errors.New("the lease is given back")
		}
		if key == 4 {
			return "too large to store", nil
		}
		return "v0", nil
	}
	p := w.ready(client, l2.Config{LeaseTTL: time.Second, MaxValueBytes: 8}, cfg)
	shared, err := p.store.Limiter("db", limiter.Config{})
	must(t, err)
	redistest.Eventually(t, "a report", func() bool { return shared.Stats().Fleet.Members == 1 })
	link := seam.Reveal(p.store).OpenOutboxLink(func() seam.OutboxStats { return seam.OutboxStats{} })
	must(t, link.PostNote(ctx, 1, "1 0 0", time.Minute))
	wantEqual(t, "whether another cache is unused", link.Unused(ctx, "other"), true)
	must(t, link.Doubt(ctx, []string{"orders"}, 1))
	p.want(4, "too large to store from loader")
	p.want(1, "v0 from loader")
	wantEqual(t, "the failed load", strings.Contains(p.read(2), "given back"), true)
	p.storm(1000) // These are too many to list, so a new process looks up the tags of key 1.
	late := w.ready(client, l2.Config{}, tagPerRow)
	late.want(1, "v0 from l2")
	redistest.Eventually(t, "a cache to fall idle", func() bool { return len(tp.of("glance")) > 0 })
	must(t, errors.Join(late.Close(), late.store.Close()))
	must(t, errors.Join(p.Set(ctx, 3, "v0"), p.InvalidateTags(ctx, "tag"), p.Clear(ctx), p.Close(), p.store.Close()))
	for _, script := range tp.scripts {
		if len(tp.of(script)) == 0 {
			t.Fatalf("%s was never called", script)
		}
	}
	return tp
}

func TestEveryScriptIsSafeToRunLateOrTwice(t *testing.T) {
	const filter, control = "tc:{orders}:filter", "tc:{orders}:control"
	w, ctx := newWorld(t), t.Context()
	rdb, tp := w.Client(), useEveryScript(t, w)
	get := func(key string) string { return rdb.Get(ctx, key).Val() }

	// Since then, the rows have changed and one was added. Key 1 was loaded again.
	w.version.Add(1)
	p := w.ready(w.Client(), l2.Config{}, filtered(func() {}))
	must(t, p.Invalidate(ctx, 1, 2, 3, 100))
	p.want(1, "v1 from loader")
	must(t, errors.Join(p.Close(), p.store.Close()))
	entry, bitmap := get("tc:orders:1"), get(filter)

	for _, call := range slices.Concat(tp.of(""), tp.of("")) {
		floor, existed := rdb.HGet(ctx, control, "floor").Val(), rdb.Exists(ctx, "tc:orders:2", "tc:orders:3").Val()
		if err := rdb.Do(ctx, call.args...).Err(); !redis.IsTryAgainError(err) {
			must(t, err)
		}
		for harm, done := range map[string]bool{
			"changed a newer entry": get("tc:orders:1") != entry,
			"revived an old value":  strings.HasSuffix(get("tc:orders:3"), "v0"),
			"created an entry":      call.script != "acquire.lua" && rdb.Exists(ctx, "tc:orders:2", "tc:orders:3").Val() > existed,
			"lowered the floor":     rdb.HGet(ctx, control, "floor").Val() < floor,
			"changed the filter":    get(filter) != bitmap && get(filter) != "",
		} {
			if done {
				t.Fatalf("%s %s", call.script, harm)
			}
		}
		for _, key := range rdb.Keys(ctx, "*").Val() {
			if rdb.PTTL(ctx, key).Val() == -1 {
				t.Fatalf("%s left %s without an expiry", call.script, key)
			}
		}
		w.Do("DEL", filter+":next") // The lease of a build that nobody continues runs out.
	}
}

func TestAcquireThatRunsAfterItsCallerHasLeftTakesNoLease(t *testing.T) {
	const timeout = 500 * time.Millisecond
	w := newWorld(t)
	client := w.Client()
	tp := record(t, client)
	p, key := w.ready(client, l2.Config{Timeout: timeout}, cacheConfig{}), 0
	redistest.Eventually(t, "a stored value", func() bool {
		key++
		p.read(key)
		return len(tp.of("store")) > 0
	})
	must(t, errors.Join(p.Close(), p.store.Close()))
	w.Do("FLUSHALL")
	time.Sleep(3 * timeout)
	for _, call := range tp.of("acquire") {
		if err := client.Do(t.Context(), call.args...).Err(); !redis.IsTryAgainError(err) {
			t.Errorf("the late call's error is %v, want TRYAGAIN", err)
		}
	}
	wantEqual(t, "the number of keys", w.Do("DBSIZE"), any(int64(0)))
}
