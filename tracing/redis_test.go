package tracing_test

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/extra/redisotel/v9"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tracing"
)

// join returns a cache that is ready, with a store of its own.
func (r *rig) join(client *redis.Client, cfg config) *cache {
	r.t.Helper()
	var err error
	cfg.L2, err = l2.New(client, l2.Config{Timeout: time.Minute, LeaseTTL: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = cfg.L2.Close() })
	cfg.LoadTimeout = time.Minute
	c := r.open(cfg)
	if err := c.WaitReady(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	return c
}

// wantWaitsFor checks which of a read's times are above zero, and that they fit in its span.
func wantWaitsFor(t *testing.T, s span, want ...string) {
	t.Helper()
	var got []string
	total := 0.0
	for _, step := range []string{"redis", "lease", "loader"} {
		if seconds := valueOf(s, "tiercache."+step+".duration").AsFloat64(); seconds > 0 {
			got, total = append(got, step), total+seconds
		}
	}
	if took := s.EndTime().Sub(s.StartTime()).Seconds(); !slices.Equal(got, want) || total > took {
		t.Errorf("the read took %vs, and waited %vs for %v; want waits for %v", took, total, got, want)
	}
}

func TestSpanShowsTheTimeInRedisAndBehindALease(t *testing.T) {
	srv, holder, waiter := redistest.Start(t), newRig(t), newRig(t)
	loading := make(chan struct{})
	var b *cache
	a := holder.join(srv.Client(), config{Load: func(context.Context, string) (string, error) {
		close(loading)
		for b.Stats().Loads.LeaseWaits == 0 && t.Context().Err() == nil {
			time.Sleep(time.Millisecond)
		}
		return "row", nil
	}})
	b = waiter.join(srv.Client(), config{})

	loaded := make(chan struct{})
	go func() {
		defer close(loaded)
		getting(a, "k")(holder.request())
	}()
	<-loading
	behindLease := waiter.readOf(getting(b, "k"))
	wantAttributes(t, behindLease, "source=l2")
	wantWaitsFor(t, behindLease, "redis", "lease")
	wantLinks(t, behindLease)
	<-loaded
	wantWaitsFor(t, holder.only(readSpan), "redis", "loader")

	fromRedis := waiter.readOf(getting(waiter.join(srv.Client(), config{}), "k"))
	wantAttributes(t, fromRedis, "source=l2")
	wantWaitsFor(t, fromRedis, "redis")

	strict := waiter.readOf(func(ctx context.Context) { _, _ = b.GetStrict(ctx, "k") })
	wantAttributes(t, strict, "source=l1")
	wantWaitsFor(t, strict, "redis")
}

func TestExceptStoreKeepsTheStoresRoundTripsOutOfRedisotel(t *testing.T) {
	srv, plain, quiet := redistest.Start(t), newRig(t), newRig(t)
	noisy := srv.Client()
	if err := redisotel.InstrumentTracing(noisy, redisotel.WithTracerProvider(plain.provider)); err != nil {
		t.Fatal(err)
	}
	rdb, provider := srv.Client(), quiet.provider
	err := redisotel.InstrumentTracing(rdb, redisotel.WithTracerProvider(tracing.ExceptStore(provider)))
	if err != nil {
		t.Fatal(err)
	}
	c := quiet.join(rdb, config{})
	getting(c, "a")(quiet.request())
	if err := c.Invalidate(quiet.request(), "a"); err != nil {
		t.Fatal(err)
	}

	// The other store shows what there is to keep out, and that enough time has passed.
	plain.join(noisy, config{})
	plain.recorder.Reset()
	redistest.Eventually(t, "an idle store's spans", func() bool { return len(plain.recorder.Ended()) >= 3 })
	for _, s := range quiet.recorder.Ended() {
		// go-redis dials under a context of its own.
		if strings.Contains(s.InstrumentationScope().Name, "redisotel") && s.Name() != "redis.dial" {
			t.Errorf("the store made the span %q", s.Name())
		}
	}

	rdb.Incr(quiet.request(), "visits")
	if !quiet.only("incr").Parent().IsValid() {
		t.Error("the program's own command is not in its trace")
	}
}
