package tiered_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestWriterDoesNotJoinABuildFromAStaleRow(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, builds := new(database), new(database)
		rows := open(t, config{Load: db.load, TTL: time.Second})
		page := open(t, config{Load: func(ctx context.Context, key int) (string, error) {
			defer func() { _, _ = builds.load(ctx, key) }()
			return rows.Get(ctx, key)
		}})
		wantRows(t, rows, 1)
		pass(2 * time.Second)
		db.failWith(errDatabase)
		reached, resume := builds.pauseNext()
		early := startRead(t, page, 1)
		receive(t, reached)
		db.failWith(nil)
		db.write(1, "new")
		noError(t, rows.Invalidate(t.Context(), 1))
		late := startRead(t, page, 1)
		wantWaiting(t, late)
		resume()
		receive(t, early)
		wantResult(t, late, "new from loader")
	})
}

// These are the steps of two overlapping calls of Set in a cache without Redis. No hook of a user lies between them.
func TestOverlappingSetsEndThePage(t *testing.T) {
	values := local.ValuesOf[string]()
	rows, err := local.NewTier(l1.Config{}, values)
	noError(t, err)
	defer rows.L1().Close()
	entry := func(digest uint64) *local.Entry {
		e := values.New()
		e.Digest, e.FreshUntil, e.TrustedUntil, e.Deadline = digest, mono.Never, mono.Never, mono.Never
		return e
	}
	var id keys.ID
	a, page := entry(1), entry(5)
	rows.Drop(id)
	rows.Drop(id)
	rows.Replace(id, a)
	page.BuildOn([]local.Input{rows.InputOf("1", rows.Watch(id), a)})
	rows.Replace(id, entry(3))
	equal(t, "the page's being current", page.InputsAreCurrent(), false)
}

func TestUntrackedReadsWithoutAFeedUseTheTiers(t *testing.T) {
	srv, db := startRedis(t), new(database)
	var p layers
	p = joinLayers(t, srv, config{Load: db.load}, config{Load: func(ctx context.Context, _ int) (string, error) { return p.in.Get(tiered.Untracked(ctx), 1) }})
	wantFresh(t, p.in, 1, "row 1")
	p.in.loseFeed(t)
	for key := range 10 {
		wantFresh(t, p.out, key, "row 1")
	}
	equal(t, "loads of the row", db.calls(), 1)
}

func TestBatchesOfTwoProcessesMayReadEachOther(t *testing.T) {
	srv := startRedis(t)
	var bothLoading sync.WaitGroup
	bothLoading.Add(2)
	start := func() (caches *[2]*tiered.Cache[int, string]) {
		caches = new([2]*tiered.Cache[int, string])
		store := join(t, srv, config{}).store
		for i := range caches {
			caches[i] = openReady(t, config{Name: fmt.Sprint("b", i), L2: store, LoadTimeout: 6 * time.Second, LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
				var err error
				if len(keys) > 1 {
					bothLoading.Done()
					bothLoading.Wait()
					_, err = caches[1-i].Get(ctx, 1)
				}
				rows, _ := new(database).loadMany(ctx, keys)
				return rows, err
			}})
		}
		return caches
	}
	a, b := start(), start()
	other := startRows(t, a[0], 1, 2)
	wantRows(t, b[1], 1, 2)
	wantResult(t, other, nil)
}

func TestFailingInputIsLoadedOnceForEachLevel(t *testing.T) {
	srv := startRedis(t)
	for _, depth := range []int{1, 2, 4, 8} {
		var fails atomic.Bool
		var builds, queries atomic.Int64
		name := fmt.Sprint("chain", depth)
		start := func() (p process[int, string]) {
			p = join(t, srv, config{Name: name, Load: func(ctx context.Context, key int) (string, error) {
				if builds.Add(1); key > 0 {
					return p.Get(ctx, key-1)
				}
				if queries.Add(1); fails.Load() {
					return "", fmt.Errorf("%w: one bad row", tiered.ErrInvalidKey)
				}
				return "root", nil
			}})
			return p
		}
		wantFresh(t, start(), depth, "root")
		srv.Do("del", "tc:"+name+":0")
		fails.Store(true)
		builds.Store(0)
		queries.Store(0)
		p := start()
		took := timed(func() { lookup(t, p, depth) })
		if queries.Load() > int64(depth)+1 {
			t.Errorf("depth %d: one read made %d queries and %d loader calls in %v", depth, queries.Load(), builds.Load(), took)
		}
	}
}

func TestOutageOfTheDatabaseLeavesThePageInRedis(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	start := func() (p layers) {
		p = joinLayers(t, srv, config{Load: db.load, TTL: brief}, config{Load: counting(builds, func(ctx context.Context, key int) (string, error) { return p.in.Get(ctx, key) })})
		return p
	}
	wantFresh(t, start().out, 1, "row 1")
	time.Sleep(2 * brief)
	db.failWith(errDatabase)
	b := start()
	wantRead(t, b.out, 1, "row 1 from l2, stale")
	time.Sleep(3 * brief)
	for range 10 {
		lookup(t, b.out, 1)
	}
	if !outInRedis(srv) || builds.calls() > 1 {
		t.Errorf("in Redis: %v; rebuilds: %d; last read: %s", outInRedis(srv), builds.calls()-1, lookup(t, b.out, 1))
	}
}

func TestCheckKeepsToPatience(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := joinLayers(t, srv, config{Load: db.load, L1: withoutL1, LoadTimeout: 2 * forever},
		config{L1: l1.Config{TTL: brief}, Fallback: fallback.Policy[int, string]{Patience: 50 * time.Millisecond}})
	wantFresh(t, p.out, 1, "row 1")
	time.Sleep(2 * brief)
	srv.Do("del", "tc:c:1")
	db.slowTo(time.Hour)
	wantResult(t, startRead(t, p.out, 1), "row 1 from l1, stale")
}

func TestWarmTriesSmallerBatchesIfOneReadsTooMuch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		rows := open(t, config{LoadMany: new(database).loadMany})
		pages := open(t, config{L1: l1.Config{MaxBytes: 64 << 20}, LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
			var wanted []int
			built := map[int]string{}
			for _, key := range keys {
				wanted, built[key] = append(wanted, span(10*key, 10*key+10)...), "page"
			}
			return built, errorOf(rows.GetMany(ctx, wanted))
		}})
		noError(t, errorOf(pages.Warm(t.Context(), stream(0, 200), options{})))
	})
}

func TestInputThatIsNeverCachedIsLoadedOnceForARead(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := joinLayers(t, srv, config{Load: db.load, TTLFor: func(int, string) time.Duration { return 0 }}, config{})
	for range 10 {
		wantFresh(t, p.out, 1, "row 1")
	}
	equal(t, "loads", db.calls(), 10)
}

func TestMiddleWithALongerL1TTLIsUsedFromL1(t *testing.T) {
	srv, db, builds := startRedis(t), new(database), new(database)
	rows := join(t, srv, config{Load: db.load, L1: l1.Config{TTL: 10 * time.Second}})
	middle := join(t, srv, config{Name: "middle", L1: l1.Config{TTL: time.Minute}, Load: counting(builds, rows.Get)}) // Another store.
	top := open(t, config{Load: func(ctx context.Context, _ int) (string, error) { return middle.Get(ctx, 1) }})
	for key := range 10 {
		wantFresh(t, top, key, "row 1")
	}
	equal(t, "builds of the middle", builds.calls(), 1)
}

func checksKey[K comparable](t *testing.T, srv *redistest.Server, name string, key K) {
	t.Helper()
	start := func() *tiered.Cache[int, string] {
		in := joinWith(t, srv, l2.Config{}, tiered.Config[K, string]{Name: name, Load: func(context.Context, K) (string, error) { return "row", nil }})
		return openReady(t, config{Name: name + "-page", L2: in.store, Load: func(ctx context.Context, _ int) (string, error) { return in.Get(ctx, key) }})
	}
	first := start()
	lookup(t, first, 1)
	if got := lookup(t, start(), 1); got != "row from l2" {
		t.Errorf("%s: %q, warnings %q", name, got, first.Stats().Warnings)
	}
}

func TestInputWithAnyKindOfKeyPassesItsCheck(t *testing.T) {
	srv := startRedis(t)
	type pair struct {
		A string
		B int
	}
	type dated struct {
		A string
		D time.Time
	}
	checksKey(t, srv, "string", "a b:c\xff")
	checksKey(t, srv, "empty", "")
	checksKey(t, srv, "pair", pair{"a:b", 1})
	checksKey(t, srv, "uuid", [16]byte{1})
	checksKey(t, srv, "utc", time.Unix(5, 0).UTC())
	checksKey(t, srv, "local", time.Unix(5, 0))
	checksKey(t, srv, "zone", time.Unix(5, 0).In(time.FixedZone("x", 3600)))
	checksKey(t, srv, "dated", dated{"a", time.Unix(5, 0).UTC()})
}
