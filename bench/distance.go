package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// quietService is the number of goroutines for which no entrant runs out of connections.
const quietService = 8

// distantHit times each read from a Redis whose round trips take distance longer.
func distantHit(distance time.Duration) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		t := table{
			title: fmt.Sprintf("L2 hit, %v from Redis", distance),
			about: "These are the times of single reads, through a proxy in this process that adds the distance. " +
				"Its timers may fire late, so compare the entrants with each other. No entrant has an L1. " +
				"A goroutine pauses for up to half the distance between reads, since readers in step would all catch one round trip.",
			header: []string{"Entrant", "Goroutines", "p50", "p99", "Reads"},
		}
		link := redistest.NewLink(b.tb, b.server.Addr())
		defer link.Cut()
		for _, workers := range slices.Compact([]int{min(quietService, b.crowd()), b.crowd()}) {
			if err := b.timeDistantReads(ctx, &t, link, distance, workers); err != nil {
				return table{}, err
			}
		}
		return t, nil
	}
}

// timeDistantReads adds a row to t for each entrant.
func (b *bench) timeDistantReads(ctx context.Context, t *table, link *redistest.Link, distance time.Duration, workers int) error {
	c := &contest{workers: workers}
	defer c.close()
	link.SetDistance(distance)
	times := map[string][][]time.Duration{} // For each entrant, a list for each worker.
	for _, name := range b.entrants(tiercache, goRedis, rueidisPlain, redisCache, goZero) {
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: link.Addr()}
		r, instance, err := enter(ctx, b, c, name, s, workers, fromRedis)
		if err != nil {
			return err
		}
		taken := make([][]time.Duration, workers)
		times[name] = taken
		r.prepare = func() error {
			if len(r.rounds) == 0 { // The round that warmed up does not count.
				clear(taken)
			}
			return nil
		}
		r.loop = func(w *worker) error {
			id := int64(w.index)
			for key := s.db.key(id); ; {
				time.Sleep(rand.N(distance / 2))
				began := time.Now()
				err := s.db.expect(ctx, instance, key, id)
				taken[w.index] = append(taken[w.index], time.Since(began))
				if err != nil || w.done() {
					return err
				}
			}
		}
	}
	if err := b.run(ctx, c); err != nil {
		return err
	}
	for _, r := range c.runners {
		all := slices.Concat(times[r.name]...)
		slices.Sort(all)
		t.add(r.name, formatCount(workers), formatNanos(float64(all[len(all)/2])), formatNanos(float64(all[len(all)*99/100])), formatCount(len(all)))
	}
	return nil
}
