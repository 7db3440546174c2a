package tiered_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/tiered"
)

// A caller is answered before Redis has acknowledged the result.

func TestCallerDoesNotWaitForTheStore(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a, b := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	held, release := a.link.HoldNext(script(t, srv, "store"))
	equal(t, "the first read", describe(a.Lookup(t.Context(), 1)), "row 1 from loader")
	receive(t, held)
	equal(t, "the second read", describe(a.Lookup(t.Context(), 1)), "row 1 from l1")
	equal(t, "calls that are storing", a.Stats().Loads.Storing, 1)

	other := startRead(t, b, 1)
	wantWaiting(t, other)
	release()
	wantResult(t, other, "row 1 from l2")
	equal(t, "loads", db.calls(), 1)
}

func TestRevokedLeaseTakesBackOnlyItsOwnCopy(t *testing.T) {
	for name, want := range map[string]string{"revoked": "new from loader", "set": "new from l1"} {
		t.Run(name, func(t *testing.T) {
			srv, db := startRedis(t), new(database)
			p := join(t, srv, config{Load: db.load})
			held, release := p.link.HoldNext(script(t, srv, "store"))
			equal(t, "the first read", describe(p.Lookup(t.Context(), 1)), "row 1 from loader")
			receive(t, held)
			db.write(1, "new")
			if name == "set" {
				noError(t, p.Set(t.Context(), 1, "new"))
			} else {
				srv.Do("del", entryKey(1)) // An invalidation whose message has yet to come.
			}
			release()
			harness.AwaitStores(p)
			wantRead(t, p, 1, want)
		})
	}
}

func TestCloseWaitsForTheStore(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{Load: new(database).load})
	held, release := p.link.HoldNext(script(t, srv, "store"))
	noError(t, errorOf(p.Get(t.Context(), 1)))
	receive(t, held)
	within(t, "the time that Close gives Redis", timed(func() { noError(t, p.Close()) }), 500*time.Millisecond, forever)
	release()
	harness.AwaitStores(p)
	wantRead(t, join(t, srv, config{}), 1, "row 1 from l2")
}

func TestCallerWaitsForTheStoreIfNothingElseWouldDo(t *testing.T) {
	get := func(ctx context.Context, c *tiered.Cache[int, string]) error { return errorOf(c.Get(ctx, 1)) }
	for name, tc := range map[string]struct {
		cfg  config
		call func(context.Context, *tiered.Cache[int, string]) error
	}{
		"without L1":                 {config{L1: withoutL1}, get},
		"never cached":               {config{TTLFor: func(int, string) time.Duration { return 0 }}, get},
		"too much is unacknowledged": {config{Load: func(context.Context, int) (string, error) { return strings.Repeat("v", 16<<20), nil }}, get},
		"Warm": {config{}, func(ctx context.Context, c *tiered.Cache[int, string]) error {
			return errorOf(c.Warm(ctx, stream(1, 2), options{}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			srv := startRedis(t)
			if tc.cfg.Load == nil {
				tc.cfg.Load = new(database).load
			}
			p := join(t, srv, tc.cfg)
			held, release := p.link.HoldNext(script(t, srv, "store"))
			done := inBackground(func() error { return tc.call(t.Context(), p.Cache) })
			receive(t, held)
			wantWaiting(t, done)
			release()
			noError(t, receive(t, done))
		})
	}
}
