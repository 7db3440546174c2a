package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/tiered"
)

// liveHeap measures until the heap stops shrinking, because a closed cache's goroutines and
// cleanups take a moment to end.
func liveHeap() float64 {
	for last := heaptest.Live(); ; {
		time.Sleep(time.Millisecond)
		heap := heaptest.Live()
		if heap > last-1<<10 {
			return float64(heap)
		}
		last = heap
	}
}

// weigh opens an entrant, has use fill it, and returns the heap that it then keeps alive.
func weigh[K key, V any](ctx context.Context, name string, s setup[K, V], use func(*cache[K, V]) error) (float64, error) {
	before := liveHeap()
	with, err := heapWith(ctx, name, s, use)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	// A closed cache can linger: the last one in the first figure, or this one in the second.
	return with - min(before, liveHeap()), nil
}

func heapWith[K key, V any](ctx context.Context, name string, s setup[K, V], use func(*cache[K, V]) error) (float64, error) {
	c, err := open(ctx, name, s)
	if err != nil {
		return 0, err
	}
	defer c.close()
	defer runtime.KeepAlive(c)
	if err := use(c); err != nil {
		return 0, err
	}
	c.settle()
	return liveHeap(), nil
}

func heapPerEntry(ctx context.Context, b *bench) (table, error) {
	rows := b.scaled(30_000)
	small, smallText := blobs(100), texts(100)
	t := table{
		title: "Heap for each entry",
		about: formatCount(rows) + " rows in a cache that is about four fifths full, with their keys, and with the cache's fixed costs shared out. " +
			"go-redis/cache keeps rows encoded.",
		header: []string{"Entrant", orders.name, smallText.name, small.name},
	}
	for _, name := range b.entrants(tiercache, bareRistretto, bareOtter, sturdy, redisCache) {
		o, err1 := weighEach(ctx, name, orders, rows)
		s, err2 := weighEach(ctx, name, smallText, rows)
		v, err3 := weighEach(ctx, name, small, rows)
		if err := errors.Join(err1, err2, err3); err != nil {
			return table{}, err
		}
		t.add(name, formatBytes(o), formatBytes(s), formatBytes(v))
	}
	return t, nil
}

func weighEach[V any](ctx context.Context, name string, of shape[V], rows int) (float64, error) {
	s := setup[string, V]{db: newDatabase[string](of, 0), capacity: roomFor(rows)}
	heap, err := weigh(ctx, name, s, func(c *cache[string, V]) error { return s.db.hold(ctx, c, rows) })
	return heap / float64(rows), err
}

func heapAgainstBudget(ctx context.Context, b *bench) (table, error) {
	if len(b.entrants(tiercache)) == 0 {
		return table{}, nil
	}
	budget := max(b.scaled(64<<20), 128<<10)
	t := table{
		title: "Heap against L1.MaxBytes",
		about: "An L1 of " + formatBytes(float64(budget)) + " after twice as many rows as it holds. " +
			"The heap is all that the cache and its Redis client keep alive.",
		header: []string{"Value", "Filled from", "Entries", "Heap", "Heap ÷ MaxBytes"},
	}
	err := errors.Join(
		overfill(ctx, b, &t, orders, budget),
		overfill(ctx, b, &t, texts(100), budget), overfill(ctx, b, &t, texts(10<<10), budget),
		overfill(ctx, b, &t, blobs(100), budget), overfill(ctx, b, &t, blobs(10<<10), budget),
	)
	return t, err
}

// overfill weighs one instance that loads the rows, and then one that finds them in Redis.
func overfill[V any](ctx context.Context, b *bench, t *table, of shape[V], budget int) error {
	rows := 2 * budget / of.weight
	s := setup[string, V]{
		db: newDatabase[string](of, 0), addr: b.server.Addr(), capacity: rows,
		tune: func(cfg *tiered.Config[string, V]) { cfg.L1.MaxBytes = int64(budget) },
	}
	worst := 0.0
	for _, source := range []string{"the loader", "Redis"} {
		var stats tiered.Stats
		heap, err := weigh(ctx, tiercache, s, func(c *cache[string, V]) error {
			defer func() { stats = c.tiered.Stats() }()
			return s.db.verifyAll(ctx, c, rows)
		})
		switch {
		case err != nil:
			return err
		case s.db.loaded.Load() != int64(rows):
			return fmt.Errorf("%s: %d loads for %d rows", of.name, s.db.loaded.Load(), rows)
		case stats.L1.Bytes < int64(budget)*3/4:
			return fmt.Errorf("%s: L1 is not full, with %d bytes of %d", of.name, stats.L1.Bytes, budget)
		}
		worst = max(worst, heap/float64(budget))
		t.add(of.name, source, formatCount(stats.L1.Entries), formatBytes(heap), formatRatio(heap/float64(budget)))
	}
	t.judge(of.name+": at most 1.1× MaxBytes", formatRatio(worst), worst <= 1.1)
	return nil
}
