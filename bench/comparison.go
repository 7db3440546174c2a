package main

import (
	"cmp"
	"context"
	"runtime"

	"github.com/tiercache/tiercache/tiered"
)

// comparison describes a scenario that times one operation for tiercache and its peers.
type comparison[K key, V any] struct {
	title, about string
	shape        shape[V]
	open         opener[K, V]
	// targets name the peers, and others are further entrants that set no target.
	targets []target
	others  []string

	workers  int // Zero means one for each processor.
	rows     int // Read once before the clock starts.
	capacity int // Of L1, in rows. Zero switches it off.
	batch    int // Keys in one operation. Zero means one.
	noRedis  bool
	shared   bool
	publish  bool
	tune     func(*database[K, V], *tiered.Config[K, V])

	// path is the one that each key of an operation must take.
	path path
	loop loop[K, V]
}

// loop returns what the workers do with an entrant that holds the first so many rows.
type loop[K key, V any] func(ctx context.Context, db *database[K, V], c *cache[K, V], rows int) func(*worker) error

func (x comparison[K, V]) run(ctx context.Context, b *bench) (table, error) {
	c := &contest{workers: cmp.Or(x.workers, runtime.GOMAXPROCS(0))}
	defer c.close()
	names := []string{tiercache}
	for _, goal := range x.targets {
		names = append(names, goal.peer)
	}
	batch := max(x.batch, 1)
	rows := max(b.scaled(x.rows), min(x.rows, c.workers*batch))
	for _, name := range b.entrants(append(names, x.others...)...) {
		s := setup[K, V]{db: newDatabase[K](x.shape, 0), capacity: x.capacity, shared: x.shared, publish: x.publish}
		if !x.noRedis {
			s.addr = b.server.Addr()
		}
		if x.tune != nil {
			s.tune = func(cfg *tiered.Config[K, V]) { x.tune(s.db, cfg) }
		}
		settled := anyPath
		if x.path.name == fromL1.name || x.path.name == fromRedis.name {
			settled = x.path
		}
		r, instance, err := x.open.enter(ctx, b, c, name, s, rows, settled)
		if err != nil {
			return table{}, err
		}
		r.path, r.batch, r.loop = x.path, int64(batch), x.loop(ctx, s.db, instance, rows)
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	t := c.results(x.title+", "+goroutines(c.workers), x.about, x.targets...)
	if x.noRedis || x.path.name == fromL1.name {
		t.dropColumns("Redis CPU")
	}
	return t, nil
}
