package tiered_test

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// layers is a process with a cache of rows, and a cache that is built from that.
type layers struct {
	in  process[int, string]
	out *tiered.Cache[int, string]
}

func joinLayers(t *testing.T, srv *redistest.Server, in, out config) layers {
	t.Helper()
	p := join(t, srv, in)
	out.Name, out.L2, out.LoadTimeout = "out", p.store, 2*forever
	if out.Load == nil {
		out.Load = p.Get
	}
	return layers{p, openReady(t, out)}
}

// joinUntracked is joinLayers for an outer cache that is invalidated by hand.
func joinUntracked(t *testing.T, srv *redistest.Server, db *database) (l layers) {
	t.Helper()
	l = joinLayers(t, srv, config{Load: db.load}, config{Load: func(ctx context.Context, key int) (string, error) {
		return l.in.Get(tiered.Untracked(ctx), key)
	}})
	return l
}

func (l layers) invalidate(t *testing.T, key int) {
	t.Helper()
	noError(t, l.in.Invalidate(t.Context(), key))
	noError(t, l.out.Invalidate(t.Context(), key))
}

func outInRedis(srv *redistest.Server) bool { return srv.Do("exists", "tc:out:1") == int64(1) }

func TestUntrackedReadWaitsForTheFeed(t *testing.T) {
	srv, db := startRedis(t), new(database)
	a, b := joinUntracked(t, srv, db), joinUntracked(t, srv, db)
	wantFresh(t, b.in, 1, row(1))

	b.in.link.HoldFeed()
	db.write(1, "new")
	a.invalidate(t, 1)
	read := startRead(t, b.out, 1)
	wantWaiting(t, read)
	b.in.link.Heal()
	wantResult(t, read, "new from loader")
	wantFresh(t, a.out, 1, "new")
}

func TestValueBuiltFromAStaleOneIsStaleAndNotKept(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := joinLayers(t, srv, config{Load: db.load, TTL: brief, StaleWhileRevalidate: time.Hour}, config{})
	noError(t, errorOf(p.in.Get(t.Context(), 1)))
	db.failWith(errDatabase)
	time.Sleep(brief)
	for range 2 {
		wantRead(t, p.out, 1, "row 1 from loader, stale")
		equal(t, "it is in Redis", outInRedis(srv), false)
	}
	got, err := p.out.Warm(t.Context(), stream(1, 2), options{})
	wantError(t, err, nil, "stale")
	equal(t, "Warm's progress", got, progress{Seen: 1, Failed: 1})
}

func TestStalenessPassesThroughEveryLayerAndEveryKindOfRead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		in := open(t, config{Load: db.load, Jitter: off, Fallback: policy{
			Substitute: func(context.Context, int, error) (string, error) { return "substitute", nil },
		}})
		wantRead(t, in, 1, "row 1 from loader")
		db.failWith(errDatabase)
		pass(time.Hour)
		for _, read := range []func(context.Context, int) (string, error){
			in.Get,
			func(ctx context.Context, key int) (string, error) {
				rows, err := in.GetMany(ctx, []int{key})
				return rows[key], err
			},
			func(ctx context.Context, key int) (string, error) {
				res, _ := in.Peek(ctx, key)
				return res.Value, nil
			},
		} {
			top := open(t, config{Load: open(t, config{Load: read}).Get})
			wantRead(t, top, 1, "row 1 from loader, stale")
			equal(t, "Peek", peek(t, top, 1), "nothing")
		}
		out := open(t, config{Load: in.Get})
		wantRead(t, out, 2, "substitute from loader, stale")

		db.failWith(nil)
		wantRead(t, out, 2, "row 2 from loader")
		wantRead(t, out, 2, "row 2 from l1")
	})
}

func TestStrictCacheIsBuiltFromNoStaleValueOrSubstitute(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		in := open(t, config{Load: db.load, Jitter: off, Fallback: policy{
			Substitute: func(context.Context, int, error) (string, error) { return "substitute", nil },
		}})
		out := open(t, config{Strict: true, Load: open(t, config{Load: in.Get}).Get})
		wantRows(t, in, 1, 2)
		pass(time.Hour)
		db.write(1, "new")
		wantRead(t, out, 1, "new from loader")
		db.failWith(errDatabase)
		wantRead(t, out, 2, "database error")
		wantRead(t, out, 3, "database error")
	})
}

func TestProcessThatIsCutOffTrustsABuiltValueNoLongerThanItsInput(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := joinLayers(t, srv, config{Load: db.load, L1: l1.Config{TTL: time.Second}}, config{L1: l1.Config{TTL: time.Hour}})
	p.in.store.SetBypass(true)
	wantFresh(t, p.in, 1, row(1))
	noError(t, errorOf(p.out.Get(t.Context(), 1)))
	db.write(1, "new")
	eventuallyReads(t, p.out, 1, "new")
}

func TestInnerCacheOfAnotherStoreIsReportedAndAStrictReadWaitsForIt(t *testing.T) {
	srv, db := startRedis(t), new(database)
	writer, in := join(t, srv, config{}), join(t, srv, config{Load: db.load})
	out := joinWith(t, srv, l2.Config{}, config{Name: "out", Load: in.Get})
	wantFresh(t, out, 1, row(1))
	equal(t, "it is in Redis", outInRedis(srv), false)
	in.link.HoldFeed()
	db.write(1, "new")
	noError(t, writer.Invalidate(t.Context(), 1))
	read := startStrict(t, out.Cache, 1)
	wantWaiting(t, read)
	in.link.Heal()
	wantResult(t, read, "new")
	wantWarning(t, out.Stats(), `the cache "c"`, "another l2.Store")
}

func TestInnerCacheWithoutRedisIsReported(t *testing.T) {
	in := open(t, config{Name: "rows", Load: new(database).load})
	out := join(t, startRedis(t), config{Load: in.Get})
	wantFresh(t, out, 1, row(1))
	wantWarning(t, out.Stats(), `the cache "rows"`, "l2.Store or none")
	wantRead(t, out, 1, "row 1 from l1")
	noError(t, in.Set(t.Context(), 1, "new"))
	wantRead(t, out, 1, "new from loader")
}
