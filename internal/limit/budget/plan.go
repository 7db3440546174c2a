package budget

import (
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// lenderKeepsOneIn has a lender keep a quarter of its part, for reads that it has not foreseen.
const lenderKeepsOneIn = 4

// Demand is what a member has needed since its last plan.
type Demand struct {
	Used [resourceCount]Fraction
	// Lacked says that loads waited for the resource.
	Lacked [resourceCount]bool
	// SlotCount is the MaxInFlight of the whole fleet, as this member has it.
	SlotCount int
	// OneLoad is the part of the fleet's Rate plus Burst that one load takes.
	OneLoad Fraction
	// LoadTimeout is the longest that a load runs.
	LoadTimeout time.Duration
}

// Plan decides what to claim next, and lowers the share at once if that is less.
//
// Receive keeps the shares within the whole, whatever the plan. A poor plan only leaves
// some of the budget unused.
func (m *Member) Plan(now mono.Time, demand Demand) {
	m.Advance(now)
	m.loadTimeout = demand.LoadTimeout
	if m.last.Members == 0 {
		return // The first report claims nothing, since it cannot know what is fair.
	}
	for r := range resourceCount {
		a := &m.accounts[r]
		units, lendable := m.unitsOf(r, demand.SlotCount)
		a.recentUse = max(min(demand.Used[r], Whole), a.recentUse/2)
		a.partGoal = m.roundedPart(r, units)
		a.currentGoal, a.wanted = a.partGoal, 0
		if m.last.Settled && !m.cutOff && lendable {
			a.planLoan(demand.Lacked[r], m.sent.Claims[r], m.last.Totals[r], units)
		}
		if r == Rate { // A limiter always allows one load, so that much cannot be lent.
			a.currentGoal = max(a.currentGoal, min(demand.OneLoad, a.partGoal))
		}
		a.part, a.current = min(a.part, a.partGoal), min(a.current, a.currentGoal)
	}
}

// roundedPart returns the equal part in whole pieces. It rounds up only if the others' claims
// leave room. A member with a small MaxInFlight has large pieces, and would take from their parts.
func (m *Member) roundedPart(r Resource, units units) Fraction {
	part := units.round(m.equalPart(), (float64(m.last.Seat)+0.5)/float64(m.last.Members))
	if !m.last.Settled { // Seats are dealt again, and a piece that is given up now could not be had back.
		return max(part, min(m.accounts[r].part, units.round(m.equalPart(), 0.99)))
	}
	if others := m.last.Totals[r].Part - m.sent.Claims[r].Part; others+part > Whole {
		return units.round(m.equalPart(), 0)
	}
	return part
}

// planLoan has a busy member borrow, and an idle one lend if somebody wants to borrow.
// Borrowers divide what is lent in proportion to what they want.
func (a *account) planLoan(lacked bool, own, total Claim, units units) {
	need := a.recentUse + a.recentUse/4
	if lacked { // One short wait must not draw every loan, so the wish grows with the share.
		need = max(8*a.current, a.partGoal)
	}
	wantedByOthers := total.Wanted - own.Wanted
	switch {
	case need > a.partGoal:
		a.wanted = min(need, Whole) - a.partGoal
		loan := float64(total.Lent-own.Lent) * float64(a.wanted) / float64(max(wantedByOthers+a.wanted, 1))
		a.currentGoal = max(units.round(a.partGoal+min(Fraction(loan), a.wanted), 0), a.partGoal)
	case wantedByOthers > 0 && !lacked:
		a.currentGoal = min(units.round(max(2*a.recentUse, a.partGoal/lenderKeepsOneIn), 0.99), a.partGoal)
	}
}

// units is the number of pieces that the whole of a resource comes in. Zero means that it
// can be divided at will.
type units int

func (m *Member) unitsOf(r Resource, slotCount int) (u units, lendable bool) {
	switch {
	case r == Rate || slotCount > 1e6:
		return 0, true
	case slotCount < m.last.Members: // Each runs one load, whatever its share.
		return 0, false
	}
	return units(slotCount), true
}

// round returns the whole number of pieces in f, plus offset of a piece. Members add
// offsets that are evenly spread from 0 to 1, so that their parts add up to the right total.
func (u units) round(f Fraction, offset float64) Fraction {
	if u == 0 {
		return f
	}
	pieces := max(math.Floor(f.Float()*float64(u)+offset+1e-3), 1)
	return Fraction(pieces) * Whole / Fraction(u)
}
