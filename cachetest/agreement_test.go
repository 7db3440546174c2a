package cachetest_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func wantDisagreement(t *testing.T, processes []*l2.Store, lines ...string) {
	t.Helper()
	want := "cachetest: what is cached disagrees with its loader:\n" + strings.Join(lines, "\n") + "\n"
	if got, _ := record(t, func(tb testing.TB) { cachetest.CheckAgreement(tb, processes...) }); got != want {
		t.Errorf("the failure is:\n%s\nwant:\n%s", got, want)
	}
}

func TestEachKeyWithoutItsInvalidationIsNamed(t *testing.T) {
	redis, db := cachetest.StartRedis(t), new(database)
	stores := []*l2.Store{redis.Store(patient), redis.Store(patient)}
	a, b := newCache(t, stores[0], config{Load: db.load}), newCache(t, stores[1], config{Load: db.load})
	for _, key := range []string{"same", "changed", "deleted", "reordered"} {
		db.Store(key, user{"secret", []string{"x", "y"}})
	}
	cachetest.Settle(t, stores...)
	read(t, a, "same", "changed", "deleted", "reordered", "new\n")
	read(t, b, "changed")
	if got := cachetest.CheckAgreement(t, stores...); got != 5+1+2*5 {
		t.Errorf("%d answers were compared, want the 6 in memory, and the 5 in Redis for each process", got)
	}

	db.Store("changed", user{"other secret", []string{"x", "y"}})
	db.Store("reordered", user{"secret", []string{"y", "x"}})
	db.Store("new\n", user{})
	db.Delete("deleted")
	for range 2 { // It repairs nothing.
		wantDisagreement(t, stores,
			`cache "users", key "changed", in Redis and process 1 and process 2: the value differs at Name`,
			`cache "users", key "deleted", in Redis and process 1: the row no longer exists`,
			`cache "users", key "new\n", in Redis and process 1: the row exists, but was cached as not found`,
			`cache "users", key "reordered", in Redis and process 1: the value differs in the order of a list, a time's zone, or nil against empty`)
	}
	must(t, b.Invalidate(t.Context(), "changed", "deleted", "reordered", "new\n"))
	cachetest.CheckAgreement(t, stores...)
}

func TestEachTierIsCheckedByItself(t *testing.T) {
	type pair struct {
		Tenant string
		ID     int
	}
	var version atomic.Int64
	redis, cfg := cachetest.StartRedis(t), tiered.Config[pair, int64]{Load: func(context.Context, pair) (int64, error) { return version.Load(), nil }}
	store := redis.Store(l2.Config{Timeout: patient.Timeout, Prefix: "app"})
	c := newCache(t, store, cfg)
	cfg.Name, cfg.L1 = "remote", l1.Config{Disabled: true}
	remote := newCache(t, store, cfg)
	cachetest.Settle(t, store)
	read(t, c, pair{"a", 1})
	read(t, remote, pair{"b", 2})
	cachetest.Settle(t, store)
	must(t, redis.Client().Del(t.Context(), "app:users:a:1").Err())

	version.Add(1)
	wantDisagreement(t, []*l2.Store{store},
		`cache "remote", key "b:2", in Redis: the value differs`,
		`cache "users", key "a:1", in process 1: the value differs`)
}

func TestBuiltValueIsComparedWithTheLoadersOfItsInputs(t *testing.T) {
	store, db := cachetest.StartRedis(t).Store(patient), new(database)
	users := newCache(t, store, config{Load: db.load})
	pages := newCache(t, store, tiered.Config[int, string]{Name: "pages", Load: func(ctx context.Context, _ int) (string, error) {
		u, err := users.Get(ctx, "ann")
		return u.Name, err
	}})
	db.Store("ann", user{Name: "old"})
	cachetest.Settle(t, store)
	read(t, pages, 7)

	db.Store("ann", user{Name: "new"})
	wantDisagreement(t, []*l2.Store{store},
		`cache "pages", key "7", in Redis and process 1: the value differs`,
		`cache "users", key "ann", in Redis and process 1: the value differs at Name`)
	must(t, users.Invalidate(t.Context(), "ann")) // The page stays in Redis, but no read would take it.
	cachetest.CheckAgreement(t, store)
}

func TestFieldThatChangesWithEveryLoadIsOverlooked(t *testing.T) {
	type row struct{ Version, Load int64 }
	var version, loads atomic.Int64
	store := cachetest.StartRedis(t).Store(patient)
	c := newCache(t, store, tiered.Config[int, row]{Load: func(context.Context, int) (row, error) { return row{version.Load(), loads.Add(1)}, nil }})
	cachetest.Settle(t, store)
	read(t, c, 1)
	cachetest.CheckAgreement(t, store)
	version.Add(1)
	wantDisagreement(t, []*l2.Store{store}, `cache "users", key "1", in Redis and process 1: the value differs at Version`)
}

func TestWhatCannotBeComparedIsSaid(t *testing.T) {
	store := cachetest.StartRedis(t).Store(patient)
	c := newCache(t, store, config{})
	cachetest.Settle(t, store)
	_, err := c.GetOrLoad(t.Context(), "ann", func(context.Context) (user, error) { return user{}, nil })
	must(t, err)
	compared := -1
	failures, logs := record(t, func(tb testing.TB) { compared = cachetest.CheckAgreement(tb, store) })
	if want := `cache "users": not compared: the cache has neither Load nor LoadMany (2 answers)`; compared != 0 || failures != "" || !strings.Contains(logs, want) {
		t.Errorf("%d answers were compared, with the failures %q and the log %q; want only a log of %q", compared, failures, logs, want)
	}

	broken := newCache(t, store, config{Name: "broken", Load: func(context.Context, string) (user, error) { return user{}, errors.New("no connection") }})
	must(t, broken.Set(t.Context(), "ann", user{}))
	wantFailure(t, `cache "broken": key "ann" could not be loaded: no connection`, func(tb testing.TB) { cachetest.CheckAgreement(tb, store) })
}
