package l2_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

var (
	quiet = slog.New(slog.DiscardHandler)
	// hairTrigger spares a test the wait for go-redis's repeated dials.
	hairTrigger = breaker.Config{FailureRatio: 0.001, MinCalls: 1, OpenFor: 100 * time.Millisecond}
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports each failed dial.
	m.Run()
}

type cacheConfig = tiered.Config[int, string]

// world is a Redis, and a database whose rows all say "v" and its version.
type world struct {
	*redistest.Server
	t       *testing.T
	version atomic.Int32
}

func newWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	return &world{Server: redistest.Start(t), t: t}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantEqual[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

// patient returns a context for what must happen, however busy the machine is.
func patient(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// spy is a hook that sees each round trip.
type spy func([]redis.Cmder)

func (spy) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (spy) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (s spy) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s(cmds)
		return next(ctx, cmds)
	}
}

// newStore returns a store whose Timeout, unless given, a healthy Redis will not miss.
func (w *world) newStore(client redis.UniversalClient, cfg l2.Config) *l2.Store {
	w.t.Helper()
	cfg.Timeout, cfg.Logger = cmp.Or(cfg.Timeout, 10*time.Second), quiet
	store, err := l2.New(client, cfg)
	must(w.t, err)
	w.t.Cleanup(func() { _ = store.Close() }) // Tests that care call it themselves.
	return store
}

// process is a store with a cache named "orders".
type process struct {
	*tiered.Cache[int, string]
	store *l2.Store
	t     *testing.T
}

func (w *world) start(client redis.UniversalClient, storeCfg l2.Config, cfg cacheConfig) process {
	w.t.Helper()
	cfg.Name, cfg.TTL, cfg.L2, cfg.Logger = "orders", time.Hour, w.newStore(client, storeCfg), quiet
	if cfg.Load == nil {
		cfg.Load = func(context.Context, int) (string, error) { return fmt.Sprint("v", w.version.Load()), nil }
	}
	c, err := tiered.New(cfg)
	must(w.t, err)
	w.t.Cleanup(func() { must(w.t, c.Close()) })
	return process{c, cfg.L2, w.t}
}

func (w *world) ready(client redis.UniversalClient, storeCfg l2.Config, cfg cacheConfig) process {
	w.t.Helper()
	p := w.start(client, storeCfg, cfg)
	must(w.t, p.WaitReady(patient(w.t)))
	return p
}

// plain is ready with nothing special.
func (w *world) plain() process {
	w.t.Helper()
	return w.ready(w.Client(), l2.Config{}, cacheConfig{})
}

// read returns an answer in words, such as "v1 from l2".
func (p process) read(key int) string {
	res, err := p.Lookup(p.t.Context(), key)
	harness.AwaitStores(p)
	switch {
	case err != nil:
		return err.Error()
	case res.Stale:
		return "stale " + res.Value
	default:
		return fmt.Sprint(res.Value, " from ", res.Source)
	}
}

func (p process) want(key int, want string) {
	p.t.Helper()
	wantEqual(p.t, fmt.Sprint("key ", key), p.read(key), want)
}

func (p process) await(key int, want string) {
	p.t.Helper()
	redistest.Eventually(p.t, fmt.Sprint("key ", key, " to be ", want), func() bool { return p.read(key) == want })
}
