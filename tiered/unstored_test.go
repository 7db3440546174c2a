package tiered_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestProcessesWaitOnlyOnceForAResultThatIsNotStored(t *testing.T) {
	for name, tc := range map[string]struct {
		store l2.Config
		cfg   config
		err   error
	}{
		"too large":            {store: l2.Config{MaxValueBytes: 1}},
		"with no time to live": {cfg: config{TTLFor: lasting(0)}},
		"an absence":           {cfg: config{MaxNotFound: off}, err: tiered.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			srv := startRedis(t)
			var loads atomic.Int64
			first, rest := make(chan struct{}), make(chan struct{})
			tc.cfg.Load = func(context.Context, int) (string, error) {
				if loads.Add(1) == 1 {
					<-first
				} else {
					<-rest
				}
				return "row", tc.err
			}
			var reads []<-chan string
			for i := range 5 {
				p := joinWith(t, srv, tc.store, tc.cfg)
				reads = append(reads, startRead(t, p, 1))
				redistest.Eventually(t, fmt.Sprint("process ", i, " to load or wait"), func() bool {
					return loads.Load() == 1 && (i == 0 || p.Stats().Loads.LeaseWaits == 1)
				})
			}
			close(first)
			redistest.Eventually(t, "the others to load side by side", func() bool { return loads.Load() == 5 })
			close(rest)
			for _, read := range reads {
				wantResult(t, read, describe(tiered.Result[string]{Value: "row", Source: tiered.SourceLoader}, tc.err))
			}
		})
	}
}

func TestOversizedValueIsReported(t *testing.T) {
	p := joinWith(t, startRedis(t), l2.Config{MaxValueBytes: 5}, config{Load: new(database).load})
	wantRead(t, p, 1, "row 1 from loader")
	wantNoWarning(t, p.Stats())
	wantRows(t, p.Cache, 10, 11)
	wantWarning(t, p.Stats(), "MaxValueBytes, which is 5")
}

func TestWriteToAClosedStoreIsErrClosed(t *testing.T) {
	p := join(t, startRedis(t), config{})
	noError(t, p.store.Close())
	wantError(t, p.store.Invalidate(t.Context(), "c", "1"), l2.ErrClosed)
	wantError(t, p.Invalidate(t.Context(), 1), l2.ErrClosed)
}
