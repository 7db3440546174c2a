package budget

import (
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// steadyTime is how long the ledger and the table must disagree with the record before it is
// changed. A member that comes or goes is in one of them and not the other for less than that.
const steadyTime = 4 * time.Second

// maxNewOutsiders is how many new members outside the table have their parts set aside.
const maxNewOutsiders = 2

// outsiders keeps the record of how much belongs to members that the ledger has and the table
// lacks. They keep their parts through an outage, when nothing shows that they are there.
type outsiders struct {
	// next is the estimate nearest to the record since differsSince. due says that it is to be written.
	next         Fraction
	differs, due bool
	differsSince mono.Time
}

// isUnknown reports whether an earlier release may hold the whole budget.
func (t *tally) isUnknown() bool { return !t.recorded && t.outside == Whole }

// outsideOf returns the parts of the members in m's last reply that are not in the table. Beside an
// older fleet, a crowd of new ones is mostly short jobs and crashes, whose parts nobody will use.
func outsideOf(m *Member, inTable int) Fraction {
	n := max(m.last.Members-inTable, 0)
	if m.last.Joining < m.last.Members && !m.sent.Joining {
		n = min(n, max(n-m.last.Joining, 0)+maxNewOutsiders)
	}
	return Whole * Fraction(n) / Fraction(m.last.Members)
}

// compare is for a member that has Redis. While it is counted, shares depend on the record, which
// must then follow at once.
func (o *outsiders) compare(now mono.Time, m *Member, t *tally, counted bool) {
	estimate := outsideOf(m, t.inLastReply)
	if counted {
		estimate = outsideOf(m, t.listed)
	}
	distance := func(f Fraction) Fraction { return max(f-t.outside, t.outside-f) }
	switch {
	case o.due:
	case t.isUnknown():
		o.next, o.due = estimate, true
	case estimate == t.outside:
		o.differs = false
	case counted:
		o.next, o.due = estimate, true
	case !o.differs:
		o.next, o.differs, o.differsSince = estimate, true, now
	default:
		if distance(estimate) < distance(o.next) {
			o.next = estimate
		}
		o.due = now.Sub(o.differsSince) >= steadyTime
	}
}

// settle is for a member that begins to be counted. What it knows may be the last that anybody
// learns from Redis, so it does not wait to raise the record.
// An older reply is of no use, since the rows of the members that it counted may be gone.
func (o *outsiders) settle(m *Member, replyAge time.Duration, t *tally) {
	estimate := outsideOf(m, t.inLastReply+oneIf(t.own < 0))
	if estimate > t.outside && replyAge <= steadyTime || t.isUnknown() {
		o.next, o.due = estimate, true
	}
}
