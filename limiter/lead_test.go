package limiter_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

// leasedLoad takes a permit, spends roundTrip on a lease, and then runs a query. It reports whether
// the load had a place, and for how long at most it held a lease before its query.
func (g gate) leasedLoad(db *database, roundTrip, query time.Duration) (loaded bool, idleLease time.Duration) {
	var request seam.Request
	for began := time.Now(); ; request.Waited = time.Since(began) {
		p, err := seam.Reveal(g.Limiter).Admit(request)
		if err != nil {
			return false, idleLease
		}
		time.Sleep(roundTrip)
		leased := time.Now()
		started := p.Start(1)
		idleLease = max(idleLease, time.Since(leased))
		if started {
			db.query(query)
		}
		if p.Release(); started {
			return true, idleLease
		}
	}
}

func TestP15SlowRedisLeavesTheSlotsAndTokensToTheDatabase(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		cfg              limiter.Config
		perSecond        float64
		roundTrip, query time.Duration
	}{
		"quick database": {limiter.Config{Rate: 500, MaxInFlight: 12}, 300, 50 * ms, 3 * ms},
		"busy slots":     {limiter.Config{Rate: 1000, MaxInFlight: 12}, 500, 20 * ms, 20 * ms},
		"one slot":       {limiter.Config{Rate: 160, MaxInFlight: 1}, 100, 80 * ms, 3 * ms},
		"small bucket":   {limiter.Config{Rate: 160, Burst: 4}, 100, 80 * ms, 3 * ms},
	} {
		withGate(t, tc.cfg, func(t *testing.T, g gate) {
			var db database
			var wg sync.WaitGroup
			var refused atomic.Int64
			rng, loads := rand.New(rand.NewPCG(1, 2)), int(5*tc.perSecond)
			for range loads {
				time.Sleep(time.Duration(rng.ExpFloat64() / tc.perSecond * 1e9))
				roundTrip, query := tc.roundTrip+time.Duration(rng.Int64N(int64(tc.roundTrip/4))), time.Duration(rng.ExpFloat64()*float64(tc.query))
				wg.Go(func() {
					if loaded, _ := g.leasedLoad(&db, roundTrip, query); !loaded {
						refused.Add(1)
					}
				})
			}
			wg.Wait()
			if most := g.Stats().Config.MaxInFlight; refused.Load() > 0 || db.peak > most {
				t.Errorf("%s: %d of %d loads were refused, and %d ran at once; want none, and at most %d", name, refused.Load(), loads, db.peak, most)
			}
		})
	}
}

func TestLoadsThatSuddenlyHangLeaveNoLeaseWaitingForLong(t *testing.T) {
	const roundTrip = 50 * time.Millisecond
	withGate(t, limiter.Config{MaxInFlight: 2, MaxWait: time.Minute}, func(t *testing.T, g gate) {
		var db database
		for range 20 {
			g.leasedLoad(&db, roundTrip, time.Millisecond)
		}
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				if loaded, idleLease := g.leasedLoad(&db, roundTrip, time.Second); !loaded || idleLease > 2*roundTrip {
					t.Errorf("loaded is %v, after a lease that waited for %v; want true, after %v at most", loaded, idleLease, 2*roundTrip)
				}
			})
		}
		if wg.Wait(); db.peak != 2 {
			t.Errorf("%d loads ran at once, want 2", db.peak)
		}
	})
}
