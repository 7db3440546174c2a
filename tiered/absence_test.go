package tiered_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
)

func TestAbsenceLastsNotFoundTTLAndIsNeverStale(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for want, cfg := range map[time.Duration]config{
			time.Minute: {TTL: time.Hour}, time.Second: {TTL: time.Second}, 5 * time.Minute: {NotFoundTTL: 5 * time.Minute}, 0: {NotFoundTTL: off},
		} {
			db := new(database)
			cfg.Load = db.load
			c := open(t, cfg)
			wantRead(t, c, -1, "not found")
			db.failWith(errDatabase)
			if want > 0 {
				pass(want - 1)
				wantRead(t, c, -1, "not found")
				pass(1)
			}
			wantRead(t, c, -1, "database error")
		}
	})
}

func TestAbsenceIsSharedAndAnInsertEndsIt(t *testing.T) {
	srv, db := startRedis(t), new(database)
	first, second := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	wantRead(t, first, -1, "not found")
	wantRead(t, second, -1, "not found")
	equal(t, "loads", db.calls(), 1)
	db.write(-1, "inserted")
	noError(t, first.Invalidate(t.Context(), -1))
	wantFresh(t, first, -1, "inserted")
	eventuallyReads(t, second, -1, "inserted")
}

func TestMaxNotFoundBoundsWhatAFloodLeavesInRedis(t *testing.T) {
	t.Parallel()
	for setting, limit := range map[int]int{0: 10_000, 7: 7, off: 0} {
		t.Run(fmt.Sprint(setting), func(t *testing.T) {
			srv, db := startRedis(t), new(database)
			p := join(t, srv, config{LoadMany: db.loadMany, MaxNotFound: setting, NotFoundTTL: time.Hour, L1: l1.Config{Disabled: setting == 0}})
			wantRows(t, p.Cache, span(-limit-50, 0)...)
			equal(t, "entries in Redis", entriesIn(srv), limit)
			if setting != 0 {
				wantRows(t, p.Cache, span(-limit-50, 0)...)
				equal(t, "loads, with the others in L1", db.calls(), 1)
			}
			wantRead(t, p, 1, "row 1 from loader")
			equal(t, "a row is still stored", inRedis(srv, 1), true)
		})
	}
}

func TestMaxNotFoundHasRoomAgainAsAbsencesExpire(t *testing.T) {
	srv := startRedis(t)
	p, key := join(t, srv, config{Load: new(database).load, MaxNotFound: 1, NotFoundTTL: 3 * brief}), 0
	for range 2 {
		redistest.Eventually(t, "an absence to be stored", func() bool {
			key--
			wantRead(t, p, key, "not found")
			return inRedis(srv, key)
		})
	}
}

func TestDeletedRowLeavesRedisEvenWithoutRoomForItsAbsence(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load, TTL: brief, StaleWhileRevalidate: off, MaxNotFound: off})
	wantRead(t, p, 1, "row 1 from loader")
	db.write(1, "")
	redistest.Eventually(t, "the row to be missed", func() bool { return lookup(t, p, 1) == "not found" })
	equal(t, "its last value is in Redis", inRedis(srv, 1), false)
}

func TestFloodOfAbsencesPushesNoValueOutOfL1(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const budget = 128 << 10
		c := open(t, config{LoadMany: new(database).loadMany, L1: l1.Config{MaxBytes: budget}})
		wantRows(t, c, span(0, 200)...)
		wantRows(t, c, span(-3000, 0)...)
		for key := range 200 {
			wantRead(t, c, key, row(key)+" from l1")
		}
		within(t, "L1.Bytes", c.Stats().L1.Bytes, 1, budget)
	})
}
