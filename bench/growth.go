package main

import (
	"context"
	"fmt"
	"runtime"
)

// growth is a table with a row for each size and a column for each entrant.
func growth(title, about, size string, names []string) table {
	return table{title: title, about: about, header: append([]string{size}, names...)}
}

// addStep adds a contest that has run. memory gives the figure that follows each time.
func (t *table) addStep(size string, c *contest, memory func(*runner) float64) {
	if len(c.runners) == 0 {
		return
	}
	row := []string{size}
	for _, r := range c.runners {
		times := r.sorted(func(r round) float64 { return r.nanos })
		spread := (times[len(times)-1] - times[0]) / 2 / r.median().nanos
		row = append(row, fmt.Sprintf("%s ±%.0f%%, %s", formatNanos(r.median().nanos), 100*spread, formatBytes(memory(r))))
	}
	t.add(row...)
}

func allocated(r *runner) float64 { return r.median().bytes }

// growers returns the entrants that set the pace on path p, and what each needs to hold so many rows.
func (b *bench) growers(p path, rows int) (names []string, capacity int) {
	if p.name == fromL1.name {
		return b.entrants(tiercache, bareRistretto, bareOtter), roomFor(rows)
	}
	return b.entrants(tiercache, goRedis, rueidisPlain), 0
}

func growKeys(ctx context.Context, b *bench) (table, error) {
	names := b.entrants(tiercache, bareRistretto, bareOtter, sturdy)
	t := growth("Growth with the number of keys",
		"Time for an L1 hit, and heap for each entry. Values are 100 bytes, all keys are read equally often, and there is no Redis. tiercache has Shared.", "Keys", names)
	step := func(rows int) error {
		c := &contest{workers: runtime.GOMAXPROCS(0)}
		defer c.close()
		heap := map[*runner]float64{}
		for _, name := range names {
			s := setup[string, []byte]{db: newDatabase[string](blobs(100), 0), capacity: roomFor(rows), shared: true}
			before := liveHeap()
			r, instance, err := enter(ctx, b, c, name, s, rows, fromL1)
			if err != nil {
				return err
			}
			heap[r] = (liveHeap() - before) / float64(rows)
			r.loop = hitBlobs(ctx, instance.get, s.db.probes(rows))
		}
		if err := b.run(ctx, c); err != nil {
			return err
		}
		t.addStep(formatCount(rows), c, func(r *runner) float64 { return heap[r] })
		return nil
	}
	for _, rows := range []int{100_000, 1_000_000} {
		if err := step(b.scaled(rows)); err != nil {
			return table{}, err
		}
	}
	return t, nil
}

func growValues(p path) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		workers := runtime.GOMAXPROCS(0)
		rows := max(b.scaled(64), 2*workers)
		names, capacity := b.growers(p, rows)
		t := growth("Growth with the size of values: "+p.name,
			"Time and bytes allocated for each read of a []byte, with "+goroutines(workers)+".", "Value", names)
		step := func(size int) error {
			c := &contest{workers: workers}
			defer c.close()
			for _, name := range names {
				s := setup[string, []byte]{db: newDatabase[string](blobs(size), 0), addr: b.server.Addr(), capacity: capacity, shared: capacity > 0}
				r, instance, err := enter(ctx, b, c, name, s, rows, p)
				if err != nil {
					return err
				}
				if r.loop = readApart(ctx, s.db, instance, rows); capacity > 0 {
					r.loop = hitBlobs(ctx, instance.get, s.db.probes(rows))
				}
			}
			if err := b.run(ctx, c); err != nil {
				return err
			}
			t.addStep(formatBytes(float64(size)), c, allocated)
			return nil
		}
		for _, size := range []int{100, 10 << 10, 1 << 20} {
			if err := step(size); err != nil {
				return table{}, err
			}
		}
		return t, nil
	}
}

func growGoroutines(p path) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		rows := b.scaled(spreadKeys)
		names, capacity := b.growers(p, rows)
		t := growth("Growth with the number of goroutines: "+p.name, "Time and bytes allocated for each read of an order.", "Goroutines", names)
		c := new(contest)
		defer c.close()
		for _, name := range names {
			s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr(), capacity: capacity, shared: capacity > 0}
			r, instance, err := enter(ctx, b, c, name, s, rows, p)
			if err != nil {
				return table{}, err
			}
			if r.loop = readApart(ctx, s.db, instance, rows); capacity > 0 {
				r.loop = hitOrders(ctx, instance.get, s.db.probes(rows))
			}
		}
		for c.workers = 1; c.workers <= b.scaled(10_000); c.workers *= 10 {
			if err := b.run(ctx, c); err != nil {
				return table{}, err
			}
			t.addStep(formatCount(c.workers), c, allocated)
		}
		return t, nil
	}
}
