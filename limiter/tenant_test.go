package limiter_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

// loadWith makes a load of 10 ms, or else one that runs loader. It reports
// whether the load had a place.
func (g gate) loadWith(request seam.Request, loader func(parent seam.Permit)) bool {
	p, err := seam.Reveal(g.Limiter).Admit(request)
	if err != nil {
		return false
	}
	defer p.Release()
	if !p.Start(1) {
		return false
	}
	if loader != nil {
		loader(p)
	} else {
		time.Sleep(10 * time.Millisecond)
	}
	return true
}

func TestFloodOfNestedLoadsLeavesAQuietTenantItsPlaces(t *testing.T) {
	for name, cfg := range map[string]limiter.Config{
		"short of rate":  {Rate: 200, Burst: 10},
		"short of slots": {MaxInFlight: 4},
		"short of queue": {MaxInFlight: 4, MaxQueue: 20},
	} {
		t.Run(name, func(t *testing.T) {
			withGate(t, cfg, func(t *testing.T, g gate) {
				flooding, stop := context.WithCancel(t.Context())
				getMany := func(parent seam.Permit) { // The inner cache has no Partition.
					var loads sync.WaitGroup
					for range 20 {
						loads.Go(func() { g.loadWith(seam.Request{Parent: parent, ExtraWait: 5 * time.Second}, nil) })
					}
					loads.Wait()
				}
				var readers sync.WaitGroup
				var answered atomic.Int64
				for i := range 1000 {
					readers.Go(func() { g.loadWith(seam.Request{Partition: "flood", Stopped: flooding.Done()}, getMany) })
					if i%10 == 9 {
						readers.Go(func() {
							if g.loadWith(seam.Request{Partition: "quiet"}, nil) {
								answered.Add(1)
							}
						})
					}
					time.Sleep(2 * time.Millisecond)
				}
				stop()
				readers.Wait()
				if got := answered.Load(); got != 100 {
					t.Errorf("The quiet tenant had %d of 100 places.", got)
				}
			})
		})
	}
}

func TestFullQueueCountsATenantsWaitersInEveryLane(t *testing.T) {
	withGate(t, limiter.Config{MaxInFlight: 1, MaxQueue: 5}, func(t *testing.T, g gate) {
		parent := g.want(seam.Request{Partition: "flood"}, 0, nil)
		borrower := g.want(seam.Request{Parent: parent}, 0, nil)
		nested, flood, quiet := seam.Request{Parent: parent}, seam.Request{Partition: "flood"}, seam.Request{Partition: "quiet"}
		requests := []seam.Request{nested, nested, flood, flood, quiet, quiet}
		answered := make([]bool, len(requests))
		var readers sync.WaitGroup
		for i, request := range requests {
			readers.Go(func() { answered[i] = g.loadWith(request, nil) })
			synctest.Wait()
		}
		borrower.Release()
		parent.Release()
		readers.Wait()
		if want := []bool{true, true, true, false, true, true}; !slices.Equal(answered, want) {
			t.Errorf("The requests that had a place are %v, want %v.", answered, want)
		}
	})
}

func TestOverloadByManyTenantsLetsLoadsThatHaveBegunFinish(t *testing.T) {
	withGate(t, limiter.Config{Rate: 50, Burst: 1}, func(t *testing.T, g gate) {
		fiveGets := func(parent seam.Permit) {
			for range 5 {
				if !g.loadWith(seam.Request{Parent: parent}, nil) {
					t.Error("A nested load was refused.")
				}
			}
		}
		var readers sync.WaitGroup
		for i := range 500 {
			readers.Go(func() { g.loadWith(seam.Request{Partition: strconv.Itoa(i)}, fiveGets) })
			time.Sleep(10 * time.Millisecond)
		}
		readers.Wait()
	})
}

func TestTenantsShareFairlyWhateverTheLengthOfTheirLoads(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		cfg          limiter.Config
		flood, quiet time.Duration
	}{
		"slow loads take the slots": {limiter.Config{MaxInFlight: 4}, 300 * ms, 10 * ms},
		"quick loads take the rate": {limiter.Config{Rate: 200, Burst: 10}, ms, 300 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			withGate(t, c.cfg, func(t *testing.T, g gate) {
				var readers sync.WaitGroup
				var answered atomic.Int64
				for i := range 1000 {
					readers.Go(func() { g.loadWith(seam.Request{Partition: "flood"}, func(seam.Permit) { time.Sleep(c.flood) }) })
					if i%10 == 9 {
						readers.Go(func() {
							g.loadWith(seam.Request{Partition: "quiet"}, func(seam.Permit) { answered.Add(1); time.Sleep(c.quiet) })
						})
					}
					time.Sleep(2 * ms)
				}
				readers.Wait()
				if got := answered.Load(); got != 100 {
					t.Errorf("The quiet tenant had %d of 100 places.", got)
				}
			})
		})
	}
}
