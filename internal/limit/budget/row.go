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
	// Left is one that has given its share back. A ledger may have listed it until a moment ago.
	Left
)

// Row is what a member tells the others through the table.
type Row struct {
	Seq  uint64
	Mode Mode
	// Joined says that a ledger has answered the member, and Listed that one may still list it.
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
	// inLastReply counts the members with rows that the reader's last reply from Redis may have
	// counted, dead or alive. listed counts those in rows that have that flag.
	inLastReply, listed int
	outside             Fraction
	recorded            bool // The budget has a row of its own for outside.
}

// tallyOf takes lines in the order of their IDs, and the age of the reader's last reply from Redis.
func tallyOf(lines []Line, id string, replyAge time.Duration) tally {
	t := tally{own: -1, outside: Whole}
	for _, line := range lines {
		if line.ID == OutsideID || line.ID == DefaultID {
			if n, err := strconv.ParseInt(line.Text, 10, 64); err == nil && !t.recorded {
				t.outside, t.recorded = clamp(Fraction(n)), line.ID == OutsideID
			}
			continue
		}
		row, age := parseRow(line.Text), line.Age.Abs() // The clock may have gone back.
		staysListed := MemberTime + renewEvery + SweepTime
		if row.Mode == Left {
			staysListed = renewEvery
		}
		t.inLastReply += oneIf(row.Joined && age <= replyAge+staysListed)
		if age > RowTime || row.Mode == Left {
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
	t.listed += oneIf(row.Listed)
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
