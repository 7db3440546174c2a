//go:build !race

// These trials make hundreds of thousands of reads, which is too slow under the race detector.

package limiter_test

import (
	"flag"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

var seeds = flag.Uint("seeds", 1, "how many times to run each trial of the adaptive limit")

// A latency is a model of a database. It is given the time since the start, and the
// queries that run, this one included.
type latency func(at time.Duration, running float64, rng *rand.Rand) time.Duration

// congesting returns a latency that grows with the square of the load past knee queries.
func congesting(base time.Duration, knee float64) latency {
	return func(_ time.Duration, running float64, _ *rand.Rand) time.Duration {
		return time.Duration(float64(base) * math.Pow(max(running/knee, 1), 2))
	}
}

// trial is reads that arrive at random, spread over some processes.
type trial struct {
	cfg       limiter.Config
	processes int
	seconds   int
	rate      func(at time.Duration) float64
	latency   latency
}

// outcome counts reads by the second in which they arrived.
type outcome struct{ offered, answered []float64 }

func (o outcome) share(from, to int) float64 {
	var offered, answered float64
	for s := from; s < to; s++ {
		offered, answered = offered+o.offered[s], answered+o.answered[s]
	}
	return answered / offered
}

func (tr trial) run(t *testing.T, seed uint64, adaptive bool) outcome {
	t.Helper()
	o := outcome{make([]float64, tr.seconds), make([]float64, tr.seconds)}
	synctest.Test(t, func(*testing.T) {
		tr.cfg.Rate, tr.cfg.Adaptive = 1e6, adaptive
		limiters := make([]*limiter.Limiter, max(tr.processes, 1))
		for i := range limiters {
			limiters[i], _ = limiter.New(tr.cfg)
		}
		var mu sync.Mutex
		var reads sync.WaitGroup
		running, rng := 0.0, rand.New(rand.NewPCG(seed, 0))
		time.Sleep(time.Duration(rng.Int64N(int64(time.Minute))))
		for began, at := time.Now(), time.Duration(0); int(at.Seconds()) < tr.seconds; at = time.Since(began) {
			mu.Lock()
			l, gap := limiters[rng.IntN(len(limiters))], rng.ExpFloat64()/tr.rate(at)
			mu.Unlock()
			o.offered[int(at.Seconds())]++
			reads.Go(func() {
				p, err := seam.Reveal(l).Admit(seam.Request{})
				if err != nil {
					return
				}
				defer p.Release()
				if !p.Start(1) {
					return
				}
				mu.Lock()
				running++
				takes := tr.latency(time.Since(began), running, rng)
				mu.Unlock()
				time.Sleep(takes)
				mu.Lock()
				defer mu.Unlock()
				running--
				o.answered[int(at.Seconds())]++
			})
			time.Sleep(time.Duration(gap * float64(time.Second)))
		}
		reads.Wait()
	})
	return o
}

func steady(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}

// spiking has ten times the rate for the 0.3 s before the second second.
func spiking(rate float64) func(time.Duration) float64 {
	return func(at time.Duration) float64 {
		if at > 1700*time.Millisecond && at < 2*time.Second {
			return 10 * rate
		}
		return rate
	}
}

func TestAdaptiveLimitEndsACollapse(t *testing.T) {
	for name, tr := range map[string]trial{
		"after a spike":   {rate: spiking(400), latency: congesting(10*time.Millisecond, 8)},
		"near its peak":   {rate: spiking(600), latency: congesting(10*time.Millisecond, 8)},
		"in 20 processes": {rate: spiking(400), latency: congesting(10*time.Millisecond, 8), processes: 20, cfg: limiter.Config{MaxInFlight: 4}},
		"in 20 processes, of a larger database": {
			rate: spiking(1000), latency: congesting(20*time.Millisecond, 40), processes: 20, cfg: limiter.Config{MaxInFlight: 16},
		},
		"with uneven queries": {rate: spiking(300), latency: func(at time.Duration, running float64, rng *rand.Rand) time.Duration {
			return congesting(time.Duration(float64(8*time.Millisecond)*math.Exp(rng.NormFloat64()/2)), 8)(at, running, rng)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			tr.seconds = 20
			fixed := tr.run(t, 0, false).share(18, 19)
			if fixed > 0.4 {
				t.Errorf("A fixed limit answers %.2f of reads, so this is no collapse.", fixed)
			}
			for seed := range uint64(*seeds) {
				o := tr.run(t, seed, true)
				t.Logf("seed %d: %.3f of reads are answered, against %.3f under a fixed limit", seed, o.share(7, 20), fixed)
				if got := o.share(7, 20); got < 0.99 {
					t.Errorf("seed %d: from five seconds after the spike, %.3f of reads are answered, want 0.99: %v", seed, got, o.answered)
				}
			}
		})
	}
}

func TestAdaptiveLimitFindsCongestionThatWasThereFromTheStart(t *testing.T) {
	tr := trial{seconds: 40, rate: steady(1000), latency: func(at time.Duration, running float64, rng *rand.Rand) time.Duration {
		if at < time.Second { // As if the first queries had slowed each other down.
			running = 64
		}
		return congesting(5*time.Millisecond, 8)(at, running, rng)
	}}
	for seed := range uint64(*seeds) {
		o := tr.run(t, seed, true)
		if got := o.share(30, 40); got < 0.99 {
			t.Errorf("seed %d: %.3f of reads are answered, want 0.99: %v", seed, got, o.answered)
		}
	}
}

func TestAdaptiveLimitGetsPastLoadsThatHang(t *testing.T) {
	tr := trial{seconds: 12, rate: steady(50), latency: func(at time.Duration, running float64, _ *rand.Rand) time.Duration {
		switch {
		case at < time.Second:
			return time.Millisecond
		case at < 2*time.Second && running == 1:
			return time.Hour
		}
		return 10 * time.Millisecond
	}}
	if o := tr.run(t, 0, true); o.share(9, 12) < 0.99 {
		t.Errorf("The reads that were answered in each second are %v.", o.answered)
	}
}

func TestAdaptiveLimitCostsLittleWithoutCongestion(t *testing.T) {
	fixed := func(d time.Duration) latency { return congesting(d, 1e9) }
	mixed := func(slowShare float64) latency {
		return func(_ time.Duration, _ float64, rng *rand.Rand) time.Duration {
			if rng.Float64() < slowShare {
				return 200 * time.Millisecond
			}
			return time.Millisecond
		}
	}
	turningSlow := func(at time.Duration, _ float64, _ *rand.Rand) time.Duration {
		if at < time.Second {
			return 5 * time.Millisecond
		}
		return 200 * time.Millisecond
	}
	for name, tr := range map[string]trial{
		"healthy":                     {rate: steady(500), latency: fixed(5 * time.Millisecond)},
		"healthy and full":            {rate: steady(1000), latency: fixed(10 * time.Millisecond), cfg: limiter.Config{MaxInFlight: 8}},
		"slow":                        {rate: steady(500), latency: fixed(200 * time.Millisecond)},
		"turning slow":                {rate: steady(250), latency: turningSlow},
		"turning slow, and full":      {rate: steady(500), latency: turningSlow},
		"turning slow, in a fleet":    {rate: steady(500), latency: turningSlow, processes: 20},
		"half of queries slow":        {rate: steady(500), latency: mixed(0.5)},
		"half of them slow, and full": {rate: steady(1000), latency: mixed(0.5)},
		"a few slow":                  {rate: steady(1000), latency: mixed(0.05), cfg: limiter.Config{MaxInFlight: 8}},
	} {
		t.Run(name, func(t *testing.T) {
			tr.seconds = 11
			for seed := range uint64(*seeds) {
				got := tr.run(t, seed, true).share(1, 11) / tr.run(t, seed, false).share(1, 11)
				t.Logf("seed %d: %.3f of the throughput", seed, got)
				if got < 0.9 {
					t.Errorf("seed %d: it has %.3f of a fixed limit's throughput, want 0.9", seed, got)
				}
			}
		})
	}
}
