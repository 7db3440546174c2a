package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
)

// probe is a key that is ready to ask for, and the row that must come back.
type probe[K key] struct {
	key K
	id  int64
}

// probes returns the first n rows' keys, shuffled in the same way for every entrant.
func (db *database[K, V]) probes(n int) []probe[K] {
	probes := make([]probe[K], n)
	for i, id := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
		probes[i] = probe[K]{db.key(int64(id)), int64(id)}
	}
	return probes
}

// yieldEvery lets each of thousands of goroutines run within a round, where the
// scheduler alone would give a few of them 10 ms each.
const yieldEvery = 256

// hitOrders is the loop for reads that take nanoseconds. Workers start far
// apart and share nothing.
func hitOrders[K key](ctx context.Context, get func(context.Context, K) (order, error), probes []probe[K]) func(*worker) error {
	return func(w *worker) error {
		crowded := w.of > runtime.GOMAXPROCS(0)
		for rest := probes[w.index*len(probes)/w.of:]; ; rest = probes {
			for i := range rest {
				if o, err := get(ctx, rest[i].key); err != nil || o.ID != rest[i].id {
					return badRead(rest[i].id, err)
				}
				if w.done() {
					return nil
				}
				if crowded && w.ops%yieldEvery == 0 {
					runtime.Gosched()
				}
			}
		}
	}
}

// hitBlobs is hitOrders for bytes. One loop for both would add a call to each read.
func hitBlobs(ctx context.Context, get func(context.Context, string) ([]byte, error), probes []probe[string]) func(*worker) error {
	return func(w *worker) error {
		for rest := probes[w.index*len(probes)/w.of:]; ; rest = probes {
			for i := range rest {
				if b, err := get(ctx, rest[i].key); err != nil || blobID(b) != rest[i].id {
					return badRead(rest[i].id, err)
				}
				if w.done() {
					return nil
				}
			}
		}
	}
}

// readApart is the loop for reads that take longer. Workers have keys of their own,
// so that no entrant can answer two reads with one reply.
func readApart[V any](ctx context.Context, db *database[string, V], c *cache[string, V], rows int) func(*worker) error {
	probes := db.probes(rows)
	return eachOwn(rows, func(i int) error { return db.expect(ctx, c, probes[i].key, probes[i].id) })
}

// readInTurn has all workers take keys from one cycle, so that every other key
// comes between two reads of one, and a small L1 is of no use.
func readInTurn[V any](ctx context.Context, db *database[string, V], c *cache[string, V], rows int) func(*worker) error {
	probes := db.probes(rows)
	return repeat(func(n int64) error {
		p := probes[n%int64(rows)]
		return db.expect(ctx, c, p.key, p.id)
	})
}

// eachOwn has each worker go round a share of the rows that is its own.
func eachOwn(rows int, op func(i int) error) func(*worker) error {
	return func(w *worker) error {
		for first, end := w.index*rows/w.of, (w.index+1)*rows/w.of; ; {
			for i := first; i < end; i++ {
				if err := op(i); err != nil || w.done() {
					return err
				}
			}
		}
	}
}

// setApart gives workers keys of their own, so that no write supersedes another.
func setApart(ctx context.Context, db *database[string, order], c *cache[string, order], rows int) func(*worker) error {
	probes, values := db.probes(rows), make([]order, rows)
	for i, p := range probes {
		values[i] = db.current(p.id)
	}
	return eachOwn(rows, func(i int) error { return c.set(ctx, probes[i].key, values[i]) })
}

// readNew reads keys that nobody has read, which follow the first rows.
func readNew[K key, V any](ctx context.Context, db *database[K, V], c *cache[K, V], rows int) func(*worker) error {
	return repeat(func(n int64) error {
		id := int64(rows) + n
		return db.expect(ctx, c, db.key(id), id)
	})
}

// readBatches goes round the rows, so many to a call.
func readBatches[V any](batch int) loop[string, V] {
	return func(ctx context.Context, db *database[string, V], c *cache[string, V], rows int) func(*worker) error {
		keys := db.keys(0, rows)
		return repeat(func(n int64) error {
			first := int(n) % (rows / batch) * batch
			return db.expectMany(ctx, c, keys[first:first+batch], int64(first))
		})
	}
}

// repeat numbers operations from one counter, which all workers and rounds
// share. It is for those that take microseconds.
func repeat(op func(n int64) error) func(*worker) error {
	var count atomic.Int64
	return func(w *worker) error {
		for {
			if err := op(count.Add(1) - 1); err != nil || w.done() {
				return err
			}
		}
	}
}

// zipf returns n of the first so many rows' IDs, the same for the same seed.
// The low IDs are the popular ones.
func zipf(seed uint64, rows, n int) []int64 {
	z := rand.NewZipf(rand.New(rand.NewPCG(seed, 1)), 1.01, 1, uint64(rows-1))
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(z.Uint64())
	}
	return ids
}
