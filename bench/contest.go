package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// contest times entrants in interleaved rounds, so that drift in the machine
// falls on all alike.
type contest struct {
	workers int
	runners []*runner
	closers
}

// runner is one entrant in a contest.
type runner struct {
	name string
	// loop repeats the operation while its worker says so.
	loop func(*worker) error
	// prepare, if set, runs before each round, off the clock.
	prepare func() error
	path    path
	batch   int64 // Keys in one operation.
	loaded  *atomic.Int64

	rounds []round
}

// round holds one round's costs for each operation.
type round struct{ nanos, allocs, bytes, redisNanos float64 }

// worker is one goroutine of a round.
type worker struct {
	index, of int
	ops       int64
	stop      *atomic.Bool
	_         [128]byte // Workers share no cache line.
}

// done counts an operation, and reports whether the round is over. It is inlined.
func (w *worker) done() bool {
	w.ops++
	return w.stop.Load()
}

// run warms each runner up with a short round, and then times them. The first
// place goes to each in turn.
func (b *bench) run(ctx context.Context, c *contest) error {
	if len(c.runners) == 0 {
		return nil
	}
	runtime.GC()
	for _, r := range c.runners {
		r.rounds = nil
		if _, err := b.timeRound(ctx, r, c.workers, b.time/4); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
	}
	return b.profile(func() error {
		for n := range b.rounds {
			for i := range c.runners {
				r := c.runners[(n+i)%len(c.runners)]
				result, err := b.timeRound(ctx, r, c.workers, b.time)
				if err != nil {
					return fmt.Errorf("%s: %w", r.name, err)
				}
				r.rounds = append(r.rounds, result)
			}
		}
		return nil
	})
}

func (b *bench) timeRound(ctx context.Context, r *runner, n int, length time.Duration) (round, error) {
	if r.prepare != nil {
		if err := r.prepare(); err != nil {
			return round{}, err
		}
	}
	before, err := b.count(ctx, r)
	if err != nil {
		return round{}, err
	}
	workers, errs := make([]worker, n), make([]error, n)
	var ready, finished sync.WaitGroup
	stop, start := &new(struct {
		_ [128]byte
		atomic.Bool
		_ [128]byte
	}).Bool, make(chan struct{})
	ready.Add(n)
	for i := range workers {
		workers[i] = worker{index: i, of: n, stop: stop}
		finished.Go(func() {
			ready.Done()
			<-start
			errs[i] = r.loop(&workers[i])
		})
	}
	ready.Wait()
	// This waits for a collection that the last entrant started. Forcing one
	// would let an entrant's garbage go unpaid for.
	debug.SetGCPercent(debug.SetGCPercent(-1))

	var memBefore, memAfter runtime.MemStats
	runtime.ReadMemStats(&memBefore)
	began := time.Now()
	defer time.AfterFunc(length, func() { stop.Store(true) }).Stop()
	close(start)
	finished.Wait()
	var ops int64
	for i := range workers {
		if ops += workers[i].ops; errs[i] != nil {
			return round{}, errs[i]
		}
	}

	// The clock runs until the counts are right, because an entrant may still be
	// writing to Redis in the background.
	var elapsed time.Duration
	var spent counts
	err = eventually(ctx, func() error {
		elapsed = time.Since(began)
		runtime.ReadMemStats(&memAfter)
		after, err := b.count(ctx, r)
		if err != nil {
			return err
		}
		spent = after.since(before)
		spent.reads = ops * r.batch
		return r.path.check(spent)
	})
	each := 1 / float64(ops)
	return round{
		nanos: each * float64(elapsed), redisNanos: each * float64(spent.redisCPU),
		allocs: each * float64(memAfter.Mallocs-memBefore.Mallocs), bytes: each * float64(memAfter.TotalAlloc-memBefore.TotalAlloc),
	}, err
}

func (b *bench) count(ctx context.Context, r *runner) (counts, error) {
	c, err := b.redisCounts(ctx)
	c.loads = r.loaded.Load()
	return c, err
}

// enter opens one instance of an entrant for as long as c lasts, and reads the
// first rows through it until those reads take path p. The caller gives the
// runner its loop.
func enter[K key, V any](ctx context.Context, b *bench, c *contest, name string, s setup[K, V], rows int, p path) (*runner, *cache[K, V], error) {
	return opener[K, V](open[K, V]).enter(ctx, b, c, name, s, rows, p)
}

func (open opener[K, V]) enter(ctx context.Context, b *bench, c *contest, name string, s setup[K, V], rows int, p path) (*runner, *cache[K, V], error) {
	instance, err := open(ctx, name, s)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	c.add(instance.close)
	r := &runner{name: name, path: p, batch: 1, loaded: &s.db.loaded}
	c.runners = append(c.runners, r)

	// A cache may drop a write, or make it later, so one pass need not be enough.
	const passes = 10
	for pass := 1; rows > 0; pass++ {
		spent, err := b.countDuring(ctx, r, func() error { return s.db.verifyAll(ctx, instance, rows) })
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", name, err)
		}
		spent.reads = int64(rows)
		if err = p.check(spent); err == nil {
			break
		} else if pass == passes {
			return nil, nil, fmt.Errorf("%s: after %d passes: %w", name, passes, err)
		}
	}
	return r, instance, nil
}

func (b *bench) countDuring(ctx context.Context, r *runner, f func() error) (counts, error) {
	before, err := b.count(ctx, r)
	if err == nil {
		err = f()
	}
	if err != nil {
		return counts{}, err
	}
	after, err := b.count(ctx, r)
	return after.since(before), err
}

// median returns the median of each cost.
func (r *runner) median() round {
	of := func(cost func(round) float64) float64 {
		sorted := r.sorted(cost)
		return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
	}
	return round{
		nanos: of(func(r round) float64 { return r.nanos }), redisNanos: of(func(r round) float64 { return r.redisNanos }),
		allocs: of(func(r round) float64 { return r.allocs }), bytes: of(func(r round) float64 { return r.bytes }),
	}
}

func (r *runner) sorted(cost func(round) float64) []float64 {
	costs := make([]float64, len(r.rounds))
	for i, round := range r.rounds {
		costs[i] = cost(round)
	}
	slices.Sort(costs)
	return costs
}

// find returns the named runner, or nil.
func (c *contest) find(name string) *runner {
	if i := slices.IndexFunc(c.runners, func(r *runner) bool { return r.name == name }); i >= 0 {
		return c.runners[i]
	}
	return nil
}
