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
		return found(causeShareFrozen, degraded, "this process is on its starting share, %s of the budget, so raise StartingShare or run an outbox", percent(fleet.RateShare))
	}
	return nil
}

func (o *observation) budgetBox() box {
	fleet := o.Limiter.Fleet
	// Limits.MaxInFlight would not do, because the adaptive limit lowers that too.
	slots := max(math.Floor(float64(fleet.Budget.MaxInFlight)*fleet.InFlightShare+1e-3), 1)
	b := box{
		Name: "Budget " + fleet.Name, State: "shared",
		Figure: percent(fleet.RateShare), Caption: "is this process's share",
		Facts: []string{
			fmt.Sprintf("fleet: %s loads/s, %d at once", number(fleet.Budget.Rate), fleet.Budget.MaxInFlight),
			fmt.Sprintf("here: %s loads/s, %s at once", number(o.Limiter.Limits.Rate), number(slots)),
		},
	}
	if fleet.Members > 0 {
		b.Facts = append(b.Facts, plural(float64(fleet.Members), "member"))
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
	case fleet.Counted:
		b.State, b.Level = "counted in the database", notice
		b.Note = "Some process cannot use Redis, so the members divide the budget through the outbox's database."
	case fleet.Frozen:
		b.State, b.Level = "share frozen", degraded
		b.Note = "Without Redis, this process keeps its equal part and cannot borrow. The members are as Redis last said."
	}
	return b
}
