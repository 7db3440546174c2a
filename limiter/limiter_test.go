package limiter_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/limiter"
)

// gate is a limiter in a synctest bubble.
type gate struct {
	*limiter.Limiter
	t *testing.T
}

func withGate(t *testing.T, cfg limiter.Config, test func(*testing.T, gate)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l, err := limiter.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		test(t, gate{l, t})
	})
}

// want makes a request that must end with err, after waiting for so long. A permit is spent.
func (g gate) want(request seam.Request, wait time.Duration, want error) seam.Permit {
	g.t.Helper()
	began := time.Now()
	p, err := seam.Reveal(g.Limiter).Admit(request)
	if took := time.Since(began).Round(time.Microsecond); !errors.Is(err, want) || took != wait {
		g.t.Errorf("Admit = %v after %v, want %v after %v", err, took, want, wait)
	}
	if err == nil && !p.Start(1) {
		g.t.Error("the permit could not start")
	}
	return p
}

// queue is want in the background. It returns once the request is waiting.
func (g gate) queue(wg *sync.WaitGroup, request seam.Request, wait time.Duration, want error) {
	wg.Go(func() { g.want(request, wait, want) })
	synctest.Wait()
}

var demand, spare = seam.Request{}, seam.Request{Spare: true}

// database records when loads start, and the most that ran at once.
type database struct {
	mu            sync.Mutex
	starts        []time.Time
	running, peak int
}

func (d *database) query(takes time.Duration) {
	d.mu.Lock()
	d.starts = append(d.starts, time.Now())
	d.running++
	d.peak = max(d.peak, d.running)
	d.mu.Unlock()
	time.Sleep(takes)
	d.mu.Lock()
	d.running--
	d.mu.Unlock()
}

// load makes a random request. With its place it may dawdle, as if for a lease,
// turn out not to need it, or wait for a load of its own.
func (d *database) load(g gate, rng *rand.Rand, parent seam.Permit) {
	upTo := func(ms int) time.Duration { return time.Duration(rng.IntN(ms * 1e6)) }
	withdrawn := make(chan struct{})
	defer time.AfterFunc(upTo(1000), func() { close(withdrawn) }).Stop()
	request := seam.Request{Spare: rng.IntN(4) == 0, Batched: rng.IntN(4) == 0, Parent: parent, Withdrawn: withdrawn}
	if rng.IntN(10) == 0 {
		request.ExtraWait = time.Second
	}
	p, err := seam.Reveal(g.Limiter).Admit(request)
	if err != nil {
		return
	}
	defer p.Release()
	if rng.IntN(3) == 0 {
		time.Sleep(upTo(200))
	}
	if rng.IntN(5) > 0 && p.Start(1) {
		d.query(upTo(30))
		if rng.IntN(5) == 0 {
			d.load(g, rng, p)
		}
	}
}

func TestCeilingHoldsInEveryWindow(t *testing.T) {
	for seed := range uint64(25) {
		rng := rand.New(rand.NewPCG(seed, 0))
		cfg := limiter.Config{Rate: 5 + 200*rng.Float64(), Burst: 1 + rng.IntN(20), MaxInFlight: 1 + rng.IntN(16), MaxQueue: 1 + rng.IntN(50)}
		withGate(t, cfg, func(t *testing.T, g gate) {
			var db database
			var wg sync.WaitGroup
			for i := range uint64(400) {
				if rng.IntN(40) == 0 { // A quiet spell, which refills the burst.
					time.Sleep(time.Duration(rng.IntN(2e9)))
				}
				time.Sleep(time.Duration(rng.IntN(4e6)))
				wg.Go(func() { db.load(g, rand.New(rand.NewPCG(seed, i)), nil) })
			}
			wg.Wait()

			for i, from := range db.starts {
				for j, to := range db.starts[i:] {
					if window := to.Sub(from); float64(j+1) > float64(cfg.Burst)+cfg.Rate*window.Seconds()+1e-6 {
						t.Fatalf("seed %d, %+v: %d loads in %v", seed, cfg, j+1, window)
					}
				}
			}
			s := g.Stats()
			if db.peak > cfg.MaxInFlight || len(db.starts) < 20 || s.Loads != uint64(len(db.starts)) || s.InFlight+s.Queued != 0 {
				t.Fatalf("seed %d: %d loads, %d at once, leaving %+v", seed, len(db.starts), db.peak, s)
			}
			time.Sleep(time.Minute)
			for range cfg.Burst { // No token has leaked.
				g.want(demand, 0, nil).Release()
			}
		})
	}
}

func TestWaitersLeaveInOrderAndHopelessOnesAtOnce(t *testing.T) {
	withGate(t, limiter.Config{Rate: 10, Burst: 1, MaxWait: 350 * time.Millisecond}, func(t *testing.T, g gate) {
		var wg sync.WaitGroup
		for i := range 4 {
			g.queue(&wg, demand, time.Duration(i)*100*time.Millisecond, nil)
		}
		g.want(demand, 0, seam.ErrNoPlace)
		g.queue(&wg, seam.Request{ExtraWait: time.Second}, 400*time.Millisecond, nil)
		wg.Wait()
		if s := g.Stats(); s.Loads != 5 || s.Refused != 1 || s.InFlight != 5 {
			t.Errorf("stats are %+v, want 5 loads in flight and 1 refusal", s)
		}
	})
}

func TestBatchedBidsDoNotLengthenEachOthersWait(t *testing.T) {
	withGate(t, limiter.Config{Rate: 10, Burst: 1}, func(_ *testing.T, g gate) {
		g.want(demand, 0, nil)
		var wg sync.WaitGroup
		taken := make(chan struct{})
		g.queue(&wg, seam.Request{Batched: true}, 100*time.Millisecond, nil)
		for range 50 {
			g.queue(&wg, seam.Request{Batched: true, Withdrawn: taken}, 150*time.Millisecond, seam.ErrWithdrawn)
		}
		time.Sleep(150 * time.Millisecond)
		close(taken)
		wg.Wait()
	})
}

func TestQueueIsBoundedInLengthAndTime(t *testing.T) {
	withGate(t, limiter.Config{MaxInFlight: 1, MaxQueue: 2}, func(t *testing.T, g gate) {
		g.want(demand, 0, nil)
		var wg sync.WaitGroup
		g.queue(&wg, demand, 500*time.Millisecond, seam.ErrNoPlace)
		g.queue(&wg, spare, 100*time.Millisecond, seam.ErrNoPlace)
		g.want(demand, 0, seam.ErrQueueFull)
		g.queue(&wg, seam.Request{ExtraWait: time.Second}, 1500*time.Millisecond, seam.ErrNoPlace)
		wg.Wait()
		if s := g.Stats(); s.Refused != 3 || s.RefusedSpare != 1 || s.Queued != 0 {
			t.Errorf("stats are %+v, want 3 refusals, 1 spare one and no queue", s)
		}
	})
}

func TestNegativeLimitsMeanNoWaiting(t *testing.T) {
	for want, cfg := range map[error]limiter.Config{
		seam.ErrNoPlace:   {MaxInFlight: 1, MaxWait: -1},
		seam.ErrQueueFull: {MaxInFlight: 1, MaxQueue: -1},
	} {
		withGate(t, cfg, func(_ *testing.T, g gate) {
			g.want(demand, 0, nil)
			g.want(demand, 0, want)
		})
	}
}

func TestExtremeSettingsWork(t *testing.T) {
	withGate(t, limiter.Config{Rate: math.Inf(1), Burst: 1}, func(_ *testing.T, g gate) {
		for range 1000 {
			g.want(demand, 0, nil).Release()
		}
	})
	withGate(t, limiter.Config{Rate: oncePerDay, Burst: 1, MaxWait: math.MaxInt64}, func(_ *testing.T, g gate) {
		g.want(demand, 0, nil)
		g.want(seam.Request{ExtraWait: time.Hour}, 24*time.Hour, nil)
	})
}

func TestBidsThatComeToNothingCostNoToken(t *testing.T) {
	withGate(t, limiter.Config{Rate: 1, Burst: 1, MaxWait: time.Hour}, func(t *testing.T, g gate) {
		unspent, _ := seam.Reveal(g.Limiter).Admit(demand)
		unspent.Release()
		g.want(demand, 0, nil)

		var wg sync.WaitGroup
		stop := make(chan struct{})
		for range 50 {
			g.queue(&wg, seam.Request{Withdrawn: stop}, 0, seam.ErrWithdrawn)
			g.queue(&wg, seam.Request{Stopped: stop}, 0, seam.ErrWithdrawn)
		}
		g.queue(&wg, demand, time.Second, nil)
		close(stop)
		wg.Wait()
		if s := g.Stats(); s.Loads != 2 || s.Refused != 0 {
			t.Errorf("stats are %+v, want 2 loads and no refusal", s)
		}
	})
}

func TestSpareLaneGetsWhatIsLeftOrATenth(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg       limiter.Config
		readers   int
		wantSpare int64 // Of about 1,000 loads.
	}{
		"idle":           {limiter.Config{Rate: 1000, Burst: 1}, 0, 1000},
		"short of rate":  {limiter.Config{Rate: 1000, Burst: 1}, 20, 100},
		"short of slots": {limiter.Config{Rate: 1e6, MaxInFlight: 4}, 20, 100},
	} {
		withGate(t, tc.cfg, func(t *testing.T, g gate) {
			var wg sync.WaitGroup
			var spares atomic.Int64
			end := time.Now().Add(time.Second)
			for i := range 10 + tc.readers {
				wg.Go(func() {
					for time.Now().Before(end) {
						if p, err := seam.Reveal(g.Limiter).Admit(seam.Request{Spare: i < 10}); err == nil {
							if p.Start(1) && i < 10 {
								spares.Add(1)
							}
							time.Sleep(4 * time.Millisecond)
							p.Release()
						}
					}
				})
			}
			wg.Wait()
			if got, all := spares.Load(), g.Stats().Loads; got < tc.wantSpare-5 || got > tc.wantSpare+20 || all < 1000 {
				t.Errorf("%s: %d of %d loads were spare, want about %d of 1000", name, got, all, tc.wantSpare)
			}
		})
	}
}

func TestSlowSpareLoadsLeaveAQuarterOfTheSlots(t *testing.T) {
	withGate(t, limiter.Config{MaxInFlight: 8}, func(_ *testing.T, g gate) {
		for range 6 {
			g.want(spare, 0, nil)
		}
		g.want(spare, 100*time.Millisecond, seam.ErrNoPlace)
		g.want(demand, 0, nil)
		g.want(demand, 0, nil)
	})
}

func TestSlotIsLentToOneNestedLoadAtATime(t *testing.T) {
	const maxWait = 500 * time.Millisecond
	withGate(t, limiter.Config{MaxInFlight: 1}, func(t *testing.T, g gate) {
		parent := g.want(demand, 0, nil)
		child := g.want(seam.Request{Parent: parent}, 0, nil)
		grandchild := g.want(seam.Request{Parent: child}, 0, nil)
		g.want(seam.Request{Parent: parent}, maxWait, seam.ErrNoPlace)

		child.Release() // It gave up on the grandchild, which is still running.
		g.want(seam.Request{Parent: parent}, maxWait, seam.ErrNoPlace)
		time.AfterFunc(time.Millisecond, grandchild.Release)
		second := g.want(seam.Request{Parent: parent}, time.Millisecond, nil)

		parent.Release()
		g.want(demand, maxWait, seam.ErrNoPlace)
		second.Release()
		g.want(demand, 0, nil)

		other, _ := limiter.New(limiter.Config{})
		foreign := gate{other, t}.want(demand, 0, nil)
		g.want(seam.Request{Parent: foreign}, maxWait, seam.ErrNoPlace)
	})
}

func TestNewFillsInDefaultsAndNamesEveryBadField(t *testing.T) {
	withGate(t, limiter.Config{}, func(t *testing.T, g gate) {
		want := limiter.Config{Rate: 1000, Burst: 100, MaxInFlight: 64, MaxWait: 500 * time.Millisecond, MaxQueue: 10_000}
		if got := g.Stats().Config; got != want {
			t.Errorf("defaults are %+v, want %+v", got, want)
		}
	})
	_, err := limiter.New(limiter.Config{Rate: math.NaN(), Burst: -1, MaxInFlight: -1})
	for _, field := range []string{"Rate", "Burst", "MaxInFlight"} {
		if err == nil || !strings.Contains(err.Error(), "limiter: Config."+field+" is ") {
			t.Errorf("error %q does not name %s", err, field)
		}
	}
}
