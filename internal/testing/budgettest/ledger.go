// Package budgettest has a model of the ledger in Redis, for simulations on virtual
// time. A test in l2 checks that budget.lua gives the same replies.
package budgettest

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/limit/budget"
)

// Ledger is the model. Times are in microseconds. The zero value is a key that does not exist.
type Ledger struct {
	// ReplacedEarly shortens budget.ReplacedTime, for a test that shows the need for it.
	ReplacedEarly time.Duration

	born, settlesAt, lastReport int64
	server                      string
	seats                       []record
	// The sweep is at cursor. It began its pass at passBegan, and its last whole one at sweptAt.
	cursor             int
	passBegan, sweptAt int64
}

type record struct {
	budget.Report
	id   string
	seen int64
}

// Clone returns a copy, such as a replica has.
func (l *Ledger) Clone() *Ledger {
	c := *l
	c.seats = slices.Clone(l.seats)
	return &c
}

// Lists reports whether the ledger has a report of the member.
func (l *Ledger) Lists(id string) bool { return l.seatOf(id) >= 0 }

func (l *Ledger) seatOf(id string) int {
	return slices.IndexFunc(l.seats, func(r record) bool { return r.id == id })
}

func after(t int64, d time.Duration) int64 { return t + d.Microseconds() }

// Take applies a report. It returns false if a later one has come before it.
func (l *Ledger) Take(now int64, server, id string, report budget.Report) (budget.Reply, bool) {
	seat := l.seatOf(id)
	silent := len(l.seats) > 0 && now > after(l.lastReport, budget.SilenceTime)
	lostReport := seat >= 0 && report.Ledger == l.born && l.seats[seat].Seq < report.Answered
	switch {
	case l.born == 0 || l.server != server || silent && seat < 0 || lostReport || now < l.lastReport:
		*l, seat = Ledger{born: now, settlesAt: after(now, budget.SettleTime), server: server}, -1
	case silent && len(l.seats) > 1 && l.seats[seat].Seq < report.Seq:
		l.born, l.settlesAt = now, after(now, budget.SettleTime)
	}
	wasListed := seat >= 0
	if wasListed && l.seats[seat].Seq >= report.Seq {
		return budget.Reply{}, false
	}
	if report.Ledger != 0 && report.Ledger != l.born {
		l.settlesAt = after(l.born, budget.ResettleTime)
	}
	if !wasListed {
		seat, l.seats = len(l.seats), append(l.seats, record{})
	}
	l.seats[seat], l.lastReport = record{report, id, now}, now
	l.seats[seat].endOffer(now)
	l.sweep(now)

	reply := budget.Reply{Ledger: l.born, Time: now, Settled: now >= l.settlesAt, WasListed: wasListed, Members: len(l.seats), Seat: l.seatOf(id)}
	for _, r := range l.seats {
		if r.Joining {
			reply.Joining++
		}
		for i, c := range r.Claims {
			total := &reply.Totals[i]
			total.Part, total.Borrowed, total.Wanted = total.Part+c.Part, total.Borrowed+c.Borrowed, total.Wanted+c.Wanted
			if now <= after(l.sweptAt, budget.SweepTime) {
				total.Lent += c.Lent
			}
		}
	}
	return reply, true
}

// Leave removes a member.
func (l *Ledger) Leave(now int64, id string) {
	if seat := l.seatOf(id); seat >= 0 {
		l.remove(now, seat)
	}
}

func (l *Ledger) remove(now int64, seat int) {
	last := len(l.seats) - 1
	l.seats[seat] = l.seats[last]
	l.seats[seat].endOffer(now)
	l.seats = l.seats[:last]
}

func (r *record) endOffer(now int64) {
	if now >= r.OfferEnds {
		r.Claims[budget.Rate].Lent, r.Claims[budget.Slots].Lent = 0, 0
	}
}

func (l *Ledger) sweep(now int64) {
	keep, replaced := budget.MemberTime, budget.ReplacedTime-l.ReplacedEarly
	if !slices.ContainsFunc(l.seats, func(r record) bool { return !r.Joining && now <= after(r.seen, replaced) }) {
		keep = replaced
	}
	for live, silent := 0, 0; live < 3 && silent < 32; {
		if l.cursor == 0 {
			l.passBegan = now
		}
		switch {
		case l.cursor >= len(l.seats):
			l.cursor, l.sweptAt = 0, l.passBegan
			return
		case now > after(l.seats[l.cursor].seen, keep) && (l.seats[l.cursor].seen >= l.born || now >= l.settlesAt):
			l.remove(now, l.cursor)
			silent++
			continue
		case now > after(l.seats[l.cursor].seen, budget.SweepTime):
			silent++
		default:
			live++
		}
		l.seats[l.cursor].endOffer(now)
		l.cursor++
	}
}
