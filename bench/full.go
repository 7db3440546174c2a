package main

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// fullL1 is one entrant whose L1 is full. Half of it is the rows that are timed.
type fullL1 struct {
	db       *database[string, order]
	instance *cache[string, order]
	rows     int

	scanned      atomic.Int64 // Keys that were read once, to make it evict.
	reads        atomic.Int64 // Those that were timed.
	missesBefore int64
}

// scan reads a key that nobody has read.
func (f *fullL1) scan(ctx context.Context) error {
	id := scanID(f.scanned.Add(1))
	return f.db.expect(ctx, f.instance, f.db.key(id), id)
}

func (f *fullL1) fill(ctx context.Context) error {
	for range 4 {
		if err := f.db.verifyAll(ctx, f.instance, f.rows); err != nil {
			return err
		}
		for range f.rows {
			if err := f.scan(ctx); err != nil {
				return err
			}
		}
		f.instance.settle()
	}
	return nil
}

// scanSteadily reads a new key in each period, until the round is over. It counts no operation.
func (f *fullL1) scanSteadily(ctx context.Context, w *worker, period time.Duration) error {
	for due := time.Now(); !w.stop.Load(); {
		if time.Now().Before(due) { // A sleep would last far longer than the period.
			continue
		}
		if err := f.scan(ctx); err != nil {
			return err
		}
		due = due.Add(period)
	}
	return nil
}

// loop has the first worker write, if period is not zero, and the others read.
func (f *fullL1) loop(ctx context.Context, period time.Duration) func(*worker) error {
	hit := hitOrders(ctx, f.instance.get, f.db.probes(f.rows))
	return func(w *worker) error {
		if w.index == 0 && period > 0 {
			return f.scanSteadily(ctx, w, period)
		}
		defer func() { f.reads.Add(w.ops) }()
		return hit(w)
	}
}

func (f *fullL1) missesSoFar() int64 { return f.db.loaded.Load() - f.scanned.Load() }

// fullL1Hit times hits in an L1 that is full, and which takes a new key in each period unless that is zero.
func fullL1Hit(period time.Duration) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		c := &contest{workers: max(runtime.GOMAXPROCS(0), 2)}
		defer c.close()
		var all []*fullL1
		for _, name := range b.entrants(tiercache, bareRistretto, bareOtter) {
			f := &fullL1{db: newDatabase[string](orders, 0), rows: b.scaled(spreadKeys)}
			r, instance, err := enter(ctx, b, c, name, setup[string, order]{db: f.db, capacity: 2 * f.rows, shared: true}, 0, anyPath)
			if err != nil {
				return table{}, err
			}
			f.instance = instance
			if err := f.fill(ctx); err != nil {
				return table{}, fmt.Errorf("%s: %w", name, err)
			}
			f.missesBefore = f.missesSoFar()
			r.loop, all = f.loop(ctx, period), append(all, f)
		}
		if err := b.run(ctx, c); err != nil {
			return table{}, err
		}
		title, about := "Hit in a full L1", goroutines(c.workers)+" read half of the keys that it holds, without Redis. tiercache has Shared."
		if period > 0 {
			title += ", beside writes"
			about += fmt.Sprintf(" One of them loads a new key every %v instead, which makes the allocations.", period)
		}
		t := c.results(title, about, target{bareRistretto, 1}, target{bareOtter, 1})
		t.dropColumns("Redis CPU")
		t.header = append(t.header, "Reads that missed")
		for i, f := range all {
			t.rows[i] = append(t.rows[i], fmt.Sprintf("%.2f%%", 100*float64(f.missesSoFar()-f.missesBefore)/float64(f.reads.Load())))
		}
		return t, nil
	}
}
