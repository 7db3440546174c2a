//go:build !race

package budget_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
)

// The simulation has one goroutine, so the race detector would only slow it down.

const (
	slotCount   = 200
	loadTimeout = 2 * time.Second
	// replyTimeout is how long a member waits for a reply.
	replyTimeout = 100 * time.Millisecond
)

// sabotage removes one safeguard, by falsifying what it relies on. The zero value removes none.
type sabotage struct {
	reply  func(*process, *budget.Reply)
	demand func(*budget.Demand)
	// lines changes what a process reads in the table.
	lines func(*process, []budget.Line)

	takesOldReplies, hidesRunningLoads, hidesPauses, hidesServers, endlessLoans, endlessOffers, replacesEarly bool
	hidesRunningFromTable, hidesLostRows, takesOldRows                                                        bool
}

// fleet is members and a ledger on virtual time, with a network between them.
type fleet struct {
	rng      *rand.Rand
	sabotage sabotage
	now      mono.Time
	events   []event // The next comes last.

	processes []*process
	ledger    *budgettest.Ledger
	server    int
	redisDown bool
	// lossy is the chance that a message is lost, and that one is late or repeated.
	lossy float64

	// table is nil unless the processes run an outbox, and then outsiders is the chance that one does not.
	table      *budgettest.Table
	outsiders  float64
	tableDown  bool
	tableLossy float64

	breach string // The first time that the shares exceeded the whole.
}

type event struct {
	at mono.Time
	do func()
}

type process struct {
	*budget.Member
	id string
	// slotCount is its MaxInFlight, if that differs from the fleet's.
	slotCount int
	// share is what its limiter has. running is the slots that its loads hold, until runningUntil.
	share        budget.Share
	running      budget.Fraction
	runningUntil mono.Time

	busy, dead, paused, cutOff bool
	waiting                    uint64 // The Seq of the report whose reply it waits for.
	onResume                   []func()
	// excused says that a ledger gave room to others while this process was not in it,
	// and not merely because it was paused. That is the stated exception for one that is cut off alone.
	excused      bool
	excusedUntil mono.Time
	count        *budget.Count
	tableCutOff  bool
	// longOffer says that the ledger has an offer of this process that outlasts its wait for a loan
	// to return. outOfTouch is since when it has had no settled reply, apart from pauses.
	longOffer  bool
	outOfTouch mono.Time
}

func newFleet(seed uint64, s sabotage) *fleet {
	return &fleet{rng: rand.New(rand.NewPCG(seed, 0)), sabotage: s, ledger: new(budgettest.Ledger), now: mono.Time(time.Hour)}
}

func (f *fleet) micros() int64 { return int64(f.now) / 1e3 }

func (f *fleet) upTo(d time.Duration) time.Duration { return time.Duration(f.rng.Int64N(int64(d))) }

func (f *fleet) after(d time.Duration, do func()) {
	at := f.now.Add(max(d, time.Microsecond))
	i, _ := slices.BinarySearchFunc(f.events, at, func(e event, at mono.Time) int { return cmp.Compare(at, e.at) })
	f.events = slices.Insert(f.events, i, event{at, do})
}

func (f *fleet) run(d time.Duration) {
	end := f.now.Add(d)
	for len(f.events) > 0 && f.events[len(f.events)-1].at <= end && f.breach == "" {
		next := f.events[len(f.events)-1]
		f.events, f.now = f.events[:len(f.events)-1], next.at
		next.do()
	}
	f.now = end
}

// in has p do something after d, or when it resumes if it is paused by then.
func (f *fleet) in(p *process, d time.Duration, do func()) {
	f.after(d, func() {
		if p.paused {
			p.onResume = append(p.onResume, do)
		} else if !p.dead {
			do()
		}
	})
}

func (f *fleet) start(busy bool) *process {
	p := &process{Member: budget.NewMember(f.now, budget.Whole/20), id: strconv.Itoa(len(f.processes)), busy: busy}
	f.processes = append(f.processes, p)
	f.apply(p)
	f.in(p, 0, func() { f.report(p) })
	if f.table != nil && f.rng.Float64() >= f.outsiders {
		p.count = p.CountIn(f.now, p.id)
		f.in(p, 0, func() { f.exchange(p) })
	}
	return p
}

func (f *fleet) pause(p *process, d time.Duration) {
	if p.paused {
		return
	}
	p.paused, p.running = true, 0
	f.after(d, func() {
		if f.sabotage.hidesPauses {
			for at := f.now.Add(-d); at < f.now; at = at.Add(time.Second) {
				p.Advance(at)
			}
		}
		if f.now > p.share.Until {
			p.share.Of = [2]budget.Fraction{}
		}
		p.paused = false
		if d > budget.PauseTime {
			p.outOfTouch = f.now
		}
		f.check()
		for _, do := range p.onResume {
			f.in(p, 0, do)
		}
		p.onResume = nil
	})
}

// report follows l2's member.report.
func (f *fleet) report(p *process) {
	demand := budget.Demand{SlotCount: cmp.Or(p.slotCount, slotCount), LoadTimeout: loadTimeout}
	if p.busy {
		demand.Used, demand.Lacked, demand.Running = p.share.Of, [2]bool{true, true}, p.share.Of[budget.Slots]
		demand.Waiting = [2]budget.Fraction{budget.Whole, budget.Whole}
	}
	if f.sabotage.demand != nil {
		f.sabotage.demand(&demand)
	}
	p.Plan(f.now, demand)
	f.apply(p)
	running := f.usedBy(p, budget.Slots)
	if f.sabotage.hidesRunningLoads {
		running = 0
	}
	report := p.Report(f.now, running)
	if f.sabotage.endlessOffers {
		report.OfferEnds += time.Hour.Microseconds()
	}
	p.waiting = report.Seq
	f.transmit(p, func() { f.take(p, report) })
	f.in(p, replyTimeout, func() {
		if p.waiting == report.Seq {
			p.Fail(f.now)
			f.endExchange(p)
		}
	})
}

func (f *fleet) endExchange(p *process) {
	p.waiting = 0
	f.apply(p)
	f.in(p, min(p.NextReport(), p.Share().Until.Sub(f.now)), func() { f.report(p) })
}

func (f *fleet) transmit(p *process, arrive func()) {
	if !p.cutOff && f.rng.Float64() >= f.lossy {
		f.after(f.upTo(5*time.Millisecond), arrive)
	}
	if f.rng.Float64() < f.lossy {
		f.after(f.upTo(4*time.Second), arrive)
	}
}

// take is the ledger's side.
func (f *fleet) take(p *process, report budget.Report) {
	if f.redisDown {
		return
	}
	server := strconv.Itoa(f.server)
	if f.sabotage.hidesServers {
		server = ""
	}
	if f.sabotage.replacesEarly {
		f.ledger.ReplacedEarly = budget.ReplacedTime - time.Second
	}
	reply, ok := f.ledger.Take(f.micros(), server, p.id, report)
	if !ok {
		return
	}
	p.longOffer = report.OfferEnds > f.micros()+budget.OfferTime.Microseconds() && !f.sabotage.endlessOffers
	for _, other := range f.processes {
		if other.count != nil && f.table.Counts(f.micros(), other.id) {
			continue
		}
		// An idle or new member takes its part back a little before the ledger would drop it.
		if reply.Settled && other.longOffer && other.share.Frozen && f.now.Sub(other.outOfTouch) > budget.OfferTime+budget.SweepTime {
			other.excused, other.excusedUntil = true, max(other.excusedUntil, f.now.Add(budget.LoanTime+loadTimeout))
		}
		if reply.Settled && (!other.paused || other.share.Frozen) && !f.ledger.Lists(other.id) {
			other.excused, other.excusedUntil = true, mono.Never
		}
	}
	if f.sabotage.reply != nil {
		f.sabotage.reply(p, &reply)
	}
	f.transmit(p, func() { f.in(p, 0, func() { f.receive(p, report.Seq, reply) }) })
}

func (f *fleet) receive(p *process, seq uint64, reply budget.Reply) {
	if f.sabotage.takesOldReplies && p.waiting != 0 {
		seq = p.waiting
	}
	p.Receive(f.now, seq, reply)
	if seq != p.waiting {
		return
	}
	if reply.Settled {
		p.outOfTouch = f.now
	}
	// The exception ends when the process has learned that it lost its part. Its loads have to end too.
	if share := p.Share(); p.excused && reply.Settled && !reply.WasListed && share.Members == reply.Members && !share.Frozen {
		p.excusedUntil = min(p.excusedUntil, f.now.Add(loadTimeout))
	}
	f.endExchange(p)
}

// apply gives p's limiter its share. A busy process fills its slots with loads that run
// for as long as they can.
func (f *fleet) apply(p *process) {
	share := p.Share()
	if f.sabotage.endlessLoans && share.Frozen {
		share.Of, share.Starting = p.share.Of, p.share.Starting
	}
	if before := p.share.Of[budget.Slots]; p.busy && !p.share.Starting && share.Of[budget.Slots] < before && before >= f.runningIn(p) {
		p.running, p.runningUntil = before, min(f.now, p.share.Until).Add(f.upTo(loadTimeout))
	}
	p.share = share
	f.check()
}

func (f *fleet) runningIn(p *process) budget.Fraction {
	if f.now >= p.runningUntil {
		return 0
	}
	return p.running
}

func (f *fleet) shareOf(p *process, r budget.Resource) budget.Fraction {
	if p.dead || p.paused || f.now > p.share.Until {
		return 0
	}
	return p.share.Of[r]
}

// usedBy returns the most that p may be using.
func (f *fleet) usedBy(p *process, r budget.Resource) budget.Fraction {
	if r == budget.Slots && !p.dead {
		return max(f.shareOf(p, r), f.runningIn(p))
	}
	return f.shareOf(p, r)
}

// check is the promise, apart from its stated exceptions.
func (f *fleet) check() {
	var sums [2]budget.Fraction
	for _, p := range f.processes {
		p.excused = p.excused && f.now < p.excusedUntil
		if !p.share.Starting && !p.excused {
			sums[budget.Rate] += f.usedBy(p, budget.Rate)
			sums[budget.Slots] += f.usedBy(p, budget.Slots)
		}
	}
	if max(sums[0], sums[1]) > budget.Whole && f.breach == "" {
		f.breach = fmt.Sprintf("at %v the shares add up to %.3f of the rate and %.3f of the slots",
			f.now.Sub(mono.Time(time.Hour)), sums[0].Float(), sums[1].Float())
	}
}

// total returns the sum of the shares.
func (f *fleet) total(r budget.Resource) (sum float64) {
	for _, p := range f.processes {
		sum += f.shareOf(p, r).Float()
	}
	return sum
}

// disturb does one random thing to the fleet.
func (f *fleet) disturb() {
	p := f.processes[f.rng.IntN(len(f.processes))]
	switch f.rng.IntN(14) {
	case 0, 1:
		for range 1 + f.rng.IntN(3) {
			f.start(f.rng.IntN(2) == 0)
		}
	case 2:
		p.dead = true
		if !p.paused && f.rng.IntN(2) == 0 && !f.redisDown {
			f.ledger.Leave(f.micros(), p.id)
		}
	case 3:
		f.pause(p, f.upTo(8*time.Second))
	case 4:
		p.cutOff = true
		f.after(f.upTo(5*time.Second), func() { p.cutOff = false })
	case 5, 6:
		p.busy = !p.busy
	case 7: // Redis is frozen, or cannot be reached.
		f.redisDown = true
		f.after(f.upTo(10*time.Second), func() { f.redisDown = false })
	case 8: // It restarts empty.
		f.redisDown, f.ledger, f.server = true, new(budgettest.Ledger), f.server+1
		f.after(f.upTo(3*time.Second), func() { f.redisDown = false })
	case 9: // A replica that is behind takes over.
		replica := f.ledger.Clone()
		f.after(f.upTo(2*time.Second), func() { f.ledger, f.server = replica, f.server+1 })
	case 10: // The key is evicted.
		f.ledger = new(budgettest.Ledger)
	case 12: // A replica takes over while parts are changing hands, and a member cannot reach it.
		f.start(true)
		newcomer := f.start(true)
		f.after(f.upTo(600*time.Millisecond), func() {
			replica := f.ledger.Clone()
			f.after(f.upTo(200*time.Millisecond), func() {
				f.ledger, f.server, newcomer.cutOff = replica, f.server+1, true
				f.start(true)
			})
		})
	case 13: // The whole fleet is frozen, and perhaps replaced meanwhile.
		for _, p := range f.processes {
			f.pause(p, time.Second+f.upTo(2*time.Second))
		}
		for range f.rng.IntN(3) {
			f.start(true)
		}
	case 11:
		f.lossy = f.rng.Float64() * 0.3 * float64(f.rng.IntN(2))
	}
}

// history runs a random history, and returns its breach if it has one.
func history(seed uint64, s sabotage) string {
	f := newFleet(seed, s)
	for i := range 2 + f.rng.IntN(3) {
		f.start(i == 0)
	}
	for range 10 {
		f.run(f.upTo(3 * time.Second))
		f.disturb()
	}
	f.run(5 * time.Second)
	return f.breach
}
