package tiered_test

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// A cache whose lookups keep finding nothing asks for the lease first. A wrong guess must not show.

// cool makes enough empty lookups for that.
func cool(t *testing.T, p process[int, string]) {
	t.Helper()
	for _, key := range span(1000, 1016) {
		equal(t, "a key that nobody has loaded", peek(t, p.Cache, key), "nothing")
	}
}

func TestColdCacheAsksOnlyForTheLease(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{LoadMany: db.loadMany})
	cool(t, p)
	p.link.HoldNext(command("get", 1))
	wantResult(t, startRead(t, p, 1), "row 1 from loader")
	p.link.HoldNext(command("mget", 2))
	wantResult(t, inBackground(func() error { return errorOf(p.GetMany(t.Context(), span(2, 5))) }), nil)
	wantSizes(t, db, 1, 3)
	harness.AwaitStores(p)
	equal(t, "entries in Redis", entriesIn(srv), 4)
}

func TestColdCacheStillTakesWhatRedisHas(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a, b := join(t, srv, config{LoadMany: db.loadMany}), join(t, srv, config{LoadMany: db.loadMany})
	noError(t, errorOf(a.GetMany(t.Context(), span(1, 4))))
	harness.AwaitStores(a)

	cool(t, b)
	wantRead(t, b, 1, "row 1 from l2")
	held, release := b.link.HoldNext(command("get", 9))
	read := startRead(t, b, 9)
	receive(t, held) // The cache is no longer cold.
	release()
	wantResult(t, read, "row 9 from loader")

	cool(t, b)
	rows, err := b.GetMany(t.Context(), span(2, 6))
	noError(t, err)
	equal(t, "rows", len(rows), 4)
	wantSizes(t, db, 3, 1, 2)
}

func TestColdCacheServesAnExpiredEntryAtOnce(t *testing.T) {
	srv, db := startRedis(t), new(database)
	cfg := config{Load: db.load, TTL: 50 * time.Millisecond, StaleWhileRevalidate: time.Hour}
	a, b := join(t, srv, cfg), join(t, srv, cfg)
	wantFresh(t, a, 1, "row 1")
	time.Sleep(2 * cfg.TTL)
	cool(t, b)
	_, resume := db.pauseNext()
	defer resume()
	wantResult(t, startRead(t, b, 1), "row 1 from l2, stale")
}

func TestColdCacheWaitsForTheLeasesHolder(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a, b := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	reached, resume := db.pauseNext()
	first := startRead(t, a, 1)
	receive(t, reached)
	cool(t, b)
	second := startRead(t, b, 1)
	wantWaiting(t, second)
	resume()
	wantResult(t, first, "row 1 from loader")
	wantResult(t, second, "row 1 from l2")
	equal(t, "loads", db.calls(), 1)
}

func TestColdCacheNeedsNoPermitForWhatRedisHas(t *testing.T) {
	srv, db := startRedis(t), new(database)
	full := ceiling(t, limiter.Config{Rate: 1e-3, Burst: 1, MaxWait: 2 * time.Hour})
	a, b := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load, Limiter: full})
	wantRead(t, b, 0, "row 0 from loader") // That was its only token.
	wantFresh(t, a, 1, "row 1")
	cool(t, b)
	wantResult(t, startRead(t, b, 1), "row 1 from l2")
	equal(t, "refusals", full.Stats().Refused, 0)

	// Nor does it join a flight that is queueing.
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go func() { _, _ = b.Get(ctx, 2) }()
	redistest.Eventually(t, "the flight to queue", func() bool { return full.Stats().Queued == 1 })
	wantFresh(t, a, 2, "row 2")
	cool(t, b)
	wantResult(t, startRead(t, b, 2), "row 2 from l2")
}

func TestColdCacheTakesWhatRedisHasBehindAnOpenBreaker(t *testing.T) {
	srv, sick := startRedis(t), new(database)
	sick.failWith(errDatabase)
	a := join(t, srv, config{Load: new(database).load})
	b := join(t, srv, config{Load: sick.load, Breaker: breaker.Config{FailureRatio: 0.5, MinCalls: 1, OpenFor: time.Hour}})
	wantRead(t, b, 0, "database error")
	wantError(t, errorOf(b.Get(t.Context(), 2)), tiered.ErrOverloaded, "breaker")
	wantFresh(t, a, 1, "row 1")
	cool(t, b)
	wantRead(t, b, 1, "row 1 from l2")
}

func TestColdCacheReadsAgainFromARedisThatGrantsNoLease(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a, b := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	wantFresh(t, a, 1, "row 1")
	cool(t, b)
	srv.Do("config", "set", "maxmemory", "1")
	wantRead(t, b, 2, "row 2 from loader")
	wantRead(t, b, 1, "row 1 from l2")
}
