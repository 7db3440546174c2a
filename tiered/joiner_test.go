package tiered_test

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/fallback"
)

func TestWriterDoesNotJoinABuildFromAStaleCopyOfWhatItWrote(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db, builds := new(database), new(database)
		rows := with(config{Load: db.load, TTL: brief, Fallback: fallback.Policy[int, string]{StaleIfError: time.Hour}})
		page := with(config{Name: "page", Load: func(ctx context.Context, key int) (string, error) {
			defer func() { _, _ = builds.load(ctx, key) }()
			return rows.Get(ctx, key)
		}})
		noError(t, errorOf(rows.Get(t.Context(), 1)))
		time.Sleep(brief)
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
		wantResult(t, early, "row 1 from loader, stale")
		wantResult(t, late, "new from loader")
	})
}
