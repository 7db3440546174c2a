package tiered_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func getStrict(t *testing.T, c *tiered.Cache[int, string], key int) string {
	value, err := c.GetStrict(t.Context(), key)
	if err != nil {
		return describe(tiered.Result[string]{}, err)
	}
	return value
}

func startStrict(t *testing.T, c *tiered.Cache[int, string], key int) <-chan string {
	return inBackground(func() string { return getStrict(t, c, key) })
}

func TestGetStrictSeesAnotherProcesssWriteAndLeavesOtherReadsAlone(t *testing.T) {
	srv, db := startRedis(t), new(database)
	cfg := config{Load: db.load, Bloom: &bloom.Config[int]{Keys: func(context.Context) iter.Seq2[int, error] { return stream(0, 10) }, Capacity: 1000, VerifyRate: off}}
	writer, other := join(t, srv, cfg), join(t, srv, cfg)
	wantFresh(t, other, 1, row(1))
	equal(t, "GetStrict of a cached row", getStrict(t, other.Cache, 1), row(1))
	equal(t, "loads", db.calls(), 1)

	other.link.HoldFeed()
	db.write(1, "new")
	noError(t, writer.Invalidate(t.Context(), 1, 50))
	updated, inserted := startStrict(t, other.Cache, 1), startStrict(t, other.Cache, 50)
	wantWaiting(t, updated)
	wantRead(t, other, 1, "row 1 from l1")
	other.link.Heal()
	wantResult(t, updated, "new")
	wantResult(t, inserted, row(50))
}

func TestGetStrictWithoutAFeedGoesToTheDatabaseThroughEveryLayer(t *testing.T) {
	srv, db := startRedis(t), new(database)
	page := new(database) // It only pauses the outer loader.
	p := join(t, srv, config{Load: db.load})
	out := openReady(t, config{Name: "out", L2: p.store, LoadTimeout: forever, Load: func(ctx context.Context, key int) (string, error) {
		value, err := p.Get(ctx, key)
		_, _ = page.load(ctx, key)
		return value, err
	}})
	p.store.SetBypass(true)
	wantFresh(t, p, 1, row(1))
	db.write(1, "new")

	reached, resume := page.pauseNext()
	ordinary := startRead(t, out, 1)
	receive(t, reached)
	equal(t, "GetStrict beside an ordinary load", getStrict(t, out, 1), "new")
	resume()
	wantResult(t, ordinary, "row 1 from loader")
	wantRead(t, out, 1, "new from l1")
}

func TestGetStrictGivesNoStaleValueOrSubstitute(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off, Fallback: policy{Substitute: substitute}})
		wantRows(t, c, 1, 2)
		pass(time.Hour)
		db.write(1, "new")
		equal(t, "an expired row", getStrict(t, c, 1), "new")
		equal(t, "a missing row", getStrict(t, c, -1), "not found")
		db.failWith(errDatabase)
		equal(t, "an expired row that fails to load", getStrict(t, c, 2), "database error")
		equal(t, "a new row that fails to load", getStrict(t, c, 3), "database error")
		wantRead(t, c, 2, "row 2 from l1, stale")
	})
}

func TestGetStrictDoesNotTakeAResultThatExpiredBeforeItBegan(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, TTL: time.Second, StaleWhileRevalidate: time.Hour})
		reached, resume := db.pauseNext()
		ordinary := startRead(t, c, 1)
		receive(t, reached)
		pass(2 * time.Second)
		db.write(1, "new")
		strict := startStrict(t, c, 1)
		wantWaiting(t, strict)
		resume()
		wantResult(t, ordinary, "row 1 from loader, stale")
		wantResult(t, strict, "new")
	})
}

func TestGetStrictThatJoinsALoadFromAStaleValueLoadsAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, page := new(database), new(database)
		in := open(t, config{Load: db.load, Jitter: off})
		out := open(t, config{Load: func(ctx context.Context, key int) (string, error) {
			value, err := in.Get(ctx, key)
			_, _ = page.load(ctx, key)
			return value, err
		}})
		wantRows(t, in, 1, 2)
		pass(time.Hour)
		db.write(1, "new")
		db.write(2, "new")
		equal(t, "GetStrict on its own", getStrict(t, out, 2), "new")
		equal(t, "its loads", page.calls(), 1)

		reached, resume := page.pauseNext()
		db.failWith(errDatabase)
		ordinary := startRead(t, out, 1)
		receive(t, reached)
		db.failWith(nil)
		strict := startStrict(t, out, 1)
		wantWaiting(t, strict)
		resume()
		wantResult(t, ordinary, "row 1 from loader, stale")
		wantResult(t, strict, "new")
	})
}

func TestGetStrictLeavesTheReadsThatQueueWithItTheirStaleInputs(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db, page := new(database), new(database)
		in := open(t, config{LoadMany: db.loadMany, Jitter: off})
		out := open(t, config{Limiter: ceiling(t, limiter.Config{MaxInFlight: 1}), LoadMany: func(ctx context.Context, keys []int) (map[int]string, error) {
			_, _ = page.loadMany(ctx, keys)
			return in.GetMany(ctx, keys)
		}})
		above := open(t, config{Load: out.Get})
		wantRows(t, in, span(0, 6)...)
		pass(time.Hour)
		db.failWith(errDatabase)

		reached, resume := page.pauseNext()
		first := startRead(t, out, 0)
		receive(t, reached)
		var ordinary, strict []<-chan string
		for _, key := range []int{1, 2, 3} {
			ordinary = append(ordinary, startRead(t, out, key))
		}
		pass(time.Millisecond)
		// The last of these has a strict loader join an ordinary flight.
		strict = append(strict, startStrict(t, out, 4), startStrict(t, out, 5), startStrict(t, above, 3))
		pass(time.Millisecond)
		resume()
		wantResult(t, first, "row 0 from loader, stale")
		for i, read := range ordinary {
			wantResult(t, read, row(i+1)+" from loader, stale")
		}
		for _, read := range strict {
			wantResult(t, read, "database error")
		}
		batches := slices.DeleteFunc(page.sizes(), func(size int) bool { return size == 1 })
		equal(t, "the sizes of the ordinary batch and the strict one", fmt.Sprint(batches), "[2 2]")
	})
}
