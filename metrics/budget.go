package metrics

import (
	"fmt"
	"math"
)

// frozenShare is for a process that cannot renew its share although Redis seems well.
func (o *observation) frozenShare() []finding {
	if d := o.lasted(func(p *sample) bool { return p.shareFrozen }); d >= settleTime {
		return found(causeShareFrozen, degraded, "this process's share of the budget has been frozen for %s", ageInHistory(d))
	}
	return nil
}

// startingShare is for a process that has come up without Redis, whose ceiling is lower than it seems.
func (o *observation) startingShare() []finding {
	if fleet := o.Limiter.Fleet; fleet.Starting && fleet.Frozen {
		return found(causeShareFrozen, degraded, "this process is on its starting share, so it may use only %s of the budget", percent(fleet.RateShare))
	}
	return nil
}

func (o *observation) budgetBox() box {
	fleet := o.Limiter.Fleet
	// Limits.MaxInFlight would not do, because the adaptive limit lowers that too.
	slots := max(math.Floor(float64(fleet.Budget.MaxInFlight)*fleet.InFlightShare+1e-3), 1)
	used := o.recent.rate(admitted)
	b := box{
		Name: "Budget " + fleet.Name, About: "The limit on database loads that all processes share.", State: "shared through Redis",
		Figure: percent(share(used, fleet.Budget.Rate)), Caption: "of the limit is in use by this process",
		Facts: []string{
			fmt.Sprintf("the limit: %s loads/s, %d at once", number(fleet.Budget.Rate), fleet.Budget.MaxInFlight),
			fmt.Sprintf("this process may use %s loads/s, %s at once", number(o.Limiter.Limits.Rate), number(slots)),
			fmt.Sprintf("it uses %s loads/s", number(used)),
		},
	}
	if fleet.Members > 1 {
		b.Facts = append(b.Facts, number(float64(fleet.Members))+" processes share the limit")
	} else if fleet.Members == 1 {
		b.Facts = append(b.Facts, "no other process shares the limit")
	}
	if fleet.Overridden {
		b.Facts = append(b.Facts, "an operator has overridden the figures")
	}
	switch {
	case fleet.Starting:
		b.State, b.Level = "starting share", notice
		if fleet.Frozen {
			b.Level = degraded
		}
		b.Note = "This process is on its starting share, on top of the budget, until Redis gives it a part. " +
			"Raise limiter.Config.StartingShare, or run an outbox so that processes count themselves in the database."
		if o.outbox() != nil {
			b.Note = "This process is on its starting share, on top of the budget, until Redis or the outbox's database gives it a part. " +
				"If that takes over a few seconds, the log says why."
		}
	case fleet.Counted:
		b.State, b.Level = "counted in the database", notice
		b.Note = "Some process cannot use Redis, so the processes divide the limit through the outbox's database."
	case fleet.Frozen:
		b.State, b.Level = "share frozen", degraded
		b.Note = "Without Redis, this process keeps its equal part of the limit and cannot borrow more. The number of processes is as Redis last said."
	}
	if o.atCeiling() { // A small part of the limit may be all that this process has.
		b.Level = degraded
		b.Facts = append(b.Facts, "its loads are being held back")
	}
	return b
}
