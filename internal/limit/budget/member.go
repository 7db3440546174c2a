package budget

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// reportEveryWhileRebalancing replaces ReportEvery while parts are changing hands.
	reportEveryWhileRebalancing = ReportEvery / 3
	// newcomerTime is how long a member counts as new.
	newcomerTime = 1500 * time.Millisecond
	// PauseTime is how long a member may go without a call of Advance. After that it
	// must assume that it was paused, and that its part has gone to others. It is less than
	// SettleTime, and more than the longest wait for a reply.
	PauseTime = 1300 * time.Millisecond
)

// Member is one process's side of the rule. Its owner calls Plan, applies the Share,
// and sends the Report. It then calls Receive or Fail, and applies the Share again.
type Member struct {
	starting Fraction
	accounts [resourceCount]account

	lastAwake mono.Time
	// waking says that the process was paused, and has not tried Redis since.
	waking bool
	wokeAt mono.Time
	bornAt mono.Time
	usedAt mono.Time // When a plan last found a load.
	// cutOff says that the last report failed.
	cutOff bool
	// joined says that the member has had enough of its own to do without the reserve.
	joined      bool
	fromReserve Fraction
	reserveEnds mono.Time
	loadTimeout time.Duration
	pieces      [resourceCount]pieceCount

	sent                Report
	sentAt, firstSentAt mono.Time
	awaited             bool   // The reply to sent may still be used.
	answered            uint64 // The Seq of the last report that got a reply.
	last                Reply  // It has no Members until Redis has answered.
	// Offers run from offersBegin, by Redis's clock. lastSettledReply is when the reply that it comes from arrived.
	offersBegin      int64
	lastSettledReply mono.Time
	lastReply        mono.Time
	settledSince     mono.Time // When the present run of settled replies began.

	counts []*Count
	// partGivenUp says that a table has divided the budget anew since the last reply from a ledger.
	partGivenUp bool
}

// account is a member's state for one resource.
type account struct {
	// part is what the member may use for ever, and current what it may use now.
	part, current Fraction
	loanEnds      mono.Time
	// crowdedOut says that the last totals left no room for what it has or what it claims.
	crowdedOut bool
	// These are what Plan would like those to be.
	partGoal, currentGoal Fraction
	wanted                Fraction
	recentUse             Fraction
	waiting               Fraction
	lacked                bool
}

// Share is what a member may use.
type Share struct {
	Of [resourceCount]Fraction
	// Starting says that this is the starting share, which the ledger does not count.
	Starting bool
	// Counted says that the share comes from a table in the database.
	Counted bool
	// Outside is what that table sets aside for members that are not in it.
	Outside Fraction
	// Joining says that the member has no part yet, and can expect one.
	Joining bool
	// Expected is the part that the member will soon have, if it needs it.
	Expected Fraction
	// Until is when the share lapses, unless Advance is called by then.
	Until   mono.Time
	Members int
	Frozen  bool
}

// NewMember returns a member that uses the starting share until it has a part.
func NewMember(now mono.Time, starting Fraction) *Member {
	m := &Member{starting: starting, bornAt: now, usedAt: mono.LongAgo, lastAwake: now, lastSettledReply: now, lastReply: now, wokeAt: mono.LongAgo}
	m.accounts[Rate].loanEnds, m.accounts[Slots].loanEnds = now, now
	return m
}

// SetStarting changes the starting share.
func (m *Member) SetStarting(starting Fraction) { m.starting = starting }

// Advance takes in the passing of time. Plan, Receive and Fail call it too.
func (m *Member) Advance(now mono.Time) {
	if now.Sub(m.lastAwake) > PauseTime {
		m.waking, m.wokeAt, m.awaited = true, now, false
		m.lastSettledReply = now // Its offer may stand, so time asleep does not bring a loan back.
	}
	m.lastAwake = now
	if now >= m.reserveEnds {
		m.fromReserve = 0
	}
	for r := range resourceCount {
		a := &m.accounts[r]
		loanEnded := a.current > a.part && now >= a.loanEnds
		loansReturned := a.current < a.part && now.Sub(m.lastSettledReply) >= m.timeToReturn(r)
		if loanEnded || loansReturned {
			a.current = a.part
		}
	}
	for _, c := range m.counts {
		c.advance(now)
	}
}

// timeToReturn is how long after its last reply a lender can be sure that nobody uses
// what it lent. A slot is in use until its load has ended.
func (m *Member) timeToReturn(r Resource) time.Duration {
	const loansOver = OfferTime + SweepTime + LoanTime
	if r == Slots {
		return time.Duration(mono.Time(loansOver).Add(m.loadTimeout))
	}
	return loansOver
}

// Share returns what the member may use, as of the last call that had the time.
func (m *Member) Share() Share {
	fromLedger := m.ledgerShare()
	s := fromLedger
	for _, c := range m.counts {
		if c.capped {
			if limited := c.limit(fromLedger); !s.Counted || limited.Of[Rate] < s.Of[Rate] {
				s = limited
			}
		}
	}
	if !s.Counted && (m.partGivenUp && m.cutOff || slices.ContainsFunc(m.counts, (*Count).isAwaited)) {
		least := min(m.startingShare(), s.Of[Rate])
		s.Of, s.Starting = [resourceCount]Fraction{least, least}, true
	}
	return s
}

func (m *Member) ledgerShare() Share {
	s := Share{Until: m.lastAwake.Add(PauseTime), Members: m.last.Members, Frozen: m.cutOff}
	// One report that is late, such as the first to a distant Redis, does not end the wait for a part.
	if !m.cutOff || m.lastAwake.Sub(max(m.lastReply, m.firstSentAt)) < needyAfter {
		s.Expected, s.Joining = m.equalPart(), m.accounts[Rate].part == 0
	}
	if m.waking {
		return s
	}
	if m.accounts[Rate].part == 0 && (m.cutOff || !m.last.Settled) {
		starting := m.startingShare()
		s.Of, s.Starting = [resourceCount]Fraction{starting, starting}, true
		return s
	}
	s.Of = [resourceCount]Fraction{max(m.accounts[Rate].current, m.fromReserve), m.accounts[Slots].current}
	for _, a := range m.accounts {
		if a.current > a.part {
			s.Until = min(s.Until, a.loanEnds)
		}
	}
	if m.fromReserve > 0 {
		s.Until = min(s.Until, m.reserveEnds)
	}
	return s
}

func (m *Member) equalPart() Fraction { return (Whole - reserve) / Fraction(max(m.last.Members, 1)) }

func (m *Member) startingShare() Fraction { return min(m.starting, m.equalPart()) }

func (m *Member) isCounted() bool {
	return slices.ContainsFunc(m.counts, func(c *Count) bool { return c.capped })
}

// isCountedBesideOutsiders reports whether a loan in the ledger could go to a member that the table does not limit.
func (m *Member) isCountedBesideOutsiders() bool {
	return slices.ContainsFunc(m.counts, func(c *Count) bool { return c.capped && c.last.outside > 0 })
}

func (m *Member) lacksRedis(now mono.Time) bool {
	return (m.cutOff || m.last.Members == 0) && now.Sub(m.lastReply) >= needyAfter
}

// hasItsPart also leaves time for loans to be agreed, so that a busy member loses nothing by going back to Redis.
func (m *Member) hasItsPart() bool {
	settled := !m.cutOff && m.last.Settled && m.lastAwake.Sub(m.settledSince) >= returnTime
	return settled && m.accounts[Rate].part >= m.equalPart()*3/4
}

func (m *Member) age() time.Duration { return m.lastAwake.Sub(m.bornAt) }

func (m *Member) isNew() bool { return m.age() < newcomerTime }

func (m *Member) isIdle() bool { return m.usedAt.Add(MemberTime) < m.lastAwake }

// Report returns the report to send, once the share from Plan is in force. slotsInUse
// must be measured after that. It is more than the share while earlier loads still run.
func (m *Member) Report(now mono.Time, slotsInUse Fraction) Report {
	if m.sent.Seq == 0 {
		m.firstSentAt = now
	}
	report := Report{Seq: m.sent.Seq + 1, Ledger: m.last.Ledger, Answered: m.answered, Joining: !m.joined || m.isNew()}
	report.OfferEnds = m.offersBegin + OfferTime.Microseconds()
	if m.isIdle() || m.age() < MemberTime {
		report.OfferEnds = m.offersBegin + LongOfferTime.Microseconds()
	}
	if m.last.Members == 0 && now.Sub(m.firstSentAt) > SettleTime {
		report.Ledger = -1 // It started during an outage, so older members may be reconnecting too.
	}
	for r, a := range m.accounts {
		current := a.currentGoal
		if Resource(r) == Slots {
			// The claim never rises for this, so a process with tiny figures takes nothing from others.
			current = max(current, min(slotsInUse, m.sent.Claims[r].current()))
		}
		report.Claims[r] = Claim{Part: a.partGoal, Lent: max(a.partGoal-current, 0), Borrowed: max(current-a.partGoal, 0), Wanted: a.wanted}
	}
	m.sent, m.sentAt, m.awaited = report, now, true
	return report
}

// Receive takes the reply to the report with the given Seq.
func (m *Member) Receive(now mono.Time, seq uint64, reply Reply) {
	m.Advance(now)
	if !m.awaited || seq != m.sent.Seq {
		return // A later report may have withdrawn the claim.
	}
	// A ledger that is settling takes the member's word. Any other has given its part away.
	if !reply.WasListed && (reply.Settled || m.mayHaveBeenDropped()) {
		m.losePart()
	}
	// A report from before the pause may have come late, and listed the member again.
	if m.mayHaveBeenDropped() && reply.Settled && reply.isOverfull() {
		m.losePart()
	}
	if !m.last.Settled || m.lacksRedis(now) {
		m.settledSince = now
	}
	m.last, m.answered, m.lastReply = reply, seq, now
	m.partGivenUp = m.partGivenUp && m.isCounted()
	m.awaited, m.waking, m.cutOff = false, false, false
	if !reply.Settled {
		m.Advance(now)
		return
	}
	m.offersBegin, m.lastSettledReply = reply.Time, now
	m.reserveEnds = m.sentAt.Add(LoanTime)
	for r := range resourceCount {
		m.accounts[r].confirm(m.sent.Claims[r], reply.Totals[r], capacityOf(r), now, m.sentAt.Add(LoanTime))
	}
	m.drawOnReserve(reply.Joining)
	m.Advance(now)
}

// Fail says that the last report got no reply in time.
func (m *Member) Fail(now mono.Time) {
	m.Advance(now)
	if m.mayHaveBeenDropped() {
		m.losePart()
	}
	m.awaited, m.waking, m.cutOff = false, false, true
	m.Advance(now)
}

// mayHaveBeenDropped reports whether the process was paused while the others could use Redis.
func (m *Member) mayHaveBeenDropped() bool { return m.waking && !m.cutOff }

func (m *Member) losePart() {
	for r := range m.accounts {
		m.accounts[r].part, m.accounts[r].current = 0, 0
	}
	m.joined, m.fromReserve = false, 0
}

// capacityOf returns what the claims on a resource may add up to. Slots need no reserve,
// since a newcomer may always run one load. What the equal parts leave of the slots is
// room for rounding to whole ones.
func capacityOf(r Resource) Fraction {
	if r == Rate {
		return Whole - reserve
	}
	return Whole
}

// confirm raises the account towards its goals, as far as the totals leave room.
func (a *account) confirm(own, total Claim, capacity Fraction, now, loanEnds mono.Time) {
	a.part = max(a.part, own.Part-max(total.Part-capacity, 0))
	room := own.current() - max(total.current()-capacity, 0)
	a.crowdedOut = room < a.currentGoal
	// Totals are often too high for a moment. A loan that cannot be renewed still runs to its
	// end, as it would if the reply were lost, so the member can ask again first.
	if room < a.current && a.loanEnds.Sub(now) > ReportEvery+reportEveryWhileRebalancing {
		return
	}
	a.current, a.loanEnds = max(min(a.current, a.part), min(a.currentGoal, room)), loanEnds
}

// drawOnReserve gives the k-th newcomer 1/(k(k+1)) of the reserve. However many there
// are, those add up to less than all of it.
func (m *Member) drawOnReserve(newcomers int) {
	a, enough := m.accounts[Rate], m.equalPart()/lenderKeepsOneIn
	m.joined = m.joined || a.part >= enough && a.current >= min(a.currentGoal, enough)
	m.fromReserve = 0
	if !m.joined && m.sent.Joining {
		k := Fraction(max(newcomers, 1))
		m.fromReserve = min(reserve/(k*(k+1)), m.equalPart())
	}
}

// NextReport returns how long to wait before the next report.
func (m *Member) NextReport() time.Duration {
	if m.cutOff || !m.last.Settled {
		return ReportEvery
	}
	if m.answered == 1 { // The first report has claimed nothing.
		return 0
	}
	if change := m.equalPart() - m.accounts[Rate].part; max(change, -change) > m.equalPart()/8 {
		return reportEveryWhileRebalancing
	}
	for _, a := range m.accounts {
		if a.crowdedOut && a.current != a.part {
			return reportEveryWhileRebalancing
		}
	}
	return ReportEvery
}

// Lends reports whether the member has offered some of its part. It should then report as
// soon as a load has to wait.
func (m *Member) Lends() bool {
	return !m.cutOff && m.sent.Claims[Rate].Lent+m.sent.Claims[Slots].Lent > 0
}
