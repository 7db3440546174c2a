package fleet_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/limit/fleet"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
	"github.com/tiercache/tiercache/tiered"
)

func withOutbox(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	inWorld(t, func(t *testing.T, w *world) {
		w.table = budgettest.NewTable()
		test(t, w)
	})
}

func (w *world) wantMostOfTheRate(when string) {
	w.t.Helper()
	if got := w.loadsInASecond(); float64(got) < 0.8*figures.Rate {
		w.t.Errorf("%s, the fleet made %d loads in a second. Want 80%% of its rate.", when, got)
	}
}

func TestP15FleetThatStartsWithoutRedisAnswersItsReads(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		w.redisDown.Store(true)
		members := w.startReading(2, 150)
		time.Sleep(2 * time.Second)
		w.wantAnswered(members, func() {
			time.Sleep(5 * time.Second)
			w.redisDown.Store(false)
			time.Sleep(10 * time.Second)
			w.redisDown.Store(true)
			time.Sleep(5 * time.Second)
		})
		w.checkCeiling(0)
	})
}

func TestP15SharesFollowUseWithoutRedis(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		w.redisDown.Store(true)
		idle := w.start()
		w.start()
		w.startReading(1, 600)
		time.Sleep(4 * time.Second)
		w.wantMostOfTheRate("Beside two idle members")
		idle.readAt(100)
		time.Sleep(2 * time.Second)
		w.wantAnswered([]*process{idle}, func() { time.Sleep(3 * time.Second) })
		w.checkCeiling(0)
	})
}

func TestP15DeadMembersLeaveTheBudgetToTheLivingWithoutRedis(t *testing.T) {
	for _, name := range []string{"crashes at once", "crashes within a second"} {
		withOutbox(t, func(_ *testing.T, w *world) {
			w.redisDown.Store(true)
			healthy := w.startReading(3, 100)
			time.Sleep(4 * time.Second)
			w.wantAnswered(healthy, func() { w.churn(shortLives[name]) })
			w.checkCeiling(0)
		})
	}
}

func TestP11CeilingHoldsAsProcessesComeAndGoWithoutRedis(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		members := w.startReading(3, 300)
		time.Sleep(4 * time.Second)
		w.redisDown.Store(true)
		for i := range 10 {
			time.Sleep(700 * time.Millisecond)
			members = append(members, w.startReading(1, 300)...)
			if i%3 == 0 {
				members[i/3].kill()
			}
		}
		members[4].close()
		time.Sleep(4 * time.Second)
		w.wantMostOfTheRate("After ten have come and five have gone")

		for _, p := range members {
			p.kill()
		}
		w.startReading(3, 300)
		time.Sleep(4 * time.Second)
		w.wantMostOfTheRate("After a restart")
		w.checkCeiling(0)
	})
}

func TestP11CeilingHoldsWhenOnlySomeHaveRedis(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		members := w.startReading(4, 300)
		time.Sleep(4 * time.Second)
		members[0].cutOff.Store(true)
		members[1].cutOff.Store(true)
		time.Sleep(5 * time.Second)
		newcomer := w.startReading(1, 60)
		newcomer[0].cutOff.Store(true)
		time.Sleep(2 * time.Second)
		w.wantAnswered(newcomer, func() { w.wantMostOfTheRate("With three of five cut off") })
		for _, p := range append(members, newcomer...) {
			p.cutOff.Store(false)
		}
		time.Sleep(4 * time.Second)
		w.wantMostOfTheRate("With all back")
		w.checkCeiling(0)
	})
}

func TestTableThatFailsCostsNothingWhileRedisIsWell(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		members := w.startReading(3, 100)
		time.Sleep(4 * time.Second)
		w.wantAnswered(members, func() {
			w.tableDown.Store(true)
			time.Sleep(6 * time.Second)
			w.redisDown.Store(true) // They keep their parts, as members with no outbox do.
			time.Sleep(6 * time.Second)
		})
	})
}

func TestMemberReadsTheTableOnceASecondOrTwice(t *testing.T) {
	withOutbox(t, func(t *testing.T, w *world) {
		w.startReading(3, 100)
		for _, want := range []int{1, 2} {
			reads := func() int {
				time.Sleep(5 * time.Second)
				w.mu.Lock()
				defer w.mu.Unlock()
				return w.tableReads
			}
			before := reads()
			if got := float64(reads()-before) / (3 * 5); got > 1.25*float64(want) {
				t.Errorf("A member read the table %.1f times a second, want about %d.", got, want)
			}
			w.redisDown.Store(true)
		}
	})
}

func TestProcessOnItsStartingShareSaysWhatToSet(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.redisDown.Store(true)
		p := w.startReading(1, 150)[0]
		time.Sleep(5 * time.Second)
		var err error
		for err == nil {
			go p.read()
			_, err = p.cache.Get(p.ctx, p.lastKey.Add(1))
		}
		if !errors.Is(err, tiered.ErrOverloaded) || !strings.Contains(err.Error(), "starting share") || !strings.Contains(err.Error(), "StartingShare") {
			t.Errorf("The error is %v.", err)
		}
		p.close()
		w.tasks.Wait()
		if log := p.log.String(); strings.Count(log, "StartingShare") != 1 {
			t.Errorf("The log has %q, want one warning that names StartingShare.", log)
		}
	})
}

func TestP15MembersThatHaveGoneDoNotPassForUncountedOnes(t *testing.T) {
	for name, goAway := range map[string]func(*world, []*process){
		"they close just before Redis dies": func(w *world, gone []*process) {
			for _, p := range gone {
				p.close()
			}
			time.Sleep(50 * time.Millisecond)
			w.redisDown.Store(true)
		},
		"they are killed in the outage, and later the table fails": func(w *world, gone []*process) {
			w.redisDown.Store(true)
			time.Sleep(3 * time.Second)
			for _, p := range gone {
				p.kill()
			}
			time.Sleep(5 * time.Second)
			w.tableDown.Store(true)
			time.Sleep(4 * time.Second)
			w.tableDown.Store(false)
		},
	} {
		withOutbox(t, func(_ *testing.T, w *world) {
			gone := []*process{w.start(), w.start(), w.start()}
			w.startReading(1, 500)
			time.Sleep(4 * time.Second)
			goAway(w, gone)
			time.Sleep(4 * time.Second)
			w.wantMostOfTheRate("When " + name)
		})
	}
}

func TestP11CountedMembersMakeRoomForOneThatHasOnlyRedis(t *testing.T) {
	withOutbox(t, func(t *testing.T, w *world) {
		members := w.startReading(3, 250)
		time.Sleep(3 * time.Second)
		members[0].cutOff.Store(true)
		time.Sleep(4 * time.Second)
		members[1].noTable.Store(true)
		time.Sleep(4500 * time.Millisecond)
		if got := w.loadsInASecond(); float64(got) > 1.1*figures.Rate {
			t.Errorf("The fleet made %d loads in a second.", got)
		}
	})
}

func TestP15TableThatComesBackTakesNoPartAway(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		members := w.startReading(3, 100)
		time.Sleep(3 * time.Second)
		w.tableDown.Store(true)
		time.Sleep(4 * time.Second)
		w.redisDown.Store(true)
		w.wantAnswered(members, func() {
			time.Sleep(2 * time.Second)
			w.tableDown.Store(false)
			time.Sleep(4 * time.Second)
		})
	})
}

func TestP15BusyMemberKeepsItsShareWhenRedisReturns(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		for range 5 {
			w.start()
		}
		busy := w.startReading(1, 300)
		w.redisDown.Store(true)
		time.Sleep(4 * time.Second)
		w.wantAnswered(busy, func() {
			w.redisDown.Store(false)
			time.Sleep(10 * time.Second)
		})
		if busy[0].limiter.Stats().Fleet.Counted {
			w.t.Error("It has not gone back to Redis.")
		}
	})
}

func TestP15JobsThatDiedBeforeAnOutageLeaveTheBudgetToTheCounted(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		healthy := w.startReading(3, 100)
		time.Sleep(3 * time.Second)
		for range 18 {
			job := w.startWithoutOutbox()
			time.AfterFunc(600*time.Millisecond, job.kill)
			time.Sleep(time.Second / 3)
		}
		w.redisDown.Store(true)
		time.Sleep(3 * time.Second)
		w.wantAnswered(healthy, func() { time.Sleep(3 * time.Second) })
	})
}

func TestP15CloseGivesBackAShareFromTheTable(t *testing.T) {
	withOutbox(t, func(_ *testing.T, w *world) {
		w.redisDown.Store(true)
		w.startReading(1, 600)
		p := w.startWithoutOutbox()
		w.tasks.Go(func() { fleet.Count(w.t.Context(), p, func() []*fleet.Member { return []*fleet.Member{p.Member} }) })
		p.readAt(600)
		time.Sleep(4 * time.Second)
		p.close()
		<-p.closed
		p.kill() // It exits, and does not wait for its outbox.
		time.Sleep(1200 * time.Millisecond)
		w.wantMostOfTheRate("After the other has closed")
	})
}
