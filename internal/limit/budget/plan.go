package budget

import (
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// lenderKeepsOneIn has a lender keep a quarter of its part, for reads that it has not foreseen.
	lenderKeepsOneIn = 4
	// idleKeepsOneIn is for the rate of one that has loaded nothing lately. It keeps no slot.
	idleKeepsOneIn = 16
	// newcomerKeeps is the least of the rate that a new member asks for. If it is one of several
	// and others want more, that is also the most.
	newcomerKeeps = Whole / 50
	// newcomersTake is the most that they then hold together.
	newcomersTake = Whole / 5
)

// Demand is what a member has needed since its last plan.
type Demand struct {
	Used [resourceCount]Fraction
	// Lacked says that loads waited for the resource.
	Lacked [resourceCount]bool
	// Waiting is what it would take to start the loads that wait for the resource, before the next report.
	Waiting [resourceCount]Fraction
	// Running is the slots that are in use now.
	Running Fraction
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
	if demand.Used != [resourceCount]Fraction{} || demand.Lacked != [resourceCount]bool{} {
		m.usedAt = now
	}
	for r := range resourceCount {
		a := &m.accounts[r]
		a.recentUse, a.lacked = max(min(demand.Used[r], Whole), a.recentUse*2/3), demand.Lacked[r]
		a.waiting, m.pieces[r] = demand.Waiting[r], piecesOf(r, demand)
	}
	if m.last.Members == 0 {
		return // The first report claims nothing, since it cannot know what is fair.
	}
	for r := range resourceCount {
		a := &m.accounts[r]
		a.partGoal = m.roundedPart(r, m.pieces[r])
		a.currentGoal, a.wanted = a.partGoal, 0
		switch {
		case !m.last.Settled || m.lacksRedis(now) || m.isCountedBesideOutsiders(): // One late reply ends no loan.
		case m.isNew() && m.last.Joining < m.last.Members:
			m.planAsNewcomer(r, demand)
		default:
			m.planLoan(r, demand)
		}
		if r == Rate { // A limiter always allows one load, so that much cannot be lent.
			a.currentGoal = max(a.currentGoal, min(demand.OneLoad, a.partGoal))
		}
		a.part, a.current = min(a.part, a.partGoal), min(a.current, a.currentGoal)
	}
	m.Advance(now)
}

// roundedPart returns the equal part in whole pieces. It rounds up only if the others' claims
// leave room. A member with a small MaxInFlight has large pieces, and would take from their parts.
func (m *Member) roundedPart(r Resource, pieces pieceCount) Fraction {
	if int(pieces) < m.last.Members { // Each may run one load, whatever its part.
		return m.equalPart()
	}
	part := pieces.round(m.equalPart(), (float64(m.last.Seat)+0.5)/float64(m.last.Members))
	if !m.last.Settled { // Seats are dealt again, and a piece that is given up now could not be had back.
		return max(part, min(m.accounts[r].part, pieces.round(m.equalPart(), 0.99)))
	}
	if others := m.last.Totals[r].Part - m.sent.Claims[r].Part; others+part > Whole {
		return pieces.round(m.equalPart(), 0)
	}
	return part
}

// planLoan has a busy member borrow, and any other lend if somebody wants to borrow.
func (m *Member) planLoan(r Resource, demand Demand) {
	a, pieces := &m.accounts[r], m.pieces[r]
	var need, kept Fraction
	if !m.isIdle() {
		need = pieces.round(a.recentUse+a.recentUse/4, 0)
		kept = pieces.round(max(2*a.recentUse, a.partGoal/lenderKeepsOneIn), 0.99)
	} else if r == Rate {
		kept = a.partGoal / idleKeepsOneIn
	}
	if demand.Lacked[r] { // One short wait must not draw every loan, so the wish grows with the share.
		need = max(8*a.current, 2*a.recentUse, a.partGoal)
	}
	switch {
	case need > a.partGoal:
		a.wanted = min(need, Whole) - a.partGoal
		a.currentGoal = max(m.withLoan(r, pieces), a.partGoal)
	case m.last.Totals[r].Wanted > m.sent.Claims[r].Wanted && !demand.Lacked[r]:
		a.currentGoal = min(kept, a.partGoal)
	}
}

// planAsNewcomer takes no more of the part than the member's loads call for. Short jobs and
// processes that keep crashing are always new, and what they hold when they die is lost for a while.
func (m *Member) planAsNewcomer(r Resource, demand Demand) {
	a := &m.accounts[r]
	need := max(2*a.recentUse+demand.Waiting[r], newcomerKeeps)
	// A newcomer may always run one load, so it asks for a slot only when that is not enough.
	needsSlot := r == Slots && demand.Running > 0 && (demand.Lacked[r] || a.current > 0)
	if r == Slots {
		need = 0
	}
	if needsSlot {
		need = 2*demand.Running + demand.Waiting[r]
	}
	if m.last.Totals[r].Wanted > 0 && m.last.Joining > 1 {
		need = min(need, newcomerKeeps, newcomersTake/Fraction(m.last.Joining))
	}
	if needsSlot {
		need = m.pieces[r].round(need, 0)
	}
	a.currentGoal = min(need, a.partGoal)
	if pieces := m.pieces[r]; pieces > 0 && pieces.in(a.currentGoal) == 0 { // Part of a slot is of no use to it.
		a.currentGoal = 0
	}
}

// withLoan returns the share that a borrower can expect. Borrowers divide what the others' parts
// leave in proportion to what they want. What is still free then, any of them may take.
func (m *Member) withLoan(r Resource, pieces pieceCount) Fraction {
	a, own, total := &m.accounts[r], m.sent.Claims[r], m.last.Totals[r]
	free := Whole - reserve - total.current()
	spare := free + own.current() - a.partGoal + total.Borrowed - own.Borrowed
	loan := float64(spare) * float64(a.wanted) / float64(max(total.Wanted-own.Wanted+a.wanted, 1))
	if free < 0 { // Each gives up its portion of the excess.
		free = Fraction(float64(free) * float64(own.Borrowed) / float64(max(total.Borrowed, 1)))
	}
	// It takes from other borrowers in small steps unless its queue is long, since wishes change with every short wait.
	step := pieces.round(0, 0)
	if pieces == 0 {
		step = max(a.current/8, a.waiting/3)
	}
	fair := min(a.partGoal+Fraction(loan), max(a.current, a.partGoal)+step)
	return pieces.round(min(max(fair, a.current+free), a.partGoal+a.wanted), 0)
}

// pieceCount is the number of pieces that the whole of a resource comes in. Zero means that it
// can be divided at will.
type pieceCount int

func piecesOf(r Resource, demand Demand) pieceCount {
	if r == Rate || demand.SlotCount > 1e6 {
		return 0
	}
	return pieceCount(demand.SlotCount)
}

// round returns the whole number of pieces in f, plus offset of a piece. Members add
// offsets that are evenly spread from 0 to 1, so that their parts add up to the right total.
func (n pieceCount) round(f Fraction, offset float64) Fraction {
	if n == 0 {
		return f
	}
	pieces := max(math.Floor(f.Float()*float64(n)+offset+1e-3), 1)
	return Fraction(pieces) * Whole / Fraction(n)
}
