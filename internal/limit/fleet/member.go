// Package fleet joins a limiter to its fleet. It carries messages between the limiter, the
// rule in package budget, and the ledger in Redis.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/limiter"
)

// leaveWait is how long a member that is closing waits for its loads to end, and then
// for Redis. If that is too short, the ledger drops the member by itself.
const leaveWait = 500 * time.Millisecond

const (
	// lenderLooksEvery is how soon a lender notices that it needs its part.
	lenderLooksEvery = 75 * time.Millisecond
	// connectingLooksEvery is how soon a new member notices that it can report.
	connectingLooksEvery = 5 * time.Millisecond
	// warnOfStartingAfter leaves time for Redis or for an outbox to give a share.
	warnOfStartingAfter = 2 * time.Second
)

// NoOverride is the text of an override that was never set. Any other has a version,
// and then the three figures.
const NoOverride = "0"

// Ledger is one budget's ledger in Redis.
type Ledger interface {
	// Connecting reports whether the first attempt to reach Redis is still under way.
	Connecting() bool
	// Report returns the ledger's reply, and the later of its override and the given one.
	Report(ctx context.Context, id, override string, r budget.Report, status format.MemberStatus) (budget.Reply, string, error)
	Leave(ctx context.Context, id string) error
}

// Member is one limiter's place in its fleet.
type Member struct {
	name, id string
	limiter  *limiter.Limiter
	sharer   seam.Sharer
	logger   *slog.Logger

	ledger Ledger

	// mu guards the rest. It is held from a change of the rule until the limiter has the new share.
	mu   sync.Mutex
	rule *budget.Member
	// left says that it takes no share any more, and drained that its loads have ended too.
	left, drained    bool
	tables           int       // Those in which it has yet to give its share back.
	startingSince    mono.Time // Never, unless it is on its starting share for want of Redis.
	warnedOfStarting bool
	override         string
	usageSince       mono.Time
	warnedOfSize     bool
}

// Join puts l on its starting share of the named budget.
func Join(name string, l *limiter.Limiter, ledger Ledger, logger *slog.Logger) *Member {
	m := &Member{
		name: name, limiter: l, id: rand.Text()[:16], sharer: seam.Reveal(l), logger: logger.With("budget", name),
		rule: budget.NewMember(mono.Now(), startingShareOf(l)), ledger: ledger, override: NoOverride, usageSince: mono.Now(),
		startingSince: mono.Never,
	}
	m.applyShare()
	return m
}

func startingShareOf(l *limiter.Limiter) budget.Fraction {
	return fractionOf(cmp.Or(l.Stats().Config.StartingShare, 0.05))
}

func fractionOf(f float64) budget.Fraction { return budget.Fraction(min(f, 1) * float64(budget.Whole)) }

// Run reports to the ledger until ctx ends, and then gives the share back.
func (m *Member) Run(ctx context.Context) {
	defer m.leave()
	for m.ledger.Connecting() {
		m.mu.Lock()
		m.plan()
		m.applyShare()
		m.mu.Unlock()
		if !task.Sleep(ctx, connectingLooksEvery) {
			return
		}
	}
	for {
		m.report(ctx)
		if !m.awaitNextReport(ctx) {
			return
		}
	}
}

// awaitNextReport returns false if ctx ends first.
func (m *Member) awaitNextReport(ctx context.Context) bool {
	// The end of a loan is a reason to wake too: the limiter would drop the whole share.
	m.mu.Lock()
	due, lends := min(mono.Now().Add(m.rule.NextReport()), m.rule.Share().Until), m.rule.Lends()
	m.mu.Unlock()
	for lends && due.Sub(mono.Now()) > lenderLooksEvery {
		if awake := task.Sleep(ctx, lenderLooksEvery); !awake || m.sharer.Lacked() {
			return awake
		}
	}
	return task.Sleep(ctx, due.Sub(mono.Now()))
}

// report makes one exchange with the ledger, in the order that package budget requires.
func (m *Member) report(ctx context.Context) {
	m.mu.Lock()
	usage, loadRate := m.plan()
	inFlight := m.applyShare()
	report := m.rule.Report(mono.Now(), fractionOf(float64(inFlight)/float64(usage.Figures.MaxInFlight)))
	override := m.override
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, budget.LoanTime)
	defer cancel()
	status := format.MemberStatus{Limits: format.Limits(usage.Figures), LoadRate: loadRate, PeakInFlight: usage.PeakSlots}
	reply, override, err := m.ledger.Report(ctx, m.id, override, report, status)

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.rule.Fail(mono.Now())
		m.applyShare()
		m.warnOfStarting()
		return
	}
	m.startingSince, m.warnedOfStarting = mono.Never, false
	m.rule.Receive(mono.Now(), report.Seq, reply)
	m.applyShare()
	m.applyOverride(override)
	m.warnOfSize(reply.Members, usage.Figures)
}

// plan returns the usage since the last plan, and its loads per second.
func (m *Member) plan() (usage seam.Usage, loadRate float64) {
	usage, now := m.sharer.TakeUsage(), mono.Now()
	loadRate = float64(usage.Loads) / max(now.Sub(m.usageSince), lenderLooksEvery).Seconds() // One load in a moment is no high rate.
	m.usageSince = now

	demand := budget.Demand{SlotCount: usage.Figures.MaxInFlight, LoadTimeout: usage.LoadTimeout}
	demand.OneLoad = fractionOf(1 / (usage.Figures.Rate + float64(usage.Figures.Burst)))
	demand.Used[budget.Rate] = fractionOf(loadRate / usage.Figures.Rate)
	demand.Used[budget.Slots] = fractionOf(float64(usage.PeakSlots) / float64(usage.Figures.MaxInFlight))
	demand.Running = fractionOf(float64(usage.Slots) / float64(usage.Figures.MaxInFlight))
	demand.Waiting[budget.Rate] = fractionOf(float64(usage.Queued) / budget.ReportEvery.Seconds() / usage.Figures.Rate)
	if usage.Slots >= m.limiter.Stats().Limits.MaxInFlight {
		demand.Waiting[budget.Slots] = fractionOf(float64(usage.Queued) / float64(usage.Figures.MaxInFlight))
	}
	demand.Lacked[budget.Rate], demand.Lacked[budget.Slots] = usage.LackedRate, usage.LackedSlots
	m.rule.SetStarting(startingShareOf(m.limiter))
	m.rule.Plan(now, demand)
	return usage, loadRate
}

// applyShare returns the slots that are in use.
func (m *Member) applyShare() int {
	if m.left {
		return m.sharer.SetShare(seam.Share{Until: mono.Never, Budget: m.name})
	}
	share := m.rule.Share()
	return m.sharer.SetShare(seam.Share{
		Rate: share.Of[budget.Rate].Float(), Slots: share.Of[budget.Slots].Float(), ExpectedRate: share.Expected.Float(),
		Joining: share.Joining, Until: share.Until, Budget: m.name, Members: share.Members, Frozen: share.Frozen,
		Starting: share.Starting, Counted: share.Counted,
	})
}

// applyOverride runs after every reply, because an Update during an outage sets the override aside.
func (m *Member) applyOverride(override string) {
	limits := format.ParseOverride(override)
	if limits != format.ParseOverride(m.override) {
		m.logger.Info("tiercache: the budget's override has changed; 0 stands for this process's own figure",
			"rate", limits.Rate, "burst", limits.Burst, "max_in_flight", limits.MaxInFlight)
	}
	m.override = override
	m.sharer.SetOverride(seam.Limits(limits))
}

func (m *Member) warnOfStarting() {
	if share := m.rule.Share(); !share.Starting || share.Counted && share.Of[budget.Rate] < startingShareOf(m.limiter) {
		m.startingSince = mono.Never
		return
	}
	m.startingSince = min(m.startingSince, mono.Now())
	if !m.warnedOfStarting && mono.Now().Sub(m.startingSince) >= warnOfStartingAfter {
		m.warnedOfStarting = true
		m.logger.Warn("tiercache: "+seam.StartingAdvice, "starting_share", startingShareOf(m.limiter).Float(),
			"set_aside_for_uncounted_members", m.rule.Share().Outside.Float())
	}
}

func (m *Member) warnOfSize(members int, figures seam.Limits) {
	if !m.warnedOfSize && (members > figures.MaxInFlight || float64(members) > figures.Rate+float64(figures.Burst)) {
		m.warnedOfSize = true
		m.logger.Warn("tiercache: the budget has more members than MaxInFlight, or than Rate plus Burst; "+
			"each may run one load, so the fleet can exceed its ceiling", "members", members, "max_in_flight", figures.MaxInFlight)
	}
}

// leave gives the share back, once no load is using it.
func (m *Member) leave() {
	m.mu.Lock()
	m.left = true
	m.mu.Unlock()
	if !m.drain(0) {
		return
	}
	m.mu.Lock()
	m.drained = true
	counted := m.rule.Share().Counted
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), leaveWait)
	defer cancel()
	_ = m.ledger.Leave(ctx, m.id)
	for counted && m.isInATable() && ctx.Err() == nil { // The process may exit next.
		time.Sleep(10 * time.Millisecond)
	}
}

func (m *Member) isInATable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tables > 0
}

// drain reports whether the running loads come down to so many in time.
func (m *Member) drain(allowed int) bool {
	for end := mono.Now().Add(leaveWait); mono.Now() < end; time.Sleep(10 * time.Millisecond) {
		m.mu.Lock()
		inFlight := m.applyShare()
		m.mu.Unlock()
		if inFlight <= allowed {
			return true
		}
	}
	return false
}
