package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func tagged(key int, _ string) []string { return []string{"all", []string{"even", "odd"}[key&1]} }

// write is a way to tell a cache, whose Tags is tagged, that row 1 is now "new".
type write func(context.Context, *tiered.Cache[int, string]) error

var writes = map[string]write{
	"Invalidate":     func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.Invalidate(ctx, 1) },
	"InvalidateTags": func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.InvalidateTags(ctx, "odd") },
	"Clear":          func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.Clear(ctx) },
	"Set":            func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.Set(ctx, 1, "new") },
}

// forEachWrite runs test with each write, and a new database and cache name.
func forEachWrite(t *testing.T, test func(t *testing.T, write write, db *database, cfg config)) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			db := new(database)
			test(t, write, db, config{Name: name, Load: db.load, Tags: tagged})
		})
	}
}

func TestWriteIsDeliveredEvenIfItsContextIsCancelled(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		writer, other := join(t, srv, cfg), join(t, srv, cfg)
		wantRead(t, writer, 1, "row 1 from loader")
		wantRead(t, other, 1, "row 1 from l2")
		db.write(1, "new")
		noError(t, write(cancelled(t), writer.Cache))
		equal(t, "undelivered", writer.Stats().L2.JournalDepth, 0)
		wantFresh(t, join(t, srv, cfg), 1, "new")
		wantFresh(t, writer, 1, "new")
		eventuallyReads(t, other, 1, "new")
	})
}

func TestWriteWinsOverASlowLoad(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
			c := with(cfg)
			for _, load := range []func() error{
				func() error { return errorOf(c.Get(t.Context(), 1)) },
				func() error { return errorOf(c.GetMany(t.Context(), []int{1})) },
				func() error { return errorOf(c.Warm(t.Context(), stream(1, 2), options{})) },
			} {
				db.write(1, "old")
				noError(t, c.Invalidate(t.Context(), 1))
				reached, resume := db.pauseNext()
				slow := inBackground(load)
				receive(t, reached)
				db.write(1, "new")
				noError(t, write(cancelled(t), c))
				resume()
				wantResult(t, slow, nil)
				wantFresh(t, c, 1, "new")
			}
		})
	})
}

func TestWriteWinsOverARefresh(t *testing.T) {
	t.Parallel()
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		bubble(t, func(t *testing.T) {
			cfg.Jitter = off
			c := open(t, cfg)
			wantRead(t, c, 1, "row 1 from loader")
			pass(time.Hour)
			reached, resume := db.pauseNext()
			wantRead(t, c, 1, "row 1 from l1, stale")
			receive(t, reached)
			db.write(1, "new")
			noError(t, write(t.Context(), c))
			resume()
			synctest.Wait()
			wantFresh(t, c, 1, "new")
		})
	})
}

func TestWriteWinsOverAnotherProcessesWarmUp(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		warmer, writer := join(t, srv, cfg), join(t, srv, cfg)
		reached, resume := db.pauseNext()
		warming := startWarm(t, warmer.Cache, 1, 2, options{})
		receive(t, reached)
		warmer.link.HoldFeed() // Only Redis stands in its way.
		db.write(1, "new")
		noError(t, write(t.Context(), writer.Cache))
		resume()
		wantResult(t, warming, nil)
		wantFresh(t, join(t, srv, cfg), 1, "new")
		warmer.link.Heal()
		eventuallyReads(t, warmer, 1, "new")
	})
}

func TestWriteWithoutRedisReturnsNilAndIsDeliveredLater(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		writer, other := join(t, srv, cfg), join(t, srv, cfg)
		wantRead(t, other, 1, "row 1 from loader")
		wantRead(t, writer, 1, "row 1 from l2")
		writer.store.SetBypass(true)
		db.write(1, "new")
		noError(t, write(t.Context(), writer.Cache))
		equal(t, "undelivered", writer.Stats().L2.JournalDepth, 1)
		wantFresh(t, writer, 1, "new")
		wantRead(t, other, 1, "row 1 from l1")
		writer.recover(t)
		eventuallyReads(t, other, 1, "new")
	})
}

func TestStrictWriteWithoutRedisIsDeferred(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		cfg.Strict = true
		p := join(t, srv, cfg)
		if cfg.Name == "Set" {
			wantError(t, write(t.Context(), p.Cache), nil, "Strict", "use Invalidate")
			wantRead(t, p, 1, "row 1 from loader")
			return
		}
		noError(t, write(t.Context(), open(t, cfg)))
		noError(t, write(t.Context(), p.Cache))
		wantRead(t, p, 1, "row 1 from loader")
		p.store.SetBypass(true)
		db.write(1, "new")
		wantError(t, write(t.Context(), p.Cache), tiered.ErrDeferred)
		p.recover(t)
		wantFresh(t, join(t, srv, cfg), 1, "new")
	})
}

func TestWriteToAClosedStoreFailsButHoldsHere(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		p := join(t, srv, cfg)
		wantRead(t, p, 1, "row 1 from loader")
		noError(t, p.store.Close())
		db.write(1, "new")
		wantError(t, write(t.Context(), p.Cache), tiered.ErrClosed, "store")
		wantFresh(t, p, 1, "new")
	})
}

func TestWriteTouchesOnlyWhatItNames(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db, ctx := new(database), t.Context()
		c, neighbour := with(config{Load: db.load, Tags: tagged}), with(config{Name: "d", Load: db.load, Tags: tagged})
		wantRows(t, c, 1, 2)
		wantRows(t, neighbour, 3)
		noError(t, errors.Join(c.Invalidate(ctx), c.InvalidateTags(ctx), c.Invalidate(ctx, 3, 4), c.InvalidateTags(ctx, "", "odd")))
		wantRows(t, c, 1, 2)
		noError(t, c.Clear(ctx))
		wantRows(t, neighbour, 3)
		equal(t, "loads of each key", [...]int{db.loadsOf(1), db.loadsOf(2), db.loadsOf(3)}, [...]int{2, 1, 1})
	})
}

func TestWriteReachesAnotherCacheOfItsNameOnTheSameStore(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		p := join(t, srv, cfg)
		cfg.L2 = p.store
		twin := open(t, cfg)
		wantFresh(t, twin, 1, "row 1")
		db.write(1, "new")
		noError(t, write(t.Context(), p.Cache))
		wantFresh(t, twin, 1, "new")
	})
}

func TestInvalidKeyIsReportedAndTheOthersAreInvalidated(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[string, string]) *tiered.Cache[string, string]) {
		c, ctx := with(tiered.Config[string, string]{}), t.Context()
		noError(t, errors.Join(c.Set(ctx, "before", "v"), c.Set(ctx, "after", "v")))
		wantError(t, c.Invalidate(ctx, "before", strings.Repeat("x", 1025), strings.Repeat("y", 2000), "after"), tiered.ErrInvalidKey, "1025 bytes", "2000 bytes")
		for _, key := range []string{"before", "after"} {
			_, found := c.Peek(ctx, key)
			equal(t, key+" is cached", found, false)
		}
	})
}

func TestInvalidateIsOneRoundTrip(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{})
	noError(t, p.Invalidate(t.Context(), 0)) // Redis learns the script.
	// The store's own checks make round trips too, once a second.
	redistest.Eventually(t, "an Invalidate of 100 keys to make one round trip", func() bool {
		trips := func() uint64 { return total(p.Stats().L2.BatchSizes) }
		before := trips()
		noError(t, p.Invalidate(t.Context(), span(0, 100)...))
		return trips() == before+1
	})
}

func TestNothingWaitsForRedisOnceItsBreakerIsOpen(t *testing.T) {
	db := new(database)
	p := joinWith(t, startRedis(t), l2.Config{Breaker: breaker.Config{MinCalls: 1, FailureRatio: 0.001, OpenFor: time.Hour}}, config{Load: db.load, Tags: tagged})
	p.link.Cut()
	redistest.Eventually(t, "the breaker to open", func() bool { return p.node().Breaker.State == breaker.Open })
	p.link.Heal()
	p.link.Blackhole() // Whatever is sent from now on waits for Timeout, which outlasts the test.
	for _, write := range writes {
		wantResult(t, inBackground(func() error { return write(t.Context(), p.Cache) }), nil)
	}
	wantResult(t, startRead(t, p, 2), "row 2 from loader")
}

func TestSetReachesEveryProcessWithoutALoad(t *testing.T) {
	srv, db := startRedis(t), new(database)
	writer, other := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	for _, value := range []string{"first", "second"} {
		noError(t, writer.Set(t.Context(), 1, value))
		wantRead(t, writer, 1, value+" from l1")
		eventuallyReads(t, other, 1, value)
	}
	equal(t, "loads", db.calls(), 0)
}

func TestSetThatCannotBeEncodedInvalidates(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		errCodec := errors.New("refused")
		c := with(config{Load: new(database).load, Codec: textCodec{marshal: func(v string) error { return map[string]error{"bad": errCodec}[v] }}})
		noError(t, c.Set(t.Context(), 1, "good"))
		wantError(t, c.Set(t.Context(), 1, "bad"), errCodec, "setting")
		wantRead(t, c, 1, "row 1 from loader")
	})
}

func TestConcurrentSetsLeaveEveryTierInAgreement(t *testing.T) {
	srv := startRedis(t)
	a, b := join(t, srv, config{}), join(t, srv, config{})
	judge := join(t, srv, config{L1: withoutL1})
	const keys = 40
	for key := range keys {
		var writers sync.WaitGroup
		for i, p := range []process[int, string]{a, a, a, b, b}[:3+2*(key%2)] {
			writers.Go(func() {
				if err := p.Set(t.Context(), key, fmt.Sprint("writer ", i)); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
	}
	for _, p := range []process[int, string]{a, b} {
		p.flush(t)
	}
	for _, p := range []process[int, string]{a, b} {
		p.hearing(t)()
		for key := range keys {
			here, _ := p.Peek(t.Context(), key)
			there, _ := judge.Peek(t.Context(), key)
			equal(t, fmt.Sprint("the copy of key ", key), here.Value, there.Value)
		}
	}
}

func TestLastSetToTakeTheLeaseWinsInEveryTier(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"the same process", "another process"} {
		for name, tc := range map[string]struct {
			hold         func(*redistest.Link, string) (<-chan struct{}, func())
			script, want string
		}{
			"before the lease": {(*redistest.Link).HoldNext, "acquire", "slow"},
			"before the store": {(*redistest.Link).HoldNext, "store", "quick"},
			"after the store":  {(*redistest.Link).HoldNextReply, "store", "quick"},
		} {
			t.Run(from+"/"+name, func(t *testing.T) {
				srv := startRedis(t)
				p := join(t, srv, config{})
				rival := p
				if from == "another process" {
					rival = join(t, srv, config{})
				}
				held, release := tc.hold(p.link, script(t, srv, tc.script))
				slow := inBackground(func() error { return p.Set(t.Context(), 1, "slow") })
				receive(t, held)
				noError(t, rival.Set(t.Context(), 1, "quick"))
				release()
				wantResult(t, slow, nil)
				eventuallyReads(t, p, 1, tc.want)
				eventuallyReads(t, rival, 1, tc.want)
			})
		}
	}
}
