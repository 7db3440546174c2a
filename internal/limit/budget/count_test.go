//go:build !race

package budget_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/limit/budget"
)

func TestCountedSharesNeverExceedTheWhole(t *testing.T) {
	for seed := range *histories / 4 {
		if f := countedHistory(seed, sabotage{}); f.breach != "" {
			t.Errorf("seed %d: %s", seed, f.breach)
		}
	}
}

// inOthersRows replaces words of the rows that a process reads, apart from its own.
func inOthersRows(change func(words []string)) sabotage {
	return sabotage{lines: func(p *process, lines []budget.Line) {
		for i, line := range lines {
			if words := strings.Fields(line.Text); line.ID != p.id && len(words) > 1 {
				change(words)
				lines[i].Text = strings.Join(words, " ")
			}
		}
	}}
}

func takingMode(from, to budget.Mode) sabotage {
	return inOthersRows(func(words []string) {
		if words[1] == fmt.Sprint(from) {
			words[1] = fmt.Sprint(to)
		}
	})
}

func TestEachSafeguardOfTheTableIsNeeded(t *testing.T) {
	for name, s := range map[string]sabotage{
		"nobody gains while a member is on Redis":  takingMode(budget.OnRedis, budget.Counted),
		"members on Redis heed a needy one":        takingMode(budget.Needy, budget.Counted),
		"a member waits for all to go back":        takingMode(budget.Counted, budget.OnRedis),
		"a claim is taken only if all leave room":  inOthersRows(func(words []string) { words[4] = "0" }),
		"running loads are claimed":                {hidesRunningFromTable: true},
		"a table that has lost rows gives no room": {hidesLostRows: true},
		"a late write changes nothing":             {takesOldRows: true},
		"a paused process waits for the table":     {hidesPauses: true},
		"a row counts for as long as it is relied on": {lines: func(_ *process, lines []budget.Line) {
			for i := range lines {
				lines[i].Age *= 2
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5000) {
				if countedHistory(seed, s).breach != "" {
					t.Log("It took", seed+1, "histories.")
					return
				}
			}
			t.Error("No history fails without it.")
		})
	}
}

func TestFleetThatStartsWithoutRedisUsesItsBudget(t *testing.T) {
	for _, size := range []int{1, 2, 7, 50} {
		f := newCountedFleet(1, sabotage{})
		wantAll := func(when string) {
			t.Helper()
			f.want(t, fmt.Sprint(size, " members' rates, ", when), f.total(budget.Rate), 0.9)
			f.want(t, fmt.Sprint(size, " members' slots, ", when), f.total(budget.Slots), 0.85)
		}
		f.redisDown = true
		for range size {
			f.start(true)
		}
		f.run(3 * time.Second)
		wantAll("without Redis")

		f.redisDown = false
		for range 40 {
			f.run(200 * time.Millisecond)
			f.want(t, "the rates while Redis returns", f.total(budget.Rate), 0.75)
		}
		f.run(2 * loadTimeout)
		wantAll("with Redis")
		if f.processes[0].share.Counted {
			t.Errorf("%d members have not gone back to Redis.", size)
		}

		f.redisDown = true
		for _, p := range f.processes {
			p.dead = true
			f.start(true)
		}
		f.run(4500 * time.Millisecond)
		wantAll("after they were killed along with Redis")
	}
}

func TestMembersOutsideTheTableKeepTheirPartsOfTheCeiling(t *testing.T) {
	for seed := range *histories / 20 {
		f := newCountedFleet(seed, sabotage{})
		f.outsiders = 0.5
		for range 2 + f.rng.IntN(6) {
			f.start(true)
		}
		f.run(2*time.Second + f.upTo(5*time.Second))
		f.redisDown, f.outsiders = true, 0
		f.run(3 * time.Second)
		for _, p := range f.processes {
			if p.count != nil {
				p.dead = true
				f.start(true)
			}
		}
		f.run(5 * time.Second)
		f.want(t, fmt.Sprint("with seed ", seed, ", the sum of the rates"), f.total(budget.Rate), 0.9)
	}
}
