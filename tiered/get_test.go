package tiered_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// giving returns a function for GetOrLoad.
func giving(value string, err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return value, err }
}

func peek(t *testing.T, c *tiered.Cache[int, string], key int) string {
	if res, ok := c.Peek(t.Context(), key); ok {
		return describe(res, nil)
	}
	return "nothing"
}

func TestRowIsLoadedOnceUntilItIsInvalidated(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load})
		equal(t, "Peek", peek(t, c, 1), "nothing")
		for _, value := range []string{"first", "second"} {
			db.write(1, value)
			noError(t, c.Invalidate(t.Context(), 1))
			wantRead(t, c, 1, value+" from loader")
			wantFresh(t, c, 1, value)
			equal(t, "Peek", peek(t, c, 1), lookup(t, c, 1))
		}
		equal(t, "loads", db.calls(), 2)
	})
}

func TestEitherLoaderServesForBoth(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		for _, cfg := range []config{{Load: db.load}, {LoadMany: db.loadMany}} {
			c := open(t, cfg)
			wantRead(t, c, 1, "row 1 from loader")
			wantRead(t, c, -1, "not found")
			wantRows(t, c, -2, 2, 3)
		}
	})
}

func TestLookupTellsSourceAndAge(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		db.slowTo(time.Second)
		c := open(t, config{Load: db.load, Jitter: off})
		for _, want := range []tiered.Result[string]{
			{Value: "row 1", Source: tiered.SourceLoader, Age: time.Second},
			{Value: "row 1", Source: tiered.SourceL1, Age: time.Second + 30*time.Minute},
			{Value: "row 1", Source: tiered.SourceL1, Age: time.Second + time.Hour, Stale: true},
		} {
			got, err := c.Lookup(t.Context(), 1)
			noError(t, err)
			equal(t, "the result", got, want)
			pass(30 * time.Minute)
		}
		equal(t, "the sources", fmt.Sprint(tiered.Source(0), tiered.SourceL1, tiered.SourceL2, tiered.SourceLoader, tiered.SourceSubstitute), "none l1 l2 loader substitute")
	})
}

func TestEachWayToSayNoSuchRowIsACachedErrNotFound(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c := with(config{})
		for key, cause := range []error{tiered.ErrNotFound, sql.ErrNoRows, fmt.Errorf("order: %w", tiered.ErrNotFound), fmt.Errorf("order: %w", sql.ErrNoRows)} {
			for _, load := range []func(context.Context) (string, error){giving("ignored", cause), giving("not asked for", nil)} {
				got, err := c.GetOrLoad(t.Context(), key, load)
				equal(t, "the error", err, tiered.ErrNotFound)
				equal(t, "the value", got, "")
			}
			equal(t, "Peek", peek(t, c, key), "nothing")
		}
	})
}

func TestOtherErrorsAreWrappedAndNotCached(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Name: "orders", Load: db.load})
		db.failWith(errDatabase)
		wantError(t, errorOf(c.Get(t.Context(), 42)), errDatabase, `"orders"`, "loading")
		db.failWith(nil)
		wantRead(t, c, 42, "row 42 from loader")
	})
}

func TestCacheWithoutALoaderServesGetOrLoad(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c, ctx := with(config{}), t.Context()
		wantError(t, errorOf(c.Get(ctx, 1)), nil, "Load", "GetOrLoad")
		wantError(t, errorOf(c.GetOrLoad(ctx, 1, nil)), nil, "nil")
		noError(t, errorOf(c.GetOrLoad(ctx, 1, giving("given", nil))))
		wantFresh(t, c, 1, "given")
	})
}

func TestGetOrLoadWaitsForAnExpiredValue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off})
		for _, step := range []struct {
			load func(context.Context) (string, error)
			want string
		}{{giving("first", nil), "first"}, {giving("second", nil), "second"}, {giving("", errDatabase), "second"}} {
			got, err := c.GetOrLoad(t.Context(), 1, step.load)
			noError(t, err)
			equal(t, "the value", got, step.want)
			pass(time.Hour)
		}
		equal(t, "calls of Config.Load", db.calls(), 0)
	})
}

func TestGetOrLoadIsNotBatchedWithOtherKeys(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{LoadMany: db.loadMany, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		_, resume := db.pauseNext()
		var reads []<-chan string
		for key := range 5 {
			if key%2 == 0 {
				reads = append(reads, startRead(t, c, key))
			} else {
				reads = append(reads, inBackground(func() string { v, _ := c.GetOrLoad(t.Context(), key, giving(fmt.Sprint("own ", key), nil)); return v }))
			}
			synctest.Wait()
		}
		resume()
		for key, want := range []string{"row 0 from loader", "own 1", "row 2 from loader", "own 3", "row 4 from loader"} {
			wantResult(t, reads[key], want)
		}
		wantSizes(t, db, 1, 2)
	})
}

func TestPeekServesWhatATierMayAndNeverLoads(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		cfg := config{Load: db.load, Jitter: off, Fallback: policy{Substitute: substitute}}
		c := open(t, cfg)
		cfg.Strict = true
		strict := open(t, cfg)
		wantRead(t, c, 1, "row 1 from loader")
		wantRead(t, strict, 1, "row 1 from loader")
		equal(t, "Peek, Strict", peek(t, strict, 1), "row 1 from l1")
		pass(time.Hour)
		equal(t, "Peek, Strict, at TTL", peek(t, strict, 1), "nothing")
		equal(t, "Peek at TTL", peek(t, c, 1), "row 1 from l1, stale")
		pass(10*time.Minute - 1)
		equal(t, "Peek within StaleIfError", peek(t, c, 1), "row 1 from l1, stale")
		pass(1)
		equal(t, "Peek after StaleIfError", peek(t, c, 1), "nothing")
		equal(t, "loads", db.calls(), 2)
	})
}

func TestL1HitDoesNotAllocate(t *testing.T) {
	db, ctx, load := new(database), t.Context(), giving("v", nil)
	tags := func(int, string) []string { return []string{"tag"} }
	numbered, named := open(t, config{Load: db.load, Tags: tags}), open(t, tiered.Config[string, string]{})
	for name, read := range map[string]func() error{
		"Get":       func() error { return errorOf(numbered.Get(ctx, 1000)) },
		"Lookup":    func() error { return errorOf(numbered.Lookup(ctx, 1000)) },
		"GetOrLoad": func() error { return errorOf(named.GetOrLoad(ctx, "key", load)) },
	} {
		noError(t, read())
		equal(t, "allocations of "+name, testing.AllocsPerRun(1000, func() { _ = read() }), 0)
	}
	equal(t, "loads", db.calls(), 1)
}

func substitute(_ context.Context, key int, cause error) (string, error) {
	return fmt.Sprintf("%d after %s", key, describe(tiered.Result[string]{}, cause)), nil
}

func TestFallbacksComeInOrder(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off, Fallback: policy{Substitute: substitute}, Limiter: ceiling(t, limiter.Config{Rate: 0.1, Burst: 2})})
		wantRead(t, c, 1, "row 1 from loader")
		wantRead(t, c, -1, "not found")
		wantRead(t, c, 2, "2 after overloaded from substitute")
		db.failWith(errDatabase)
		pass(time.Hour + 5*time.Minute)
		for range 3 { // Twice it fails, and then it is refused.
			wantRead(t, c, 1, "row 1 from l1, stale")
		}
		pass(5 * time.Minute)
		wantRead(t, c, 1, "1 after database error from substitute")
		db.failWith(nil)
		wantRead(t, c, 1, "row 1 from loader")
	})
}

func TestSubstituteMayDeclineOrFail(t *testing.T) {
	bubble(t, func(t *testing.T) {
		errOwn := errors.New("no substitute either")
		c := open(t, config{Fallback: policy{Substitute: func(_ context.Context, key int, cause error) (string, error) {
			return "ignored", []error{cause, errOwn}[key]
		}}})
		for key := range 2 {
			got, err := c.GetOrLoad(t.Context(), key, giving("", errDatabase))
			wantError(t, err, errDatabase)
			equal(t, "it is the substitute's error", errors.Is(err, errOwn), key == 1)
			equal(t, "the value", got, "")
		}
	})
}

func TestInvalidatedOrDeletedValueIsNoFallback(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, ctx := new(database), t.Context()
		c := open(t, config{Load: db.load, Jitter: off, NotFoundTTL: time.Second, Tags: tagged})
		for key, remove := range []func() error{
			func() error { return c.Invalidate(ctx, 0) },
			func() error { return c.InvalidateTags(ctx, "odd") },
			func() error { return c.Clear(ctx) },
			func() error { // A refresh finds the row gone.
				db.write(3, "")
				defer pass(time.Second)
				return errorOf(c.Get(ctx, 3))
			},
		} {
			db.failWith(nil)
			wantRead(t, c, key, row(key)+" from loader")
			pass(time.Hour)
			noError(t, remove())
			db.failWith(errDatabase)
			wantRead(t, c, key, "database error")
		}
	})
}

func TestPatienceBoundsTheWaitWithAValueInHand(t *testing.T) {
	t.Parallel()
	for patience, wait := range map[time.Duration]time.Duration{0: time.Second, 2 * time.Second: 2 * time.Second, off: 4 * time.Second} {
		t.Run(patience.String(), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := new(database)
				c := open(t, config{Load: db.load, Jitter: off, Fallback: policy{Patience: patience}})
				db.slowTo(4 * time.Second)
				wantRead(t, c, 1, "row 1 from loader") // With nothing in hand, it waits.
				db.write(1, "new")
				pass(time.Hour + time.Minute)
				want := "row 1 from l1, stale"
				if patience == off {
					want = "new from loader"
				}
				equal(t, "the wait", timed(func() { wantRead(t, c, 1, want) }), wait)
				pass(4 * time.Second)
				wantRead(t, c, 1, "new from l1")
			})
		})
	}
}

func TestCallersDeadlineGetsTheLastGoodValueAndCancellationDoesNot(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off, Fallback: policy{Substitute: substitute}})
		wantRead(t, c, 1, "row 1 from loader")
		pass(time.Hour + time.Minute)
		db.slowTo(time.Minute)
		equal(t, "the wait", timed(func() {
			equal(t, "the read", describe(c.Lookup(expiring(t, time.Millisecond), 1)), "row 1 from l1, stale")
		}), time.Millisecond)
		wantError(t, errorOf(c.Get(cancelled(t), 1)), context.Canceled)
		wantError(t, errorOf(c.Get(expiring(t, time.Millisecond), 2)), context.DeadlineExceeded)
		wantError(t, errorOf(c.Get(cancelled(t), 3)), context.Canceled)
		equal(t, "loads for a caller who had already left", db.loadsOf(3), 0)
	})
}

func TestStrictWaitsForTheRebuildOrFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Strict: true, Fallback: policy{Substitute: substitute}})
		wantRead(t, c, 1, "row 1 from loader")
		pass(time.Hour)
		db.failWith(errDatabase)
		wantRead(t, c, 1, "database error")
		db.failWith(nil)
		db.slowTo(3 * time.Second)
		first, second := startRead(t, c, 1), startRead(t, c, 1)
		wantResult(t, first, "row 1 from loader")
		wantResult(t, second, "row 1 from loader")
		equal(t, "loads", db.calls(), 3)
	})
}

func TestStrictHitsL1YetNeverLagsTheFeed(t *testing.T) {
	srv, db := startRedis(t), new(database)
	writer, lax, strict := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load, Strict: true})
	for _, p := range []reader{lax, strict} {
		wantFresh(t, p, 1, "row 1")
		wantRead(t, p, 1, "row 1 from l1")
	}
	lax.link.HoldFeed()
	strict.link.HoldFeed()
	db.write(1, "new")
	noError(t, writer.Invalidate(t.Context(), 1))
	wantRead(t, lax, 1, "row 1 from l1")

	read, peeked := startRead(t, strict, 1), inBackground(func() string { return peek(t, strict.Cache, 1) })
	batch := inBackground(func() string { rows, _ := strict.GetMany(t.Context(), []int{1}); return rows[1] })
	wantWaiting(t, read)
	strict.link.Heal()
	for _, result := range []<-chan string{read, peeked, batch} {
		if got := receive(t, result); !strings.HasPrefix(got, "new") && got != "nothing" {
			t.Errorf("a Strict read got %q after the invalidation was delivered", got)
		}
	}
}

func TestStrictTakesNoResultFromBeforeAWriteThatItHearsLate(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		writer := join(t, srv, cfg)
		cfg.Strict = true
		strict := join(t, srv, cfg)
		reached, resume := db.pauseNext()
		before := startRead(t, strict, 1)
		receive(t, reached)
		strict.link.HoldFeed()
		db.write(1, "new")
		noError(t, write(t.Context(), writer.Cache))

		read := inBackground(func() string { got, _ := strict.Get(t.Context(), 1); return got })
		batch := inBackground(func() string { rows, _ := strict.GetMany(t.Context(), []int{1}); return rows[1] })
		wantWaiting(t, read)
		strict.link.Heal()
		time.Sleep(brief) // Nothing shows that a caller has joined a flight.
		resume()
		wantResult(t, before, "row 1 from loader")
		wantResult(t, read, "new")
		wantResult(t, batch, "new")
	})
}

func TestStrictGoesToTheLoaderWithoutAHeartbeat(t *testing.T) {
	db := new(database)
	p := join(t, startRedis(t), config{Load: db.load, Strict: true})
	wantRead(t, p, 1, "row 1 from loader")
	p.loseFeed(t)
	for _, value := range []string{"second", "third"} {
		db.write(1, value)
		wantRead(t, p, 1, value+" from loader")
	}
	equal(t, "Peek", peek(t, p.Cache, 1), "nothing")
	db.failWith(errDatabase)
	wantRead(t, p, 1, "database error")
}

func TestStrictWithoutAHeartbeatTakesNoLoadThatHadBegun(t *testing.T) {
	db := new(database)
	p := join(t, startRedis(t), config{Load: db.load, Strict: true})
	p.loseFeed(t)
	reached, resume := db.pauseNext()
	before := startRead(t, p, 1)
	receive(t, reached)
	db.write(1, "new") // By another process, whose invalidation goes unheard.
	after := startRead(t, p, 1)
	wantWaiting(t, after)
	resume()
	wantResult(t, before, "row 1 from loader")
	wantResult(t, after, "new from loader")
}

func TestHitFromARedisThatRefusesDeletesIsStaleUntilItsRefresh(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	wantRead(t, join(t, srv, config{Load: db.load}), 1, "row 1 from loader")
	srv.Do("config", "set", "min-replicas-to-write", 1)
	redistest.Eventually(t, "p to notice", func() bool { return p.node().ReadOnly })
	db.write(1, "new")
	wantRead(t, p, 1, "row 1 from l2, stale")
	eventuallyReads(t, p, 1, "new")
}

func TestCopyThatRedisNoLongerHasIsOnlyAFallback(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	wantRead(t, p, 1, "row 1 from loader")
	p.loseFeed(t)
	srv.Do("del", entryKey(1))
	p.recover(t)
	db.failWith(errDatabase)
	wantRead(t, p, 1, "row 1 from l1, stale")
	db.failWith(nil)
	wantRead(t, p, 1, "row 1 from loader")
}

func TestCopyThatCannotBeCheckedIsStaleUntilItsRefresh(t *testing.T) {
	db := new(database)
	p := join(t, startRedis(t), config{Load: db.load, L1: l1.Config{TTL: 3 * brief}})
	wantRead(t, p, 1, "row 1 from loader")
	p.store.SetBypass(true)
	db.write(1, "new")
	time.Sleep(3 * brief)
	reached, resume := db.pauseNext()
	for range 3 {
		wantRead(t, p, 1, "row 1 from l1, stale")
		receive(t, reached)
	}
	equal(t, "loads", db.calls(), 2)
	resume()
	eventuallyReads(t, p, 1, "new")
}

func TestReadDoesNotOutliveItsContextOnAFrozenRedis(t *testing.T) {
	srv, db := startRedis(t), new(database)
	lax, strict := joinWith(t, srv, l2.Config{Timeout: time.Hour}, config{Load: db.load}), joinWith(t, srv, l2.Config{Timeout: time.Hour}, config{Load: db.load, Strict: true})
	srv.Freeze()
	defer srv.Thaw()
	const soon = 10 * time.Millisecond
	receive(t, inBackground(func() bool {
		for _, p := range []process[int, string]{lax, strict} {
			_, _ = p.Peek(expiring(t, soon), 1)
			_ = p.Invalidate(expiring(t, 5*brief), 9) // One that had already expired would wait for Timeout.
			for _, err := range []error{
				errorOf(p.Get(expiring(t, soon), 1)), errorOf(p.GetMany(expiring(t, soon), []int{1, 2})),
				errorOf(p.Warm(expiring(t, soon), stream(0, 2), tiered.WarmOptions{})),
			} {
				if !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("error = %v, want the context's", err)
				}
			}
		}
		return true
	}))
}
