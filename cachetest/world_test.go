package cachetest_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// patient is for a store that must not take a busy machine for an outage.
var patient = l2.Config{Timeout: 10 * time.Second}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

type user struct {
	Name  string
	Roles []string
}

// database has a user for each key that has been stored.
type database struct{ sync.Map }

func (db *database) load(_ context.Context, key string) (user, error) {
	if row, ok := db.Load(key); ok {
		return row.(user), nil
	}
	return user{}, tiered.ErrNotFound
}

type config = tiered.Config[string, user]

// newCache returns a cache in which nothing expires.
func newCache[K comparable, V any](t *testing.T, store *l2.Store, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	t.Helper()
	cfg.Name, cfg.L2, cfg.TTL, cfg.NotFoundTTL = cmp.Or(cfg.Name, "users"), store, time.Hour, time.Hour
	if !cfg.L1.Disabled {
		cfg.L1 = l1.Config{TTL: time.Hour}
	}
	c, err := tiered.New(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func read[K comparable, V any](t *testing.T, c *tiered.Cache[K, V], keys ...K) {
	t.Helper()
	_, err := c.GetMany(t.Context(), keys)
	must(t, err)
}

// recorder keeps what a test would have been told.
type recorder struct {
	testing.TB
	failures, logs strings.Builder
}

func (r *recorder) Logf(format string, args ...any)   { fmt.Fprintf(&r.logs, format+"\n", args...) }
func (r *recorder) Errorf(format string, args ...any) { fmt.Fprintf(&r.failures, format+"\n", args...) }
func (r *recorder) Fatal(args ...any)                 { r.Fatalf("%s", fmt.Sprint(args...)) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func record(t *testing.T, run func(testing.TB)) (failures, logs string) {
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { run(r) })
	running.Wait()
	return r.failures.String(), r.logs.String()
}

func wantFailure(t *testing.T, want string, run func(testing.TB)) {
	t.Helper()
	if got, _ := record(t, run); !strings.Contains(got, want) {
		t.Errorf("the failure is %q, want one with %q", got, want)
	}
}
