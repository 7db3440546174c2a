package tiered_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func startReadUnder(ctx context.Context, c reader, key int) <-chan string {
	return inBackground(func() string { return describe(c.Lookup(ctx, key)) })
}

func TestWithStrictSeesEveryEarlierWriteForOneHeartbeat(t *testing.T) {
	srv, db := startRedis(t), new(database)
	writer, other := joinLayers(t, srv, config{Load: db.load}, config{}), joinLayers(t, srv, config{Load: db.load}, config{})
	for _, key := range []int{1, 2} {
		wantFresh(t, other.out, key, row(key))
	}
	other.in.link.HoldFeed()
	db.write(1, "new")
	noError(t, writer.in.Invalidate(t.Context(), 1))
	request := tiered.WithStrict(t.Context())
	first := startReadUnder(request, other.in, 2)
	wantWaiting(t, first)
	wantRead(t, other.out, 1, "row 1 from l1")
	other.in.link.Heal()
	wantResult(t, first, "row 2 from l1")

	other.in.link.HoldFeed() // Any further heartbeat would wait.
	wantResult(t, startReadUnder(request, other.out, 1), "new from loader")
	wantResult(t, startReadUnder(request, other.out, 2), "row 2 from l1")
	wantResult(t, inBackground(func() string { return fmt.Sprint(other.in.GetMany(request, []int{1, 3})) }), "map[1:new 3:row 3] <nil>")

	strict := openReady(t, config{Name: "strict", L2: writer.in.store, Strict: true, Load: db.load})
	wantResult(t, startReadUnder(request, strict, 4), "row 4 from loader")
	writer.in.link.HoldFeed()
	ownHeartbeats := []<-chan string{
		startReadUnder(request, strict, 4),
		startReadUnder(tiered.WithStrict(request), other.in, 2),
		inBackground(func() string { return fmt.Sprint(other.in.GetStrict(request, 2)) }),
	}
	for _, read := range ownHeartbeats {
		wantWaiting(t, read)
	}
	other.in.link.Heal()
	writer.in.link.Heal()
	for _, read := range ownHeartbeats {
		receive(t, read)
	}
}

func TestWithStrictWaitsForEachStore(t *testing.T) {
	srv, db := startRedis(t), new(database)
	writer, rows, elsewhere := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load}), join(t, srv, config{Name: "elsewhere", Load: db.load})
	pages := openReady(t, config{Name: "pages", L2: elsewhere.store, LoadTimeout: forever, Load: rows.Get})
	wantFresh(t, pages, 1, row(1))
	rows.link.HoldFeed()
	db.write(1, "new")
	noError(t, writer.Invalidate(t.Context(), 1))

	request := tiered.WithStrict(t.Context())
	wantResult(t, startReadUnder(request, elsewhere, 2), "row 2 from loader")
	page := startReadUnder(request, pages, 1)
	wantWaiting(t, page)
	rows.link.Heal()
	wantResult(t, page, "new from loader")
}

func TestWithStrictWithoutAFeedLoadsEachRead(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	wantRows(t, p.Cache, 1, 2)
	p.store.SetBypass(true)
	request := tiered.WithStrict(t.Context())
	for _, key := range []int{1, 2} {
		db.write(key, "new")
		wantResult(t, startReadUnder(request, p, key), "new from loader")
	}
}

func TestWithStrictGivesNoStaleValueOrSubstitute(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off, Fallback: policy{Substitute: substitute}})
		wantRows(t, c, 1)
		pass(time.Hour)
		db.failWith(errDatabase)
		request := tiered.WithStrict(t.Context())
		wantResult(t, startReadUnder(request, c, 1), "database error")
		wantResult(t, startReadUnder(request, c, 2), "database error")
		_, found := c.Peek(request, 1)
		equal(t, "Peek finds the stale value", found, false)
		wantRead(t, c, 1, "row 1 from l1, stale")
	})
}

func TestReadsUnderALoadersOwnWithStrictAreStillItsInputs(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		in := open(t, config{Load: db.load})
		out := open(t, config{Load: func(ctx context.Context, key int) (string, error) { return in.Get(tiered.WithStrict(ctx), key) }})
		wantRows(t, out, 1)
		db.write(1, "new")
		noError(t, in.Invalidate(t.Context(), 1))
		wantRead(t, out, 1, "new from loader")
	})
}
