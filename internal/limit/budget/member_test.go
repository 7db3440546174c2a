//go:build !race

package budget_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
)

var histories = flag.Uint64("histories", 2000, "how many random histories to run")

func TestSharesNeverExceedTheWhole(t *testing.T) {
	for seed := range *histories {
		if breach := history(seed, sabotage{}); breach != "" {
			t.Errorf("seed %d: %s", seed, breach)
		}
	}
}

// In these histories, a report from before a pause reaches the ledger after that has dropped its member.
func TestLateReportGivesNoPartBack(t *testing.T) {
	for _, seed := range []uint64{49032, 49196, 51861, 54315} {
		if breach := history(seed, sabotage{}); breach != "" {
			t.Errorf("seed %d: %s", seed, breach)
		}
	}
}

func TestEachSafeguardIsNeeded(t *testing.T) {
	for name, s := range map[string]sabotage{
		"a part rises only if the totals leave room": {reply: func(_ *process, r *budget.Reply) {
			r.Totals[budget.Rate].Part = min(r.Totals[budget.Rate].Part, budget.Whole/2)
		}},
		"a loan is taken only if the totals leave room":       {reply: func(_ *process, r *budget.Reply) { r.Totals[budget.Rate].Borrowed = 0 }},
		"a new ledger gives no room":                          {reply: func(_ *process, r *budget.Reply) { r.Settled = true }},
		"a member that was dropped starts again":              {reply: func(_ *process, r *budget.Reply) { r.WasListed = true }},
		"newcomers divide the reserve":                        {reply: func(_ *process, r *budget.Reply) { r.Joining = 1 }},
		"an offer ends":                                       {endlessOffers: true},
		"a lent slot returns when its load has ended":         {demand: func(d *budget.Demand) { d.LoadTimeout = 0 }},
		"newcomers wait for a paused member's share to lapse": {replacesEarly: true},
		"a loan ends":                           {endlessLoans: true},
		"only the latest reply counts":          {takesOldReplies: true},
		"running loads are claimed":             {hidesRunningLoads: true},
		"a paused process waits for the ledger": {hidesPauses: true},
		"another server starts a new ledger":    {hidesServers: true},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5000) {
				if history(seed, s) != "" {
					t.Log("It took", seed+1, "histories.")
					return
				}
			}
			t.Error("No history fails without it.")
		})
	}
}

func (f *fleet) want(t *testing.T, what string, got, least float64) {
	t.Helper()
	if got < least || f.breach != "" {
		t.Errorf("%s is %.3f, want %.3f or more. %s", what, got, least, f.breach)
	}
}

func TestFleetUsesItsBudget(t *testing.T) {
	for _, size := range []int{1, 2, 3, 7, 50, 60, 150} {
		f := newFleet(1, sabotage{})
		wantAll := func(when string) {
			t.Helper()
			f.want(t, when+", the sum of the rates", f.total(budget.Rate), 0.94)
			f.want(t, when+", the sum of the slots", f.total(budget.Slots), 0.9)
		}
		f.start(true)
		f.run(2 * time.Second)
		wantAll("with one member")
		for range size - 1 {
			f.run(f.upTo(time.Millisecond))
			f.start(true)
		}
		f.run(10 * time.Millisecond)
		f.run(2*time.Second + loadTimeout)
		wantAll("when it has grown")

		for _, p := range f.processes[1:] {
			p.busy, p.running = false, 0
		}
		f.run(3 * time.Second)
		f.want(t, "the one busy member's rate", f.shareOf(f.processes[0], budget.Rate).Float(), 0.7)
		if size <= 60 { // Each of the others keeps one slot.
			f.want(t, "the one busy member's slots", f.shareOf(f.processes[0], budget.Slots).Float(), 0.6)
		}

		f.redisDown = true
		f.run(time.Minute)
		wantAll("without Redis")
		for _, p := range f.processes {
			f.want(t, "a member's rate without Redis", f.shareOf(p, budget.Rate).Float(), 0.94/float64(size))
		}
	}
}

func TestNewcomerHasItsPartWithinASecond(t *testing.T) {
	for seed := range uint64(50) {
		f := newFleet(seed, sabotage{})
		for range 9 {
			f.start(true)
			f.run(f.upTo(time.Second))
		}
		f.run(3 * time.Second)
		newcomer := f.start(true)
		f.run(15 * time.Millisecond)
		f.want(t, "its rate after one round trip", f.shareOf(newcomer, budget.Rate).Float(), 0.025)
		f.run(time.Second)
		f.want(t, "its rate after a second", f.shareOf(newcomer, budget.Rate).Float(), 0.094)
	}
}

func TestMemberWithFewSlotsLeavesTheOthersTheirParts(t *testing.T) {
	for jobSlots := 1; jobSlots < 16; jobSlots++ {
		for others := 1; others < 6; others++ {
			f := newFleet(1, sabotage{})
			for range others {
				f.start(true)
			}
			f.run(100 * time.Millisecond)
			f.start(true).slotCount = jobSlots // The last seat is the likeliest to round up.
			f.run(5 * time.Second)
			for _, p := range f.processes[:others] {
				what := fmt.Sprintf("beside a job with %d slots, the slots of one of %d others", jobSlots, others)
				f.want(t, what, f.shareOf(p, budget.Slots).Float(), 0.949/float64(others+1)-1.0/slotCount)
			}
		}
	}
}

// A limiter always allows one load, so a lender that kept less would take the fleet over its ceiling.
func TestLenderKeepsEnoughOfTheRateForOneLoad(t *testing.T) {
	const oneLoad = budget.Whole / 31
	f := newFleet(1, sabotage{demand: func(d *budget.Demand) { d.OneLoad = oneLoad }})
	for i := range 20 {
		f.start(i == 0)
	}
	f.run(6 * time.Second)
	f.want(t, "the borrower's rate", f.shareOf(f.processes[0], budget.Rate).Float(), 0.3)
	for _, p := range f.processes[1:] {
		f.want(t, "a lender's rate", f.shareOf(p, budget.Rate).Float(), oneLoad.Float())
	}
}

// The limiter refuses at once a load whose token cannot come in time at the expected rate.
func TestMemberExpectsItsPartBeforeItHasIt(t *testing.T) {
	f := newFleet(1, sabotage{})
	p := f.start(true)
	f.want(t, "before the first reply, the expected rate", p.share.Expected.Float(), 0.95)
	f.run(time.Second)
	f.want(t, "while the ledger settles, the expected rate", p.share.Expected.Float(), 0.95)
	f.run(time.Second)
	f.pause(p, 2*time.Second)
	f.run(2*time.Second + 10*time.Microsecond)
	f.want(t, "on waking, the expected rate", p.share.Expected.Float(), 0.95)

	f.redisDown = true
	newcomer := f.start(true)
	f.run(time.Second)
	if got := newcomer.share.Expected; got != 0 {
		t.Errorf("A process that cannot reach Redis expects %.3f, want nothing.", got.Float())
	}
}

func TestMembersKeepTheirSlotsWhileANewLedgerSettles(t *testing.T) {
	for seed := range uint64(20) {
		f := newFleet(seed, sabotage{demand: func(d *budget.Demand) { d.SlotCount = 12 }})
		for range 8 {
			f.start(true)
			f.run(f.upTo(time.Second))
		}
		f.run(5 * time.Second)
		f.ledger = new(budgettest.Ledger)
		f.run(3 * time.Second)
		f.want(t, "the sum of the slots", f.total(budget.Slots), 0.9)
	}
}

func TestFleetThatWasFrozenHasItsPartsAtOnce(t *testing.T) {
	for size := 1; size <= 3; size++ {
		f := newFleet(1, sabotage{})
		for range size {
			f.start(true)
		}
		f.run(5 * time.Second)
		for _, p := range f.processes {
			f.pause(p, 10*time.Second)
		}
		f.run(10*time.Second + 2*replyTimeout + budget.ReportEvery)
		f.want(t, fmt.Sprint("the rate of ", size, " members"), f.total(budget.Rate), 0.94)
	}
}
