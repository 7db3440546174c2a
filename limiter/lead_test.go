package limiter_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

// leasedLoad takes a permit, spends roundTrip on a lease, and then runs a query. It reports whether
// the load had a place, and for how long at most it held a lease before its query.
func (g gate) leasedLoad(db *database, request seam.Request, roundTrip, query time.Duration) (loaded bool, idleLease time.Duration) {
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

// streamLoads makes loads at random for ten seconds. It returns the share that was refused, and
// the longest that one of those took.
func (g gate) streamLoads(db *database, request seam.Request, perSecond float64, roundTrip, query time.Duration) (refused float64, longest time.Duration) {
	var wg sync.WaitGroup
	var mu sync.Mutex
	rng, loads := rand.New(rand.NewPCG(1, uint64(perSecond))), 10*perSecond
	for range int(loads) {
		time.Sleep(time.Duration(rng.ExpFloat64() / perSecond * 1e9))
		roundTrip, query := roundTrip+time.Duration(rng.Int64N(int64(roundTrip/4))), query/2+time.Duration(rng.Int64N(int64(query)))
		wg.Go(func() {
			began := time.Now()
			if loaded, _ := g.leasedLoad(db, request, roundTrip, query); !loaded {
				mu.Lock()
				defer mu.Unlock()
				refused, longest = refused+1/loads, max(longest, time.Since(began))
			}
		})
	}
	wg.Wait()
	return refused, longest
}

func TestSlowLoadsOfOthersKeepOutNoQuickOnesUnderASlowRedis(t *testing.T) {
	const roundTrip = 40 * time.Millisecond
	for name, tc := range map[string]struct {
		slow    seam.Request
		maxWait time.Duration
	}{
		"another tenant's": {seam.Request{Partition: "flood"}, 500 * time.Millisecond},
		"spare ones":       {spare, 100 * time.Millisecond},
	} {
		withGate(t, limiter.Config{Rate: 500, MaxInFlight: 12}, func(t *testing.T, g gate) {
			var db database
			var flood sync.WaitGroup
			defer flood.Wait()
			flood.Go(func() {
				if _, longest := g.streamLoads(&db, tc.slow, 100, roundTrip, 400*time.Millisecond); longest > tc.maxWait+4*roundTrip {
					t.Errorf("%s: one was refused after %v", name, longest)
				}
			})
			if refused, _ := g.streamLoads(&db, demand, 150, roundTrip, 3*time.Millisecond); refused > 0.01 {
				t.Errorf("%s: %.1f%% of the quick loads were refused", name, 100*refused)
			}
		})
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
			refused, _ := g.streamLoads(&db, demand, tc.perSecond, tc.roundTrip, tc.query)
			if most := g.Stats().Config.MaxInFlight; refused > 0 || db.peak > most {
				t.Errorf("%s: %.1f%% of loads were refused, and %d ran at once; want none, and at most %d", name, 100*refused, db.peak, most)
			}
		})
	}
}

func TestLoadsThatSuddenlyHangLeaveNoLeaseWaitingForLong(t *testing.T) {
	const roundTrip = 50 * time.Millisecond
	withGate(t, limiter.Config{MaxInFlight: 2, MaxWait: time.Minute}, func(t *testing.T, g gate) {
		var db database
		for range 20 {
			g.leasedLoad(&db, demand, roundTrip, time.Millisecond)
		}
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				if loaded, idleLease := g.leasedLoad(&db, demand, roundTrip, time.Second); !loaded || idleLease > 2*roundTrip {
					t.Errorf("loaded is %v, after a lease that waited for %v; want true, after %v at most", loaded, idleLease, 2*roundTrip)
				}
			})
		}
		if wg.Wait(); db.peak != 2 {
			t.Errorf("%d loads ran at once, want 2", db.peak)
		}
	})
}
