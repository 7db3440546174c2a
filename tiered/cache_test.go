package tiered_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// calls returns each of c's methods that can fail, for use with a key.
func calls(ctx context.Context, c *tiered.Cache[int, string]) map[string]func(key int) error {
	return map[string]func(int) error{
		"Get":            func(key int) error { return errorOf(c.Get(ctx, key)) },
		"Lookup":         func(key int) error { return errorOf(c.Lookup(ctx, key)) },
		"GetOrLoad":      func(key int) error { return errorOf(c.GetOrLoad(ctx, key, giving("v", nil))) },
		"GetMany":        func(key int) error { return errorOf(c.GetMany(ctx, span(key, key+5))) },
		"Warm":           func(key int) error { return errorOf(c.Warm(ctx, stream(key, key+5), options{})) },
		"Invalidate":     func(key int) error { return c.Invalidate(ctx, key) },
		"InvalidateTags": func(int) error { return c.InvalidateTags(ctx, "odd") },
		"Clear":          func(int) error { return c.Clear(ctx) },
		"Set":            func(key int) error { return c.Set(ctx, key, "v") },
		"WaitReady":      func(int) error { c.Stats(); c.Peek(ctx, 1); return c.WaitReady(ctx) },
	}
}

func TestEveryCallAfterCloseIsErrClosed(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c := with(config{Load: new(database).load, Fallback: policy{Substitute: substitute}})
		wantRead(t, c, 1, "row 1 from loader")
		noError(t, errors.Join(c.Close(), c.Close()))
		for name, call := range calls(t.Context(), c) {
			equal(t, name, call(1), tiered.ErrClosed)
		}
		equal(t, "Peek", peek(t, c, 1), "nothing")
		equal(t, "L1.Entries", c.Stats().L1.Entries, 0)
	})
}

func TestCloseEndsWaitingCallsAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{LoadMany: db.loadMany, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1}), Fallback: policy{Substitute: substitute}})
		pacing := startWarm(t, c, 100, 200, options{BatchSize: 1, Rate: 0.1})
		synctest.Wait()
		db.pauseNext()
		reads := startReads(t, c, 1, 1, 2, 3)
		synctest.Wait()
		batch, warming := startRows(t, c, 1, 4), startWarm(t, c, 5, 7, options{})
		synctest.Wait()
		equal(t, "the wait", timed(func() {
			noError(t, c.Close())
			equal(t, "reads that were told", tally(t, reads, "closed"), len(reads))
			for _, call := range []<-chan error{batch, warming, pacing} {
				wantError(t, receive(t, call), tiered.ErrClosed)
			}
		}), 0)
		synctest.Wait()
		s := c.Stats().Limiter
		equal(t, "places taken and awaited", s.InFlight+s.Queued, 0)
	})
}

func TestCloseDoesNotWaitForAStuckLoader(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{})
		occupy(t, c)
		equal(t, "the wait", timed(func() { noError(t, c.Close()) }), 0)
	})
}

func TestLoaderMayCloseItsCache(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{})
		wantError(t, errorOf(c.GetOrLoad(t.Context(), 1, func(context.Context) (string, error) { return "", c.Close() })), tiered.ErrClosed)
	})
}

func TestCloseGivesLeasesBackAndLeavesTheStoreOpen(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	reached, _ := db.pauseNext()
	read := startRead(t, p, 1)
	receive(t, reached)
	noError(t, p.Close())
	wantResult(t, read, "closed")
	wantResult(t, startRead(t, open(t, config{Load: db.load, L2: p.store}), 1), "row 1 from loader")
	equal(t, "it is in Redis", inRedis(srv, 1), true)
}

func TestCloseIsSafeBesideEveryCallAndLeavesNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, name := range []string{"without Redis", "with Redis"} {
		t.Run(name, func(t *testing.T) {
			db, shared := new(database), ceiling(t, limiter.Config{MaxInFlight: 2, MaxWait: forever})
			cfg := config{LoadMany: db.loadMany, TTL: time.Millisecond, Tags: tagged, ReplicaLag: time.Millisecond, Limiter: shared, Bloom: (&table{end: 100}).filter()}
			if name == "with Redis" {
				cfg.L2 = join(t, redistest.Start(t), config{}).store
			}
			for range 5 {
				c := open(t, cfg)
				var started, callers sync.WaitGroup
				for name, call := range calls(t.Context(), c) {
					if name != "WaitReady" { // The Clears may keep it waiting until Close.
						started.Add(1)
					}
					callers.Go(func() {
						for key := 0; ; key++ {
							err := call(key % 8)
							if key == 3 && name != "WaitReady" {
								started.Done()
							}
							if errors.Is(err, tiered.ErrClosed) {
								return
							} else if err != nil {
								t.Errorf("%s: %v", name, err)
							}
							time.Sleep(100 * time.Microsecond)
						}
					})
				}
				started.Wait()
				callers.Go(func() { _ = c.Close() })
				noError(t, c.Close())
				callers.Wait()
			}
			redistest.Eventually(t, "every place at the limiter to be free", func() bool { s := shared.Stats(); return s.InFlight+s.Queued == 0 })
		})
	}
}

func TestWaitReadyWaitsForRedisAndReadsDoNot(t *testing.T) {
	srv := startRedis(t)
	link := redistest.NewLink(t, srv.Addr())
	link.Cut()
	p := connect(t, link, l2.Config{}, config{Load: new(database).load})
	wantError(t, p.WaitReady(expiring(t, brief)), context.DeadlineExceeded, `"c"`, "Redis")
	wantResult(t, startRead(t, p, 1), "row 1 from loader")
	wantError(t, p.WaitReady(cancelled(t)), context.Canceled, "connection refused")
	p.recover(t)
	equal(t, "FeedUp", p.node().FeedUp, true)
}

func TestFirstReadUsesRedisWithoutWaitReady(t *testing.T) {
	srv, db := startRedis(t), new(database)
	wantRead(t, join(t, srv, config{Load: db.load}), 1, "row 1 from loader")
	wantRead(t, connect(t, redistest.NewLink(t, srv.Addr()), l2.Config{}, config{Load: db.load}), 1, "row 1 from l2")
}
