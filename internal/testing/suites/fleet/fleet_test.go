// Package fleet_test tests a shared budget on real servers. The rule itself is checked
// by the simulation in internal/limit/budget.
package fleet_test

import (
	"context"
	"flag"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/budgettest"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

var size = flag.Int("members", 12, "how far the fleet grows")

// With loads of this length, the fleet reaches both of its limits.
const loadTime = 400 * time.Millisecond

// The starting share lies outside the ceiling, so it is kept small here.
var figures = limiter.Config{Rate: 400, Burst: 100, MaxInFlight: 150, MaxWait: 2 * time.Second, StartingShare: 0.001}

// fleet is processes that read rows which nobody has read, as fast as they may.
type fleet struct {
	t       *testing.T
	connect func() redis.UniversalClient
	members []*member
	lastKey atomic.Int64

	mu            sync.Mutex
	starts        []time.Time
	running, peak int
}

type member struct {
	*harness.Process
	rest func() // It stops the member's reads.
}

func (f *fleet) load(context.Context, int) (harness.Row, error) {
	f.mu.Lock()
	f.starts, f.running = append(f.starts, time.Now()), f.running+1
	f.peak = max(f.peak, f.running)
	f.mu.Unlock()
	time.Sleep(loadTime)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	return harness.Row{}, nil
}

// growTo adds a few members at a time, since each may run one load before it has a share.
func (f *fleet) growTo(n int) {
	for len(f.members) < n {
		goal := min(n, len(f.members)+10)
		for len(f.members) < goal {
			p := harness.StartProcess(f.t, f.connect(), nil, harness.Settings{
				Budget: "db", Limiter: figures, Cache: tiered.Config[int, harness.Row]{Load: f.load},
			})
			// With fewer readers than slots it would lend, and the parts would not be equal.
			f.members = append(f.members, &member{p, f.keepBusy(p, 2*figures.MaxInFlight/goal)})
		}
		f.awaitEqualParts("after growing", false)
	}
}

func (f *fleet) keepBusy(p *harness.Process, readers int) (rest func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for range readers {
		running.Go(func() {
			for ctx.Err() == nil {
				if _, err := p.Get(ctx, int(f.lastKey.Add(1))); err != nil {
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
	rest = func() { cancel(); running.Wait() }
	f.t.Cleanup(rest)
	return rest
}

// awaitEqualParts waits until the fleet may use most of its budget, and each member its part of that.
func (f *fleet) awaitEqualParts(when string, frozen bool) {
	f.t.Helper()
	redistest.Eventually(f.t, "equal parts "+when, func() bool {
		n, slots := len(f.members), 0
		for _, m := range f.members {
			s := m.Stats().Limiter
			if s.Fleet.Frozen != frozen || s.Fleet.Members != n || s.Limits.Rate < 0.8*figures.Rate/float64(n) {
				return false
			}
			slots += s.Limits.MaxInFlight
		}
		return slots >= figures.MaxInFlight*8/10
	})
}

// awaitLoads lets the fleet make so many seconds' worth of loads.
func (f *fleet) awaitLoads(seconds int) {
	f.t.Helper()
	count := func() int {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.starts)
	}
	goal := count() + seconds*int(figures.Rate)
	redistest.Eventually(f.t, "more loads", func() bool { return count() >= goal })
}

func (f *fleet) checkCeiling() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	budgettest.CheckCeiling(f.t, f.starts, f.peak, figures.Rate+float64(figures.Burst), figures.MaxInFlight)
}

func TestP11FleetHasOneCeiling(t *testing.T) {
	server := redistest.Start(t)
	f := &fleet{t: t, connect: func() redis.UniversalClient { return server.Client() }}
	f.growTo(2)
	f.awaitLoads(1)
	f.growTo(*size)

	server.Freeze()
	f.awaitEqualParts("while Redis is frozen", true)
	f.awaitLoads(2)
	server.Thaw()
	f.awaitEqualParts("after the freeze", false)

	server.Kill()
	f.awaitEqualParts("while Redis is dead", true)
	f.awaitLoads(1)
	server.Restart()
	f.awaitEqualParts("after a restart", false)
	server.Do("set", "tc:{db}:budget", "damaged")

	for _, m := range f.members[1:] {
		m.rest()
	}
	busy := f.members[0]
	f.keepBusy(busy.Process, figures.MaxInFlight)
	redistest.Eventually(t, "the one busy member to have half", func() bool {
		s := busy.Stats().Limiter.Limits
		return s.Rate >= figures.Rate/2 && s.MaxInFlight >= figures.MaxInFlight/2
	})
	for _, m := range f.members[2:] {
		harness.Must(t, m.Close())
		harness.Must(t, m.Store.Close())
	}
	f.members = f.members[:2]
	f.keepBusy(f.members[1].Process, figures.MaxInFlight)
	f.awaitEqualParts("after shrinking", false)
	f.awaitLoads(1)
	f.checkCeiling()
}
