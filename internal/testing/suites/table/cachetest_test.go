package table_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

const createScores = "CREATE TABLE scores (id bigint PRIMARY KEY, points bigint NOT NULL)"

type score struct{ ID, Points int64 }

func TestFirstReadAfterSettleHasEveryCommit(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec(createScores, "INSERT INTO scores VALUES (1, 0)")
		a, b := w.newStore(), w.newStore()
		var caches []*tiered.Cache[int64, score]
		for _, db := range []*table.DB{w.openWith(w.sql, a), w.openWith(w.sql, b)} {
			caches = append(caches, table.Row[int64, score](db, by("scores", "id")))
			w.start(db)
		}
		for points := range int64(4) {
			w.exec(fmt.Sprint("UPDATE scores SET points = ", points))
			cachetest.Settle(t, a, b)
			for _, c := range caches {
				want(t, c, 1, score{1, points})
			}
		}
		cachetest.CheckAgreement(t, a, b)
	})
}

func TestCheckOfBuiltValuesWaitsForTheCeiling(t *testing.T) {
	t.Parallel()
	const pages, inputs = 10, 10
	w := newWorld(t, sqlite)
	w.exec(createScores)
	store := w.newStore()
	db := w.openWith(w.sql, store, func(cfg *table.Config) { cfg.Limits = limiter.Config{Rate: 200, Burst: 2, MaxInFlight: 2} })
	scores := table.Count[int64](db, by("scores", "id"))
	sums := table.Derive(db, "sums", func(ctx context.Context, page int64) (sum int64, _ error) {
		for id := range int64(inputs) {
			count, err := scores.Get(ctx, page+id)
			if err != nil {
				return 0, err
			}
			sum += count
		}
		return sum, nil
	})
	w.start(db)
	cachetest.Settle(t, store)
	for page := range int64(pages) {
		await(t, sums, page, 0)
	}
	if cachetest.CheckAgreement(t, store) == 0 {
		t.Error("Nothing was compared.")
	}
}

func TestRowsThatNobodyDeliversKeepAProcessUnsettled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sqlite)
	store := w.newStore()
	box, err := outbox.New(w.sql, store, outbox.Config{Dialect: w.dialect, Logger: w.logger()})
	must(t, err)
	must(t, box.Install(t.Context()))
	cachetest.Settle(t, store)
	must(t, box.Add(t.Context(), w.sql, outbox.Clear("scores")))

	const cause = "its outbox has 1 undelivered rows, and no process is delivering them"
	redistest.Eventually(t, "the cause to be named", func() bool {
		err := seam.Reveal(store).Probe().Unsettled(t.Context())
		if err == nil {
			t.Fatal("The process has settled.")
		}
		return strings.Contains(err.Error(), cause)
	})
	runtime.KeepAlive(box)
}
