package fleet_test

import (
	"sync"
	"testing"
	"time"
)

// shortLives are what a process may do before it ends without Close.
var shortLives = map[string]func(*process){
	"crashes at once":           func(*process) { time.Sleep(20 * time.Millisecond) },
	"crashes within a second":   func(*process) { time.Sleep(700 * time.Millisecond) },
	"crashes after five idling": func(*process) { time.Sleep(5 * time.Second) },
	"reads one key":             func(p *process) { p.read(); time.Sleep(400 * time.Millisecond) },
	"reads ten keys in turn": func(p *process) {
		for range 10 {
			p.read()
		}
	},
	"reads five keys at once": func(p *process) {
		var reads sync.WaitGroup
		for range 5 {
			reads.Go(p.read)
		}
		reads.Wait()
	},
}

// churn starts three such processes a second, for twelve seconds.
func (w *world) churn(life func(*process)) {
	for range 36 {
		p := w.start()
		w.tasks.Go(func() { life(p); p.kill() })
		time.Sleep(time.Second / 3)
	}
}

func TestP15DeadMembersLeaveTheBudgetToTheLiving(t *testing.T) {
	for name, life := range shortLives {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(_ *testing.T, w *world) {
				healthy := w.startReading(3, 100)
				time.Sleep(4 * time.Second)
				w.wantAnswered(healthy, func() { w.churn(life) })
				w.checkCeiling(2)
			})
		})
	}
}

func TestP15IdleMembersTakeNextToNothing(t *testing.T) {
	for _, idle := range []int{2, 11, 30} {
		inWorld(t, func(t *testing.T, w *world) {
			for range idle {
				w.start()
			}
			busy := w.startReading(1, 600)[0]
			time.Sleep(5 * time.Second)
			if got := busy.limiter.Stats().Limits; got.Rate < 0.85*figures.Rate || got.MaxInFlight < figures.MaxInFlight-1 {
				t.Errorf("Beside %d idle members, the busy one has %+v.", idle, got)
			}
			w.checkCeiling(0)
		})
	}
}

func TestP15MemberThatHasLentEverythingGetsItBackInTime(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		idle := []*process{w.start(), w.start()}
		w.startReading(1, 600)
		for _, p := range idle {
			time.Sleep(5 * time.Second)
			w.wantAnswered([]*process{p}, func() {
				p.readAt(100)
				time.Sleep(3 * time.Second)
			})
		}
		w.checkCeiling(0)
	})
}

func TestP15RestartedFleetHasItsBudgetWithinTwoSeconds(t *testing.T) {
	for _, gap := range []time.Duration{0, 500 * time.Millisecond, 2 * time.Second} {
		inWorld(t, func(t *testing.T, w *world) {
			killed := w.startReading(3, 200)
			time.Sleep(5 * time.Second)
			for _, p := range killed {
				p.kill()
			}
			time.Sleep(gap)
			w.startReading(3, 200)
			loads := []int{w.loadsInASecond(), w.loadsInASecond(), w.loadsInASecond()}
			t.Logf("After a gap of %v, the first three seconds had %v loads.", gap, loads)
			if float64(loads[2]) < 0.8*figures.Rate {
				t.Error("The third should have 80% of the rate.")
			}
			w.checkCeiling(0)
		})
	}
}

// Neither must pass for an outage, after which a new ledger gives no room for five seconds.
func TestP15SlowStartOfRedisDelaysAPartNoFurther(t *testing.T) {
	for name, slowStart := range map[string]func(*world) *process{
		"connecting takes 1.5 s": func(w *world) *process {
			w.connectTime = 1500 * time.Millisecond
			return w.start()
		},
		"the first report is lost": func(w *world) *process {
			w.redisDown.Store(true)
			defer w.redisDown.Store(false)
			defer time.Sleep(100 * time.Millisecond)
			return w.start()
		},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			began, p := time.Now(), slowStart(w)
			err := p.cache.WaitReady(t.Context())
			if took, s := time.Since(began)-w.connectTime, p.limiter.Stats().Fleet; err != nil || took > 2500*time.Millisecond || s.RateShare < 0.9 {
				t.Errorf("When %s, WaitReady returned %v after %v more, with %+v.", name, err, took, s)
			}
		})
	}
}
