//go:build !race

package budget_test

import (
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/limit/budget"
	"github.com/tiercache/tiercache/internal/testing/budgettest"
)

func newCountedFleet(seed uint64, s sabotage) *fleet {
	f := newFleet(seed, s)
	f.table = budgettest.NewTable()
	return f
}

// exchange follows package fleet's counter.exchangeIfDue. The write and the read are apart in time.
func (f *fleet) exchange(p *process) {
	again := func() {
		f.apply(p)
		f.in(p, 0, func() { f.exchange(p) })
	}
	if !p.count.Due(f.now) {
		f.in(p, 100*time.Millisecond, func() { f.exchange(p) })
		return
	}
	p.Advance(f.now)
	f.apply(p)
	running := f.usedBy(p, budget.Slots)
	if p.share.Starting {
		running = f.runningIn(p)
	}
	if f.sabotage.hidesRunningFromTable {
		running = 0
	}
	sent := p.count.Next(f.now, running)
	if f.tableDown || p.tableCutOff || f.rng.Float64() < f.tableLossy {
		if !f.tableDown && !p.tableCutOff { // The statement was given up on, and runs later.
			f.after(f.upTo(2*time.Second), func() { f.write(p, budget.Exchange{Row: sent.Row}) })
		}
		if !f.redisDown && !f.table.Counts(f.micros()+time.Second.Microseconds(), p.id) { // It is about to use the ledger alone.
			p.excused, p.excusedUntil = true, max(p.excusedUntil, f.now.Add(2*time.Second+loadTimeout))
		}
		f.in(p, f.upTo(50*time.Millisecond), func() { p.count.Fail(f.now); again() })
		return
	}
	f.after(f.upTo(20*time.Millisecond), func() {
		hadRow := f.write(p, sent) || f.sabotage.hidesLostRows
		f.in(p, f.upTo(20*time.Millisecond), func() {
			lines := f.table.Read(f.micros())
			if f.sabotage.lines != nil {
				f.sabotage.lines(p, lines)
			}
			f.in(p, f.upTo(20*time.Millisecond), func() { p.count.Receive(f.now, sent, hadRow, lines); again() })
		})
	})
}

func (f *fleet) write(p *process, sent budget.Exchange) (hadRow bool) {
	if sent.Outside != nil {
		f.table.Write(f.micros(), budget.OutsideID, 0, fmt.Sprint(*sent.Outside))
	}
	if sent.Row == nil {
		return false
	}
	seq := sent.Row.Seq
	if f.sabotage.takesOldRows {
		seq = 0
	}
	return f.table.Write(f.micros(), p.id, seq, sent.Row.Text())
}

// disturbCounted does one random thing to a fleet that runs an outbox.
func (f *fleet) disturbCounted() {
	p := f.processes[f.rng.IntN(len(f.processes))]
	switch f.rng.IntN(11) {
	case 0, 1:
		for range 1 + f.rng.IntN(3) {
			f.start(f.rng.IntN(2) == 0).cutOff = f.rng.IntN(3) == 0
		}
	case 2:
		p.dead = true
	case 3:
		f.pause(p, f.upTo(8*time.Second))
	case 4, 5:
		p.cutOff = !p.cutOff
	case 6:
		p.busy = !p.busy
	case 7:
		f.redisDown = !f.redisDown
	case 8: // Redis is back for everybody.
		f.redisDown = false
		for _, p := range f.processes {
			p.cutOff = false
		}
	case 9:
		f.ledger, f.server = new(budgettest.Ledger), f.server+1
	case 10:
		f.tableLossy = 0.1 * float64(f.rng.IntN(2))
	}
}

// disturbTable does one random thing to the table, or to the fleet, while Redis is dead.
func (f *fleet) disturbTable() {
	p := f.processes[f.rng.IntN(len(f.processes))]
	switch f.rng.IntN(7) {
	case 0, 1:
		f.start(f.rng.IntN(2) == 0)
	case 2:
		p.busy = !p.busy
	case 3:
		p.tableCutOff = !p.tableCutOff
	case 4:
		f.tableDown = true
		f.after(f.upTo(5*time.Second), func() { f.tableDown = false })
	case 5:
		f.tableLossy = f.rng.Float64() * 0.3
	case 6: // A replica that lacks the rows takes over, while every member is there to write again.
		if f.tableIsWell() {
			for _, p := range f.processes {
				f.table.Delete(p.id)
			}
			f.run(2 * time.Second)
		}
	}
}

func (f *fleet) tableIsWell() bool {
	for _, p := range f.processes {
		if p.tableCutOff || !f.table.Counts(f.micros()+2e6, p.id) {
			return false
		}
	}
	return !f.tableDown && f.tableLossy == 0
}

// countedHistory is history for a fleet that runs an outbox.
func countedHistory(seed uint64, s sabotage) *fleet {
	f := newCountedFleet(seed, s)
	disturb := f.disturbCounted
	f.redisDown = seed%4 == 0
	if seed%3 == 0 {
		f.redisDown, disturb = true, f.disturbTable
	}
	for i := range 2 + f.rng.IntN(3) {
		f.start(i == 0)
	}
	for range 10 {
		f.run(f.upTo(3 * time.Second))
		disturb()
	}
	f.run(5 * time.Second)
	return f
}
