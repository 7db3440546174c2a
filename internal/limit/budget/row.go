package budget

import (
	"fmt"
	"strconv"
	"time"
)

// The times that the members in a table agree on.
const (
	// RowTime is how long a row counts after it was written.
	RowTime = 3 * time.Second
	// leaseTime is how long a member relies on its row, from before it wrote it.
	leaseTime = RowTime - 200*time.Millisecond
)

// Two rows of a table are no members. Their text is the fraction of the budget that
// belongs to members outside the table, such as those that run no outbox.
const (
	// OutsideID is the row that a budget's members keep up to date while they have Redis.
	OutsideID = "outside"
	// DefaultID stands in for it until then. It is written when the table is made.
	DefaultID = "default"
)

// Line is a row as the table has it.
type Line struct {
	ID   string
	Age  time.Duration // By the database's clock.
	Text string
}

// Mode says where a member's share comes from.
type Mode int

const (
	// OnRedis is a member that uses whatever the ledger gives it.
	OnRedis Mode = iota
	// Counted is one that uses no more than the claims in its row, because another is Needy.
	Counted
	// Needy is a counted member that cannot get its part from Redis.
	Needy
)

// Row is what a member tells the others through the table.
type Row struct {
	Seq  uint64
	Mode Mode
	// Joined says that a ledger has answered the member, and Listed that one still does.
	Joined, Listed bool
	Claims, Needs  [resourceCount]Fraction
}

// Text encodes r. A later release may add words at the end.
func (r Row) Text() string {
	return fmt.Sprint(r.Seq, r.Mode, r.Joined, r.Listed, r.Claims[Rate], r.Claims[Slots], r.Needs[Rate], r.Needs[Slots])
}

// parseRow takes a text that it cannot read for a member OnRedis, beside which nobody gains anything.
func parseRow(text string) (r Row) {
	_, err := fmt.Sscan(text, &r.Seq, &r.Mode, &r.Joined, &r.Listed, &r.Claims[Rate], &r.Claims[Slots], &r.Needs[Rate], &r.Needs[Slots])
	if err != nil {
		return Row{}
	}
	for i := range resourceCount {
		r.Claims[i], r.Needs[i] = clamp(r.Claims[i]), clamp(r.Needs[i])
	}
	return r
}

func clamp(f Fraction) Fraction { return min(max(f, 0), Whole) }

// tally is what one reading of the table says.
type tally struct {
	rows []Row // Those that count, in the order of their IDs.
	own  int   // The reader's index in rows, or -1.
	// onRedis and needy count rows by their mode. holding counts those that are not OnRedis and claim something.
	onRedis, needy, holding int
	claims                  [resourceCount]Fraction
	// joined and listed count rows with those flags, and lapsed ones that a ledger may still have.
	joined, listed int
	outside        Fraction
	recorded       bool // The budget has a row of its own for outside.
}

// tallyOf takes lines in the order of their IDs.
func tallyOf(lines []Line, id string) tally {
	t := tally{own: -1, outside: Whole}
	for _, line := range lines {
		if line.ID == OutsideID || line.ID == DefaultID {
			if n, err := strconv.ParseInt(line.Text, 10, 64); err == nil && !t.recorded {
				t.outside, t.recorded = clamp(Fraction(n)), line.ID == OutsideID
			}
			continue
		}
		row, age := parseRow(line.Text), line.Age.Abs() // The clock may have gone back.
		if age <= MemberTime+renewEvery+SweepTime {
			t.joined, t.listed = t.joined+oneIf(row.Joined), t.listed+oneIf(row.Listed)
		}
		if age > RowTime {
			continue
		}
		if line.ID == id {
			t.own = len(t.rows)
		}
		t.add(row)
	}
	return t
}

func (t *tally) add(row Row) {
	t.rows = append(t.rows, row)
	t.onRedis += oneIf(row.Mode == OnRedis)
	t.needy += oneIf(row.Mode == Needy)
	t.holding += oneIf(row.Mode != OnRedis && row.Claims != [resourceCount]Fraction{})
	for r := range resourceCount {
		t.claims[r] += row.Claims[r]
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
