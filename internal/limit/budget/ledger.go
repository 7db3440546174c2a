// Package budget is the rule by which the processes of a fleet share one ceiling.
//
// Each [Member] reports its claims to a ledger in Redis, a few times a second. The ledger
// only adds them up. The member learns the totals from the reply, and decides for itself
// what it may use. Four rules keep the sum of the shares within the whole:
//
//  1. A member lowers its share before it reports a lower claim.
//  2. It raises its share only once the ledger has its claim, and only as far as the
//     totals in that reply leave room.
//  3. A new ledger gives no room until every member has had time to report.
//  4. What it borrows, it may use for [LoanTime] only. A lender that loses touch
//     with Redis waits for that to pass before it takes back its part.
//
// So a member needs Redis only to change its share. It keeps its equal part through an
// outage of any length.
//
// The ledger counts a dead member's last claims for a while. So a member that is idle, or too
// new to be likely to last, claims little while others want more, and its offer outlives it.
//
// A member that runs an outbox is also counted in the database, by the rules at [Count].
//
// The package reads no clock and sends nothing. The ledger is l2's budget.lua.
package budget

import "time"

// Fraction is a part of the budget. It is a whole number, so that the ledger's sums are exact.
type Fraction int64

const (
	// Whole is the whole budget.
	Whole Fraction = 1e9
	// reserve is kept out of the equal parts, for newcomers.
	reserve = Whole / 20
)

// Float returns f as a number from 0 to 1.
func (f Fraction) Float() float64 { return float64(f) / float64(Whole) }

// Resource is one of the two things that are shared. Each is lent on its own.
type Resource int

// The resources.
const (
	Rate Resource = iota
	Slots
	resourceCount
)

// The times that the ledger and its members agree on. Releases share one ledger, so
// a change to any of them needs a new format.
const (
	// ReportEvery is the usual time between a member's reports.
	ReportEvery = 300 * time.Millisecond
	// LoanTime is how long a loan lasts, from when the report that asked for it was sent.
	LoanTime = time.Second
	// OfferTime is how long an offer to lend stands, from the lender's last reply.
	OfferTime = time.Second
	// LongOfferTime takes its place for a member that is idle or new. It outlasts MemberTime.
	LongOfferTime = 4 * time.Second
	// SweepTime is the longest that the ledger counts an offer after its end.
	SweepTime = 500 * time.Millisecond
	// MemberTime is how long the ledger keeps a member that does not report.
	MemberTime = 3 * time.Second
	// ReplacedTime takes its place while only newcomers report, as after a restart of the whole
	// fleet. By then the share of a member that was paused has lapsed.
	ReplacedTime = 1750 * time.Millisecond
	// SilenceTime is how long a ledger may go without any report. After that it settles
	// again, since Redis may have been frozen, or restored from a snapshot.
	SilenceTime = time.Second
	// SettleTime is how long a new ledger gives no room.
	SettleTime = 1400 * time.Millisecond
	// ResettleTime takes its place once a member of an earlier ledger has reported.
	// Others may still be reconnecting.
	ResettleTime = 5 * time.Second
)

// Claim is what a member may be using of one resource. The ledger's totals have the same form.
type Claim struct {
	// Part is what it may use for ever, without hearing from Redis again.
	Part Fraction
	// Lent is what it leaves unused of its part for now, and Borrowed is what it uses beyond it.
	Lent, Borrowed Fraction
	// Wanted is how much it would like to borrow.
	Wanted Fraction
}

// current returns what may be in use now.
func (c Claim) current() Fraction { return c.Part - c.Lent + c.Borrowed }

// Report is a message to the ledger. It replaces the member's earlier ones.
type Report struct {
	// Seq rises with each report, so the ledger can ignore one that comes late or twice.
	Seq uint64
	// Ledger and Answered are those of the member's last reply. They let a ledger find out
	// that it is not the first, or that it has lost a report.
	Ledger   int64
	Answered uint64
	// OfferEnds is when the Lent of the claims falls to zero, in microseconds by Redis's clock.
	OfferEnds int64
	Claims    [resourceCount]Claim
	// Joining says that the member is a newcomer. Only those may draw on the reserve.
	Joining bool
}

// Reply is the state of the ledger just after it took a report.
type Reply struct {
	Ledger  int64 // It tells this ledger from those before it.
	Time    int64 // In microseconds, by Redis's clock.
	Settled bool  // Every member has had time to report.
	// WasListed says that the ledger still had an earlier report of this member.
	WasListed bool
	Members   int
	// Seat is the member's own number, from 0 to Members-1.
	Seat    int
	Joining int
	Totals  [resourceCount]Claim
}

// isOverfull reports whether the claims add up to more than there is.
func (r Reply) isOverfull() bool {
	for resource, total := range r.Totals {
		if max(total.Part, total.current()) > capacityOf(Resource(resource)) {
			return true
		}
	}
	return false
}
