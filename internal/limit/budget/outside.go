package budget

import (
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// steadyTime is how long the ledger and the table must disagree with the record before it is
// changed. A member that comes or goes is in one of them and not the other for less than that.
const steadyTime = 4 * time.Second

// outsiders keeps the record of how much belongs to members that the ledger has and the table
// lacks. They keep their parts through an outage, when nothing shows that they are there.
type outsiders struct {
	// next is the estimate nearest to the record since differsSince. due says that it is to be written.
	next         Fraction
	differs, due bool
	differsSince mono.Time
}

func outsideOf(members, inTable int) Fraction {
	return Whole * Fraction(max(members-inTable, 0)) / Fraction(members)
}

// compare is for a member that has Redis.
func (o *outsiders) compare(now mono.Time, members int, t *tally) {
	estimate := outsideOf(members, t.listed)
	distance := func(f Fraction) Fraction { return max(f-t.outside, t.outside-f) }
	switch {
	case o.due:
	case !t.recorded && t.outside == Whole:
		o.next, o.due = estimate, true
	case estimate == t.outside:
		o.differs = false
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
func (o *outsiders) settle(members, inTable int, t *tally) {
	if estimate := outsideOf(members, inTable); estimate > t.outside || !t.recorded && t.outside == Whole {
		o.next, o.due = estimate, true
	}
}
