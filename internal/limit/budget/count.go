package budget

import (
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// renewEvery is the time between a member's exchanges with the table while all have Redis.
	// It is half of that while the member is counted or new, and less while it waits for a share.
	renewEvery        = time.Second
	renewWhileWaiting = renewEvery / 5
	// maxRetryPause is for a table that has never worked, and is not needed.
	maxRetryPause = 30 * time.Second
	// needyAfter is how long a member does without a reply from Redis before it turns to the table.
	// With renewEvery, that is less than MemberTime: the others know before they can take its part.
	needyAfter = 900 * time.Millisecond
	// returnTime is how long the others may need to write their rows again, after the table has
	// been out of reach or has lost rows.
	returnTime = renewEvery + renewEvery/2
)

// Count is a member's place in a table of the database, which stands in for the ledger while any
// member lacks Redis. Each member keeps a row there at all times. Its owner sends what Next
// returns, reads the table, and calls Receive or Fail. The shares stay within the whole because:
//
//  1. A member that sees a Needy row stops gaining from the ledger, and claims what it has.
//  2. It uses more than the ledger gave it only once it has written its claim, and has then
//     read that nobody is OnRedis and that the claims leave room.
//  3. To go back, it lowers its share to the ledger's, and writes OnRedis. It gains from the
//     ledger again only once it has then read that nobody holds a share from the table.
//  4. A member that cannot renew its row gives up what the table gave it, before the row lapses.
type Count struct {
	member *Member
	id     string

	mode Mode
	// capped says that the share is at most held.
	capped bool
	// replacesLedger says that held comes from the table alone, so it may exceed the ledger's share.
	replacesLedger bool
	held, goal     [resourceCount]Fraction

	sent      Row
	sentAt    mono.Time
	leaseEnds mono.Time
	// informed says that last is recent enough to choose a mode by. Until then, the member only reads.
	informed  bool
	last      tally
	outsiders outsiders
	// settlesAt is when the table can be trusted to have every member again.
	settlesAt      mono.Time
	bornAt, dueAt  mono.Time
	worked, failed bool
}

// Exchange is what to write before the table is read, in this order.
type Exchange struct {
	// Outside is for the row OutsideID. Both are nil if there is nothing to write.
	Outside *Fraction
	Row     *Row
}

// CountIn begins to count the member in one more table.
func (m *Member) CountIn(now mono.Time, id string) *Count {
	c := &Count{member: m, id: id, leaseEnds: mono.LongAgo, settlesAt: now, bornAt: now, dueAt: now, sentAt: now}
	m.counts = append(m.counts, c)
	return c
}

// End gives up whatever the table has given. It returns the row to write once the loads have ended.
func (c *Count) End() Row {
	c.member.counts = slices.DeleteFunc(c.member.counts, func(other *Count) bool { return other == c })
	return Row{Seq: c.sent.Seq + 1, Mode: Left, Joined: c.member.last.Members > 0}
}

// advance is called by the member's Advance, and whenever the ledger's share may have fallen.
func (c *Count) advance(now mono.Time) {
	if c.leaseEnds != mono.LongAgo && now >= c.leaseEnds {
		c.mode, c.capped, c.replacesLedger, c.informed, c.failed = OnRedis, false, false, false, true
		c.held, c.goal, c.leaseEnds = [resourceCount]Fraction{}, [resourceCount]Fraction{}, mono.LongAgo
	}
	if c.capped && !c.replacesLedger {
		for r, a := range c.member.accounts {
			c.held[r] = min(c.held[r], a.current)
		}
	}
}

// Due reports whether it is time for an exchange.
func (c *Count) Due(now mono.Time) bool {
	turnsNeedy := c.mode != Needy && c.member.lacksRedis(now)
	needsMore := c.replacesLedger && !c.failed && c.need(Rate) > 2*c.sent.Needs[Rate]
	// A member that the ledger has, and whose row does not say so, would pass for one outside the table.
	hasJoined := c.informed && !c.failed && !c.sent.Joined && c.member.last.Members > 0
	return now >= c.dueAt || hasJoined || turnsNeedy && now.Sub(c.sentAt) >= renewEvery/2 || needsMore && now.Sub(c.sentAt) >= renewWhileWaiting
}

// Next returns what to write. slotsInUse must be measured with the present share in force.
func (c *Count) Next(now mono.Time, slotsInUse Fraction) Exchange {
	m := c.member
	m.Advance(now)
	c.sentAt = now
	if !c.informed {
		return Exchange{}
	}
	row := Row{Seq: c.sent.Seq + 1, Mode: c.mode, Joined: m.last.Members > 0}
	row.Listed = row.Joined && now.Sub(m.lastReply) <= MemberTime
	if c.capped {
		for r := range resourceCount {
			row.Claims[r], row.Needs[r] = max(c.held[r], c.goal[r]), c.need(r)
		}
		// Loads that began under a larger share are claimed until they end.
		running := min(slotsInUse, max(c.sent.Claims[Slots], m.sent.Claims[Slots].current()))
		row.Claims[Slots] = max(row.Claims[Slots], running)
		if row.Mode == OnRedis && running > max(c.held[Slots], m.pieces[Slots].round(0, 0)) {
			row.Mode = Counted
		}
	}
	c.sent = row
	if outside := c.outsiders.next; c.outsiders.due {
		return Exchange{Outside: &outside, Row: &row}
	}
	return Exchange{Row: &row}
}

func (c *Count) need(r Resource) Fraction {
	m, a := c.member, &c.member.accounts[r]
	need := max(a.recentUse+a.recentUse/4, c.equalPart()/lenderKeepsOneIn)
	switch {
	case m.isIdle() && r == Rate:
		return c.equalPart() / idleKeepsOneIn
	case m.isIdle():
		return 0
	case a.lacked && m.isNew():
		need = max(need, 2*a.recentUse+a.waiting)
	case a.lacked:
		need = max(2*a.recentUse, 2*c.held[r], c.equalPart())
	}
	return min(m.pieces[r].round(need, 0), Whole)
}

func (c *Count) equalPart() Fraction {
	return c.last.inside(Whole-reserve) / Fraction(max(len(c.last.rows), 1))
}

// isAwaited reports whether the member has just started or woken, and the table has yet to answer.
// The table may have given away what the ledger offers it.
func (c *Count) isAwaited() bool {
	m := c.member
	if c.leaseEnds != mono.LongAgo {
		return false
	}
	return c.worked && m.lastAwake < m.wokeAt.Add(returnTime) || !c.failed && m.isNew()
}

// Receive takes the table as it was after the exchange. hadRow says that the member's row was
// there to be replaced. It returns false if the table does not show what was written, or shows it too late.
func (c *Count) Receive(now mono.Time, sent Exchange, hadRow bool, lines []Line) bool {
	m := c.member
	m.Advance(now)
	t := tallyOf(slices.SortedFunc(slices.Values(lines), func(a, b Line) int { return strings.Compare(a.ID, b.ID) }), c.id, now.Sub(m.lastReply))
	unseen := sent.Row != nil && (t.own < 0 || t.rows[t.own].Seq != c.sent.Seq)
	lapsedMeanwhile := now.Sub(c.sentAt) >= leaseTime || sent.Row != nil && !c.informed
	if unseen || lapsedMeanwhile {
		c.Fail(now)
		return false
	}
	hadLease := c.leaseEnds != mono.LongAgo
	if lostRows, wasAway := hadLease && !hadRow, !hadLease && c.failed; lostRows || wasAway {
		c.settlesAt = now.Add(returnTime)
	}
	if sent.Outside != nil {
		c.outsiders = outsiders{}
	}
	if sent.Row != nil {
		c.leaseEnds, c.worked = c.sentAt.Add(leaseTime), true
		if m.last.Settled && !m.cutOff {
			c.outsiders.compare(now, m, &t, c.replacesLedger)
		}
	}
	c.chooseMode(now, &t, hadLease)
	if sent.Row != nil {
		c.confirm(now, &t)
	}
	c.dueAt = c.sentAt.Add(c.pause(sent.Row != nil))
	c.last, c.informed, c.failed = t, true, false
	return true
}

// chooseMode follows the first rule, and the first half of the third.
func (c *Count) chooseMode(now mono.Time, t *tally, hadLease bool) {
	m := c.member
	othersNeedy := t.needy > oneIf(t.own >= 0 && t.rows[t.own].Mode == Needy)
	switch {
	case m.lacksRedis(now) || c.capped && c.mode != OnRedis && !m.hasItsPart():
		c.mode = Needy
	case othersNeedy:
		c.mode = Counted
	default:
		c.mode, c.replacesLedger, c.goal = OnRedis, false, [resourceCount]Fraction{}
	}
	if !c.capped && (c.mode != OnRedis || !hadLease && t.holding > 0) {
		if hadLease || !c.isAwaited() && !m.partGivenUp { // It keeps what it has been using, and no more.
			c.held = [resourceCount]Fraction{Whole, Whole}
		}
		c.capped = true
		if m.last.Members > 0 {
			c.outsiders.settle(m, now.Sub(m.lastReply), t)
		}
	}
	c.advance(now)
}

// confirm follows the second rule, and the second half of the third.
func (c *Count) confirm(now mono.Time, t *tally) {
	m := c.member
	if c.mode == OnRedis {
		if c.sent.Mode == OnRedis && t.holding == 0 {
			c.capped, c.held = false, [resourceCount]Fraction{}
		}
		return
	}
	if c.sent.Mode == OnRedis || c.outsiders.due {
		return
	}
	open := t.onRedis == 0 && now >= c.settlesAt
	if open {
		c.replacesLedger, m.partGivenUp = true, true
	}
	if !c.replacesLedger {
		return
	}
	for r := range resourceCount {
		c.goal[r] = t.portion(r, m.pieces[r])
		if open {
			c.held[r] = max(c.held[r], c.sent.Claims[r]-max(t.claims[r]-t.inside(Whole), 0))
		}
		c.held[r] = min(c.held[r], c.goal[r])
	}
}

// pause returns the time from the start of this exchange to the next.
func (c *Count) pause(wrote bool) time.Duration {
	differ := func(a, b Fraction) bool { return max(a-b, b-a) > max(a, b)/4 }
	switch {
	case !wrote || c.outsiders.due || c.mode != OnRedis && c.sent.Mode == OnRedis:
		return 0
	case c.capped && (!c.replacesLedger || differ(c.held[Rate], c.goal[Rate]) || differ(c.held[Rate], c.sent.Claims[Rate])):
		return renewWhileWaiting
	case c.capped || c.member.age() < MemberTime:
		return renewEvery / 2
	}
	return renewEvery
}

// Fail says that the exchange has failed.
func (c *Count) Fail(now mono.Time) {
	c.member.Advance(now)
	c.failed, c.dueAt = true, now.Add(renewEvery/2)
	if !c.worked {
		c.dueAt = now.Add(min(max(now.Sub(c.bornAt)/4, renewEvery/2), maxRetryPause))
	}
}

// limit narrows or replaces the ledger's share.
func (c *Count) limit(s Share) Share {
	m := c.member
	s.Of, s.Counted, s.Members = c.held, true, max(len(c.last.rows), 1)
	s.Starting, s.Outside = false, c.last.outside
	if c.replacesLedger {
		s.Until = m.lastAwake.Add(PauseTime)
	}
	if c.leaseEnds != mono.LongAgo {
		s.Until = min(s.Until, c.leaseEnds)
	}
	s.Expected = max(s.Expected, c.equalPart())

	var least Fraction
	switch {
	case c.last.outside > 0 && m.accounts[Rate].part == 0: // Nothing tells whether those members still live.
		least = m.startingShare()
	case c.held[Rate] == 0 && m.lastAwake < c.settlesAt.Add(renewEvery) && c.settlesAt > c.bornAt: // It has had this since the table failed.
		least = m.startingShare()
	case c.held[Rate] == 0: // Those that wait for the others to make room divide the reserve.
		least = min(m.startingShare(), reserve/Fraction(s.Members))
	}
	if least > s.Of[Rate] {
		s.Of, s.Starting = [resourceCount]Fraction{least, max(least, s.Of[Slots])}, true
	}
	return s
}
