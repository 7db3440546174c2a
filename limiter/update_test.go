package limiter_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

func (g gate) update(cfg limiter.Config) {
	g.t.Helper()
	if err := g.Update(cfg); err != nil {
		g.t.Fatal(err)
	}
}

func TestUpdateAppliesToWaitingLoads(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		before, after limiter.Config
		wait          time.Duration
		want          error
	}{
		"more slots":     {limiter.Config{MaxInFlight: 1}, limiter.Config{MaxInFlight: 2}, 100 * ms, nil},
		"a higher rate":  {limiter.Config{Rate: 4, Burst: 1}, limiter.Config{Rate: 60, Burst: 1}, 110 * ms, nil},
		"a lower rate":   {limiter.Config{Rate: 4, Burst: 1}, limiter.Config{Rate: 2, Burst: 1}, 400 * ms, nil},
		"a shorter wait": {limiter.Config{MaxInFlight: 1}, limiter.Config{MaxInFlight: 1, MaxWait: 200 * ms}, 200 * ms, seam.ErrNoPlace},
		"a longer wait":  {limiter.Config{MaxInFlight: 1}, limiter.Config{MaxInFlight: 1, MaxWait: time.Second}, time.Second, seam.ErrNoPlace},
	} {
		t.Run(name, func(t *testing.T) {
			withGate(t, c.before, func(_ *testing.T, g gate) {
				var wg sync.WaitGroup
				g.want(demand, 0, nil)
				g.queue(&wg, demand, c.wait, c.want)
				time.Sleep(100 * ms)
				g.update(c.after)
				wg.Wait()
			})
		})
	}
}

func TestUpdateToFewerSlotsWaitsForRunningLoads(t *testing.T) {
	withGate(t, limiter.Config{MaxInFlight: 3}, func(_ *testing.T, g gate) {
		first, second := g.want(demand, 0, nil), g.want(demand, 0, nil)
		g.update(limiter.Config{MaxInFlight: 1})
		var wg sync.WaitGroup
		g.queue(&wg, demand, 100*time.Millisecond, nil)
		first.Release()
		time.Sleep(100 * time.Millisecond)
		second.Release()
		wg.Wait()
	})
}

func TestBadUpdateChangesNothing(t *testing.T) {
	withGate(t, limiter.Config{Rate: 5}, func(t *testing.T, g gate) {
		before := g.Stats()
		if err := g.Update(limiter.Config{Rate: 7, Burst: -1}); err == nil || !strings.Contains(err.Error(), "Burst") {
			t.Errorf("Update = %v, want an error that names Burst", err)
		}
		if after := g.Stats(); after != before {
			t.Errorf("Stats went from %+v to %+v", before, after)
		}
	})
}

func TestUpdateInAnOutageKeepsTheOverrideOfFiguresThatItDoesNotChange(t *testing.T) {
	withGate(t, limiter.Config{Rate: 4000}, func(t *testing.T, g gate) {
		store := seam.Reveal(g.Limiter)
		store.SetShare(seam.Share{Rate: 1, Slots: 1, Until: mono.Never, Frozen: true})
		store.SetOverride(seam.Limits{Rate: 50, Burst: 5, MaxInFlight: 4})
		for _, step := range []struct {
			cfg  limiter.Config
			want limiter.Limits
		}{
			{limiter.Config{Rate: 4000, MaxWait: time.Second}, limiter.Limits{Rate: 50, Burst: 5, MaxInFlight: 4}},
			{limiter.Config{Rate: 300}, limiter.Limits{Rate: 300, Burst: 5, MaxInFlight: 4}},
			{limiter.Config{Rate: 300, Burst: 30, MaxInFlight: 8}, limiter.Limits{Rate: 300, Burst: 30, MaxInFlight: 8}},
		} {
			g.update(step.cfg)
			if got := g.Stats().Fleet.Budget; got != step.want {
				t.Errorf("After an Update to %+v the budget is %+v, want %+v.", step.cfg, got, step.want)
			}
		}
	})
}
