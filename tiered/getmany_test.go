package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// getRows returns an error unless GetMany gives what an untouched database has.
func getRows(t *testing.T, c *tiered.Cache[int, string], keys ...int) error {
	got, err := c.GetMany(t.Context(), keys)
	want := make(map[int]string, len(keys))
	for _, key := range keys {
		if key >= 0 {
			want[key] = row(key)
		}
	}
	if err == nil && !maps.Equal(got, want) {
		return fmt.Errorf("GetMany = %.200s, want %.200s", fmt.Sprint(got), fmt.Sprint(want))
	}
	return err
}

func wantRows(t *testing.T, c *tiered.Cache[int, string], keys ...int) {
	t.Helper()
	noError(t, getRows(t, c, keys...))
	harness.AwaitStores(c)
}

func startRows(t *testing.T, c *tiered.Cache[int, string], keys ...int) <-chan error {
	return inBackground(func() error { return getRows(t, c, keys...) })
}

// failingBatch returns a LoadMany that fails whenever it is asked for one key.
func failingBatch(bad int, db *database) func(context.Context, []int) (map[int]string, error) {
	return func(ctx context.Context, keys []int) (map[int]string, error) {
		if slices.Contains(keys, bad) {
			return nil, errDatabase
		}
		return db.loadMany(ctx, keys)
	}
}

func failedKeys(t *testing.T, err error) []int {
	t.Helper()
	batch, ok := errors.AsType[*tiered.BatchError[int]](err)
	if !ok {
		t.Fatalf("error = %v, want a *BatchError", err)
	}
	return slices.Sorted(maps.Keys(batch.Failed))
}

func TestGetManyLoadsOnlyWhatIsMissingInOneCall(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load, LoadMany: db.loadMany})
		wantRows(t, c)
		wantRows(t, c, 1, 2, -1, 2, 1, -1)
		wantRows(t, c, span(-2, 501)...)
		wantRows(t, c, span(-2, 501)...)
		wantSizes(t, db, 3, 500)
	})
}

func TestGetManySplitsAtMaxBatch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for setting, limit := range map[int]int{0: 500, 3: 3} {
			db := new(database)
			wantRows(t, open(t, config{LoadMany: db.loadMany, MaxBatch: setting}), span(0, 2*limit+1)...)
			wantSizes(t, db, limit, limit, 1)
		}
	})
}

func TestGetManyAsksRedisOnce(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{LoadMany: db.loadMany, L1: withoutL1})
	wantRows(t, p.Cache, span(0, 1000)...)
	srv.Do("config", "resetstat")
	wantRows(t, p.Cache, span(0, 1000)...)
	equal(t, "reads", callsOf(srv, "get")+callsOf(srv, "mget"), 1)
	wantSizes(t, db, 500, 500)
}

func callsOf(srv *redistest.Server, command string) (n int) {
	_, _ = fmt.Sscanf(srv.Info("cmdstat_"+command), "calls=%d", &n) // There is no line before the first call.
	return n
}

func TestGetManyReturnsWhatItHasWithABatchError(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, tiered.Config[string, string]{Load: func(_ context.Context, key string) (string, error) {
			return key, map[string]error{"absent": tiered.ErrNotFound, "failing": errDatabase}[key]
		}})
		long := strings.Repeat("k", 1025)
		got, err := c.GetMany(t.Context(), []string{"failing", "good", long, "absent"})
		equal(t, "the values", fmt.Sprint(got), "map[good:good]")
		wantError(t, err, errDatabase, "2 of the keys")
		wantError(t, err, tiered.ErrInvalidKey)
		equal(t, "it is ErrNotFound", errors.Is(err, tiered.ErrNotFound), false)
		batch, _ := errors.AsType[*tiered.BatchError[string]](err)
		wantError(t, batch.Failed["failing"], errDatabase)
		wantError(t, batch.Failed[long], tiered.ErrInvalidKey)
	})
}

func TestLoadManysErrorFailsOnlyTheKeyAtFault(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c := with(config{LoadMany: failingBatch(3, new(database)), MaxBatch: 2})
		got, err := c.GetMany(t.Context(), span(0, 6))
		equal(t, "the failed keys", fmt.Sprint(failedKeys(t, err)), "[3]")
		equal(t, "the number of values", len(got), 5)
	})
}

func TestLoadManyMayReorderItsKeysAndReturnOthers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
			slices.Reverse(keys)
			return new(database).loadMany(ctx, append(keys, 99))
		}})
		wantRows(t, c, -1, 1, 2, 3)
		equal(t, "the row that nobody asked for", peek(t, c, 99), "nothing")
	})
}

func TestGetManyFallsBackKeyByKey(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{LoadMany: db.loadMany, Jitter: off, Fallback: policy{Substitute: substitute}})
		wantRows(t, c, span(0, 10)...)
		pass(time.Hour + time.Minute)
		db.slowTo(time.Hour)
		equal(t, "the wait for ten values in hand", timed(func() { wantRows(t, c, span(0, 10)...) }), time.Second)
		db.slowTo(0)
		db.failWith(errDatabase)
		got, err := c.GetMany(t.Context(), []int{1, 20})
		noError(t, err)
		equal(t, "the values", fmt.Sprint(got), "map[1:row 1 20:20 after database error]")
	})
}

func TestGetManyRefreshesStaleKeysAsABatch(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, LoadMany: db.loadMany, Jitter: off})
		wantRows(t, c, span(0, 100)...)
		pass(time.Hour)
		db.slowTo(time.Second)
		equal(t, "the wait", timed(func() { wantRows(t, c, span(0, 100)...) }), 0)
		pass(time.Second)
		wantRead(t, c, 99, "row 99 from l1")
		wantSizes(t, db, 100, 100)
	})
}

func TestGetManySharesLoadsWithOverlappingReads(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: time.Second}
		c := open(t, config{LoadMany: db.loadMany})
		first := startRows(t, c, 1, 2, 3)
		synctest.Wait()
		second, single := startRows(t, c, 2, 3, 4, 5), startRead(t, c, 1)
		wantResult(t, first, nil)
		wantResult(t, second, nil)
		wantResult(t, single, "row 1 from loader")
		wantSizes(t, db, 3, 2)
	})
}

func TestCancelledGetManyReturnsWhatItHasAndLoadsNoMore(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: time.Second}
		c := open(t, config{LoadMany: db.loadMany, MaxBatch: 2})
		got, err := c.GetMany(expiring(t, 1500*time.Millisecond), span(0, 8))
		wantError(t, err, context.DeadlineExceeded)
		equal(t, "the values", fmt.Sprint(got), "map[0:row 0 1:row 1]")
		pass(time.Minute)
		wantSizes(t, db, 2, 2)
	})
}

func TestRefusedGetManyGivesUpAfterOneWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{LoadMany: db.loadMany, MaxBatch: 2, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		db.pauseNext()
		startRead(t, c, -1)
		synctest.Wait()
		equal(t, "the wait", timed(func() {
			err := getRows(t, c, span(0, 100)...)
			wantError(t, err, tiered.ErrOverloaded)
			equal(t, "failed keys", len(failedKeys(t, err)), 100)
		}), 500*time.Millisecond)
	})
}

// readMeanwhile reads a new key every so often until work is done, and wants
// each answered within limit.
func readMeanwhile(t *testing.T, c reader, work <-chan error, every, limit time.Duration) {
	t.Helper()
	for key := -1; ; key-- {
		select {
		case err := <-work:
			noError(t, err)
			within(t, "reads meanwhile", -key, 10, 1<<30)
			return
		case <-time.After(every):
			within(t, "another reader's wait", timed(func() { wantRead(t, c, key, "not found") }), 0, limit)
		}
	}
}

func TestLargeGetManyPacesItselfAndStarvesNobody(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]int{"LoadMany": 100_000, "Load": 2000} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := &database{delay: 5 * time.Millisecond}
				cfg := config{Load: db.load, L1: withoutL1, Limiter: ceiling(t, limiter.Config{Rate: 50, Burst: 1, MaxQueue: 20})}
				if name == "LoadMany" {
					cfg.LoadMany = db.loadMany
				}
				c := open(t, cfg)
				readMeanwhile(t, c, startRows(t, c, span(0, keys)...), 100*time.Millisecond, 200*time.Millisecond)
			})
		})
	}
}

func TestGetManyThatHasBegunWaitsLongerThanMaxWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadMany: new(database).loadMany, MaxBatch: 2, Limiter: ceiling(t, limiter.Config{Rate: 1, Burst: 1})})
		within(t, "the time", timed(func() { wantRows(t, c, span(0, 6)...) }), 2*time.Second, 3*time.Second)
	})
}

func TestGetManyThatRedisFailedInOneWaveDoesNotAskAgain(t *testing.T) {
	srv := startRedis(t)
	p := joinWith(t, srv, l2.Config{Timeout: 3 * brief}, config{LoadMany: new(database).loadMany, MaxBatch: 1})
	_, release := p.link.HoldNext(script(t, srv, "acquire"))
	defer release()
	wantRows(t, p.Cache, 1, 2)
	equal(t, "the read went on to use Redis", inRedis(srv, 2), false)
}

func TestGetManyCountsEachKeyOnceWhereverItIsFound(t *testing.T) {
	db := new(database)
	c := open(t, config{LoadMany: db.loadMany})
	noError(t, errorOf(c.GetMany(t.Context(), []int{1, -1})))
	got, err := c.GetMany(t.Context(), []int{1, -1, 2, 1, -1, 2, -2, -2})
	noError(t, err)
	equal(t, "the rows", fmt.Sprint(got), "map[1:row 1 2:row 2]")
	equal(t, "answers from L1", c.Stats().Reads.L1, tiered.Answers{Fresh: 1, NotFound: 1})
	equal(t, "answers from the loader", c.Stats().Reads.Loader, tiered.Answers{Fresh: 2, NotFound: 2})
}
