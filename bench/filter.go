package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// filterOf configures a filter that the first so many rows fill.
func filterOf[V any](db *database[string, V], rows int) *bloom.Config[string] {
	return &bloom.Config[string]{Capacity: rows, Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for id := range int64(rows) {
				if !yield(db.key(id), nil) {
					return
				}
			}
		}
	}}
}

// filterCheck does what a read does after an L1 miss: it hashes the key and asks the filter.
func filterCheck(ctx context.Context, b *bench) (table, error) {
	if len(b.entrants(tiercache)) == 0 {
		return table{}, nil
	}
	db, rows := newDatabase[string](orders, 0), b.scaled(1_000_000)
	filter, err := bloom.NewFilter(*filterOf(db, rows))
	if err != nil {
		return table{}, err
	}
	tasks := task.NewGroup()
	defer tasks.Stop(patience)
	hashes := func(k any, add func(uint64)) error {
		add(format.Hash(*k.(*string)))
		return nil
	}
	filter.Start(seam.FilterOwner{Hashes: hashes, Logger: silent}, tasks)
	if err := eventually(ctx, func() error {
		if filter.State() != bloom.InSync {
			return errors.New("the filter was never built")
		}
		return nil
	}); err != nil {
		return table{}, err
	}

	known, unknown := make([]string, rows/10), make([]string, rows/10)
	for i := range known {
		known[i], unknown[i] = db.key(int64(i)), db.key(int64(rows+i))
	}
	c := &contest{workers: 1, runners: []*runner{
		checkKeys("key that exists", filter, known, len(known), len(known)),
		checkKeys("unknown key", filter, unknown, 0, len(unknown)/50+10),
	}}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	t := c.results("The filter's check, "+goroutines(1), "Hashing a key and asking a full filter of "+formatCount(rows)+" keys, with default settings.")
	t.header[0] = "Check"
	t.dropColumns("tiercache ÷ this", "Redis CPU")
	for _, r := range c.runners {
		t.judge(r.name+": under 50 ns", formatNanos(r.median().nanos), r.median().nanos < 50)
		t.judgeNoAllocation(r)
	}
	return t, nil
}

// checkKeys wants from least to most of the keys to pass the filter.
func checkKeys(name string, filter *bloom.Filter, keys []string, least, most int) *runner {
	return &runner{name: name, path: fromL1, batch: 1, loaded: new(atomic.Int64), loop: func(w *worker) error {
		for over := false; !over; {
			passed, now := 0, mono.Now() // A read has looked at the clock before it comes here.
			for _, k := range keys {
				if filter.Check(format.Hash(k), now) == seam.Pass {
					passed++
				}
				over = w.done()
			}
			if passed < least || passed > most {
				return fmt.Errorf("%d of %d keys passed, want %d to %d", passed, len(keys), least, most)
			}
		}
		return nil
	}}
}
