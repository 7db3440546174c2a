package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// counting returns a loader that counts its calls in builds.
func counting(builds *database, load func(context.Context, int) (string, error)) func(context.Context, int) (string, error) {
	return func(ctx context.Context, key int) (string, error) {
		_, _ = builds.load(ctx, key)
		return load(ctx, key)
	}
}

// site is a process with three levels of caches. The top one reads from another goroutine.
type site struct {
	rows        process[int, string]
	middle, top *tiered.Cache[int, string]
}

func joinSite(t *testing.T, srv *redistest.Server, rows config, builds *database) site {
	t.Helper()
	s := site{rows: join(t, srv, rows)}
	s.middle = openReady(t, config{Name: rows.Name + "-middle", L2: s.rows.store, LoadTimeout: forever, Load: s.rows.Get})
	s.top = openReady(t, config{Name: rows.Name + "-top", L2: s.rows.store, LoadTimeout: forever, Load: counting(builds, func(ctx context.Context, key int) (value string, err error) {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() (err error) {
			value, err = s.middle.Get(ctx, key)
			return err
		})
		return value, group.Wait()
	})})
	return s
}

func TestValueEndsWithWhatItWasBuiltFrom(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		builds := new(database)
		a, b, job := joinSite(t, srv, cfg, builds), joinSite(t, srv, cfg, builds), join(t, srv, cfg)
		wantRead(t, a.top, 1, "row 1 from loader")
		wantRead(t, a.top, 2, "row 2 from loader")
		wantRead(t, b.top, 1, "row 1 from l2")
		wantRead(t, b.top, 1, "row 1 from l1")

		db.write(1, "new")
		noError(t, write(t.Context(), job.Cache)) // It has never heard of the other two.
		equal(t, "a strict read", getStrict(t, b.top, 1), "new")
		eventuallyReads(t, a.top, 1, "new")
		wantRead(t, joinSite(t, srv, cfg, builds).top, 1, "new from l2")
		wantFresh(t, b.top, 2, "row 2")
		equal(t, "builds of the value that changed and of the other", [2]int{builds.loadsOf(1), builds.loadsOf(2)}, [2]int{2, 1})
	})
}

func TestWritersOwnNextReadIsNewAtEveryDepth(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		rows := with(config{Load: db.load, Tags: tagged})
		top := open(t, config{Load: with(config{Name: "middle", Load: rows.Get}).Get})
		for _, write := range writes {
			db.write(1, "")
			noError(t, rows.Invalidate(t.Context(), 1))
			wantRead(t, top, 1, "not found")
			db.write(1, "new")
			noError(t, write(t.Context(), rows))
			wantFresh(t, top, 1, "new")
		}
	})
}

func TestAbsenceIsAnInputAndHasInputs(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	for _, cfg := range []config{{Name: "plain"}, {Name: "filtered", Bloom: onlyKey(0)}} {
		cfg.Load = db.load
		db.write(-1, "")
		a, b := joinSite(t, srv, cfg, builds), joinSite(t, srv, cfg, builds)
		before := builds.calls()
		wantRead(t, a.top, -1, "not found")
		wantRead(t, b.top, -1, "not found")
		equal(t, "builds", builds.calls()-before, 1)
		db.write(-1, "new")
		noError(t, a.rows.Invalidate(t.Context(), -1))
		wantFresh(t, a.top, -1, "new")
		eventuallyReads(t, b.top, -1, "new")
	}
}

func TestInputThatLoadsTheSameAgainRebuildsNothing(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	cfg := config{Name: "c", Load: db.load}
	a := joinSite(t, srv, cfg, builds)
	wantFresh(t, a.top, 1, "row 1")
	srv.Do("del", "tc:c:1", "tc:c-middle:1")
	wantRead(t, joinSite(t, srv, cfg, builds).top, 1, "row 1 from l2")
	noError(t, a.rows.Invalidate(t.Context(), 1))
	wantRead(t, a.top, 1, "row 1 from l2")
	equal(t, "loads of the row, and builds", [2]int{db.calls(), builds.calls()}, [2]int{3, 1})
}

func TestValueInheritsDeadlinesButNotExpiry(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		rows := open(t, config{Load: db.load, TTL: time.Second, TTLFor: func(key int, _ string) time.Duration { return time.Duration(key) * time.Minute }})
		page := open(t, config{Load: open(t, config{Load: rows.Get}).Get})
		wantRows(t, page, 1, 2)
		db.failWith(errDatabase)
		pass(time.Minute)
		wantRead(t, page, 1, "database error")
		wantRead(t, page, 2, "row 2 from l1")
	})
}

func TestDeployThatChangesAnInputsVersionEndsTheValue(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	wantFresh(t, joinSite(t, srv, config{Name: "c", Load: db.load}, builds).middle, 1, "row 1")
	wantRead(t, joinSite(t, srv, config{Name: "c", Load: db.load, Version: 2}, builds).middle, 1, "row 1 from loader")
}

func TestProcessWithAnOlderCopyOfAnInputTakesTheNewerValue(t *testing.T) {
	srv, db := startRedis(t), new(database)
	behind, ahead := joinLayers(t, srv, config{Load: db.load}, config{}), joinLayers(t, srv, config{Load: db.load}, config{})
	wantFresh(t, behind.in, 1, "row 1")
	behind.in.link.HoldFeed()
	db.write(1, "new")
	noError(t, ahead.in.Invalidate(t.Context(), 1))
	wantRead(t, ahead.out, 1, "new from loader")
	wantRead(t, behind.out, 1, "new from l2")
}

func TestValueBuiltFromAnOldCopyIsTurnedDownByWhoeverHasHeard(t *testing.T) {
	srv, db := startRedis(t), new(database)
	behind, ahead := joinLayers(t, srv, config{Load: db.load}, config{}), joinLayers(t, srv, config{Load: db.load}, config{})
	wantFresh(t, behind.in, 1, "row 1")
	behind.in.link.HoldFeed()
	db.write(1, "new")
	noError(t, ahead.in.Invalidate(t.Context(), 1))
	wantRead(t, behind.out, 1, "row 1 from loader")
	wantRead(t, ahead.out, 1, "new from loader")
	behind.in.link.Heal()
	eventuallyReads(t, behind.out, 1, "new")
}

func TestWriteDuringABuildEndsItsResultAndTurnsAwayLaterCallers(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db, builds := new(database), new(database)
		rows := with(config{Load: db.load})
		page := with(config{Name: "page", Load: func(ctx context.Context, key int) (string, error) {
			defer func() { _, _ = builds.load(ctx, key) }()
			return rows.Get(ctx, key)
		}})
		reached, resume := builds.pauseNext()
		early := startRead(t, page, 1)
		receive(t, reached)
		db.write(1, "new")
		noError(t, rows.Invalidate(t.Context(), 1))
		late := startRead(t, page, 1)
		wantWaiting(t, late)
		resume()
		wantResult(t, early, "row 1 from loader")
		wantResult(t, late, "new from loader")
	})
}

func TestWaiterForAnothersLeaseChecksWhatItFinds(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	oneAtATime := ceiling(t, limiter.Config{MaxInFlight: 1})
	waiter := joinLayers(t, srv, config{Load: db.load, Limiter: oneAtATime}, config{Limiter: oneAtATime})
	var holder layers
	holder = joinLayers(t, srv, config{Load: db.load}, config{Load: func(ctx context.Context, key int) (string, error) {
		defer func() { _, _ = builds.load(ctx, key) }()
		return holder.in.Get(ctx, key)
	}})
	for key, want := range map[int]string{1: "new from loader", 2: "row 2 from l2"} {
		reached, resume := builds.pauseNext()
		startRead(t, holder.out, key)
		receive(t, reached)
		db.write(1, "new")
		noError(t, waiter.in.Invalidate(t.Context(), key))
		read := startRead(t, waiter.out, key)
		wantWaiting(t, read)
		resume()
		wantResult(t, read, want)
		db.write(1, "row 1")
	}
}

func TestCheckLoadsNoInputThatMayNeedMoreThanItsKey(t *testing.T) {
	type tenant struct{}
	srv := startRedis(t)
	asTenant := func(ctx context.Context, _ int) (string, error) {
		if ctx.Value(tenant{}) == nil {
			t.Error("a row was loaded without its tenant")
		}
		return "row", nil
	}
	for name, in := range map[string]config{
		"LoadContext": {Load: asTenant, LoadContext: func(caller context.Context) context.Context { return caller }},
		"GetOrLoad":   {Load: asTenant},
	} {
		in.Name, in.L1 = name, withoutL1
		rows := join(t, srv, in)
		page := openReady(t, config{Name: name + "-page", L2: rows.store, L1: withoutL1, Load: func(ctx context.Context, key int) (string, error) {
			if ctx = context.WithValue(ctx, tenant{}, 1); in.LoadContext != nil {
				return rows.Get(ctx, key)
			}
			return rows.GetOrLoad(ctx, key, func(context.Context) (string, error) { return "row", nil })
		}})
		wantRead(t, page, 1, "row from loader")
		wantRead(t, page, 1, "row from l2")
		srv.Do("del", "tc:"+name+":1")
		wantRead(t, page, 1, "row from loader")
	}
}

func TestEntryWithoutAListIsAMissOnceTheCacheIsKnownToHaveInputs(t *testing.T) {
	srv, db := startRedis(t), new(database)
	noError(t, join(t, srv, config{Name: "out"}).Set(t.Context(), 1, "set"))
	var p layers
	p = joinLayers(t, srv, config{Load: db.load}, config{L1: withoutL1, Load: func(ctx context.Context, key int) (string, error) {
		if key == 0 {
			return "constant", nil
		}
		return p.in.Get(ctx, key)
	}})
	wantRead(t, p.out, 2, "row 2 from loader")
	wantRead(t, p.out, 1, "row 1 from loader")
	noError(t, p.out.Set(t.Context(), 1, "set"))
	wantRead(t, p.out, 1, "row 1 from loader")
	wantRead(t, p.out, 0, "constant from loader")
	wantRead(t, p.out, 0, "constant from l2")
}

func TestValueMayHaveManyInputs(t *testing.T) {
	srv, db := startRedis(t), new(database)
	start := func() (p layers) {
		p = joinLayers(t, srv, config{LoadMany: db.loadMany, MaxBatch: 10_000, L1: l1.Config{MaxBytes: 64 << 20}}, config{Load: func(ctx context.Context, count int) (string, error) {
			rows, err := p.in.GetMany(ctx, span(0, count))
			return rows[count-1], err
		}})
		return p
	}
	a, b := start(), start()
	wantRead(t, a.out, 5000, "row 4999 from loader")
	wantRead(t, a.out, 5000, "row 4999 from l1")
	wantRead(t, b.out, 5000, "row 4999 from l2")
	wantNoWarning(t, a.out.Stats())
	wantRead(t, a.out, 50_001, "row 50000 from loader")
	wantWarning(t, a.out.Stats(), "50,000")
	for _, count := range []int{5000, 50_001} {
		db.write(count-1, "new")
		noError(t, a.in.Invalidate(t.Context(), count-1))
		wantRead(t, a.out, count, "new from loader")
	}
	eventuallyReads(t, b.out, 5000, "new")
}

func TestBatchesThatReadManyInputsBecomeSmall(t *testing.T) {
	bubble(t, func(t *testing.T) {
		builds, rows := new(database), open(t, config{LoadMany: new(database).loadMany})
		pages := open(t, config{L1: l1.Config{MaxBytes: 64 << 20}, LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
			_, _ = builds.loadMany(ctx, keys)
			return rows.GetMany(ctx, keys)
		}})
		wantRows(t, pages, span(0, 100)...)
		wantRows(t, pages, span(100, 170)...)
		noError(t, rows.Invalidate(t.Context(), 169))
		wantRows(t, pages, span(0, 170)...)
		wantSizes(t, builds, 100, 32, 32, 6, 6)
	})
}

func TestValueWhoseReadFailedOrChangedIsStaleAndNotKept(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		rows := open(t, config{Load: db.load})
		page := open(t, config{Load: func(ctx context.Context, key int) (string, error) {
			first, _ := rows.Get(ctx, key)
			if first == "row 2" {
				db.write(2, "new")
				noError(t, rows.Invalidate(ctx, 2))
			}
			second, _ := rows.Get(ctx, key)
			return first + "+" + second, nil
		}})
		db.failWith(errDatabase)
		wantRead(t, page, 1, "+ from loader, stale")
		db.failWith(nil)
		wantRead(t, page, 1, "row 1+row 1 from loader")
		wantRead(t, page, 2, "row 2+new from loader, stale")
		wantRead(t, page, 2, "new+new from loader")
	})
}

func TestStrictInputMakesTheValueStrict(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := joinSite(t, srv, config{Name: "c", Load: db.load, Strict: true}, new(database))
	wantRead(t, p.top, 1, "row 1 from loader")
	wantRead(t, p.top, 1, "row 1 from l1")
	p.rows.link.HoldFeed()
	db.write(1, "new")
	noError(t, join(t, srv, config{}).Invalidate(t.Context(), 1))
	read := startRead(t, p.top, 1)
	wantWaiting(t, read)
	p.rows.link.Heal()
	wantResult(t, read, "new from loader")
}

func TestGapOfAnInputIsAGapOfTheValue(t *testing.T) {
	srv, db := startRedis(t), new(database)
	rows := join(t, srv, config{Load: db.load})
	page := open(t, config{Load: rows.Get})
	wantFresh(t, page, 1, "row 1")
	rows.loseFeed(t)
	db.write(1, "new")
	noError(t, join(t, srv, config{}).Invalidate(t.Context(), 1))
	rows.recover(t)
	wantFresh(t, page, 1, "new")
}

func TestCycleGetsAnErrorAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var caches [2]*tiered.Cache[int, string]
		for i := range caches {
			caches[i] = open(t, config{Load: func(ctx context.Context, key int) (string, error) {
				time.Sleep(time.Millisecond) // Both flights have begun.
				return caches[1-i].Get(ctx, key)
			}})
		}
		within(t, "the wait", timed(func() {
			var readers sync.WaitGroup
			for _, c := range caches {
				readers.Go(func() { wantError(t, errorOf(c.Get(t.Context(), 1)), nil, "the key that it is loading") })
			}
			readers.Wait()
		}), 0, 10*time.Millisecond)
	})
}

func TestBatchesOfTwoCachesMayReadEachOther(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var caches [2]*tiered.Cache[int, string]
		for i := range caches {
			caches[i] = open(t, config{LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
				time.Sleep(time.Millisecond)
				var err error
				if len(keys) > 1 { // Key 2 refers to the other cache's key 1, which refers to nothing.
					_, err = caches[1-i].Get(ctx, 1)
				}
				rows, _ := new(database).loadMany(ctx, keys)
				return rows, err
			}})
		}
		other := startRows(t, caches[0], 1, 2)
		wantRows(t, caches[1], 1, 2)
		wantResult(t, other, nil)
	})
}

// Two releases may build two caches from each other, in opposite directions.
func TestEntriesThatListEachOtherAreMisses(t *testing.T) {
	srv := startRedis(t)
	constant := func(context.Context, int) (string, error) { return "same", nil }
	start := func(inner, outer string) *tiered.Cache[int, string] {
		in := join(t, srv, config{Name: inner, Load: constant, L1: withoutL1})
		return openReady(t, config{Name: outer, L2: in.store, Load: in.Get, L1: withoutL1})
	}
	wantFresh(t, start("a", "b"), 1, "same")
	builtFromA := srv.Do("get", "tc:b:1")
	srv.Do("del", "tc:a:1", "tc:b:1")
	a := start("b", "a")
	wantFresh(t, a, 1, "same")
	srv.Do("set", "tc:b:1", builtFromA)
	if got := lookup(t, a, 1); !strings.HasPrefix(got, "same from") {
		t.Errorf("Lookup = %q", got)
	}
}

func TestUntrackedReadIsNoInput(t *testing.T) {
	db := new(database)
	var p layers
	p = joinLayers(t, startRedis(t), config{Load: db.load}, config{Load: func(ctx context.Context, key int) (string, error) {
		lagging, err := p.in.Get(tiered.Untracked(ctx), key)
		current, err2 := p.in.Get(ctx, key+1)
		return fmt.Sprint(lagging, ", ", current), errors.Join(err, err2)
	}})
	for key, want := range []string{"row 0, row 1", "new, new"} {
		noError(t, errorOf(p.out.Get(tiered.Untracked(t.Context()), 0)))
		db.write(key, "new")
		noError(t, p.in.Invalidate(t.Context(), key))
		wantFresh(t, p.out, 0, want)
	}
}

func TestPeekLoadsNoInput(t *testing.T) {
	srv, db := startRedis(t), new(database)
	cfg := config{Name: "c", Load: db.load}
	first := joinSite(t, srv, cfg, new(database))
	wantRows(t, first.top, 1, 2)
	harness.AwaitStores(first.middle, first.rows.Cache)
	srv.Do("del", "tc:c:2")
	other := joinSite(t, srv, cfg, new(database))
	equal(t, "Peek with every input in Redis", peek(t, other.top, 1), "row 1 from l2")
	equal(t, "Peek without one", peek(t, other.top, 2), "nothing")
	equal(t, "loads", db.calls(), 2)
}
