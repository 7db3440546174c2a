package main

import (
	"context"
	"fmt"
	"sync/atomic"
)

// invalidate gives each round keys that are really cached, and ends it when they run out.
func invalidate(ctx context.Context, b *bench) (table, error) {
	c := &contest{workers: b.crowd()}
	defer c.close()
	rows := max(int(b.time.Seconds()*50_000), 2*b.crowd())
	for _, name := range b.entrants(tiercache, goRedis, goRedisPipelined, rueidisPlain, redisCache, goZero) {
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr(), capacity: roomFor(rows), publish: true}
		r, instance, err := enter(ctx, b, c, name, s, 0, deleted)
		if err != nil {
			return table{}, err
		}
		var taken atomic.Int64
		probes := s.db.probes(rows)
		r.prepare = func() error {
			taken.Store(0)
			return s.db.verifyAll(ctx, instance, rows)
		}
		r.loop = func(w *worker) error {
			for n := int(taken.Add(1)); n <= rows; n = int(taken.Add(1)) {
				if err := instance.invalidate(ctx, probes[n-1].key); err != nil || w.done() {
					return err
				}
			}
			return nil
		}
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	return c.results("Invalidate, "+goroutines(b.crowd()),
		"Each key is in every tier. go-redis and rueidis send DEL and then PUBLISH, to no subscriber; tiercache also receives its own messages. "+
			"go-redis/cache and go-zero send only DEL.", target{goRedis, 1}), nil
}

// maxOldPercent keeps tiercache from gaining speed by hearing of writes later.
const maxOldPercent = 0.18

// mixed is one entrant's reads and writes, and how the reads turned out.
type mixed struct {
	db         *database[string, order]
	instances  [2]*cache[string, order]
	reads, old atomic.Int64
}

func zipfWithWrites(ctx context.Context, b *bench) (table, error) {
	c := &contest{workers: b.crowd()}
	defer c.close()
	rows := b.scaled(spreadKeys)
	trace := zipf(1, rows, b.scaled(1<<20))
	var all []*mixed
	for _, name := range b.entrants(tiercache, tiercacheBinary, sturdy, redisCache, goRedisTracking, rueidisTracking, rueidisAside, goRedis, rueidisPlain, goZero) {
		m := &mixed{db: newDatabase[string](orders, rows)}
		s := setup[string, order]{db: m.db, addr: b.server.Addr(), capacity: roomFor(rows)}
		r, first, err := enter(ctx, b, c, name, s, rows, anyPath)
		if err != nil {
			return table{}, err
		}
		second, err := open(ctx, name, s)
		if err == nil {
			c.add(second.close)
			err = m.db.verifyAll(ctx, second, rows)
		}
		if err != nil {
			return table{}, fmt.Errorf("%s: %w", name, err)
		}
		m.db.loaded.Store(0)
		m.instances = [2]*cache[string, order]{first, second}
		r.loop, all = m.loop(ctx, trace, c.workers), append(all, m)
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	t := c.results("Zipf reads with 1% writes, two instances, "+goroutines(b.crowd()),
		"A write changes the row and invalidates it on one instance. A value is old if a later one's invalidation had returned "+
			"before the read began, which for tiercache is the feed's lag. sturdyc and go-redis/cache do not tell the other instance, which spares them its misses.",
		target{sturdy, 1.5}, target{redisCache, 1}, target{rueidisTracking, 1})
	t.header = append(t.header, "Loads", "Old values")
	for i, m := range all {
		t.rows[i] = append(t.rows[i], formatShare(m.db.loaded.Load(), m.reads.Load()), formatShare(m.old.Load(), m.reads.Load()))
		if name, old, reads := c.runners[i].name, m.old.Load(), m.reads.Load(); name == tiercache {
			t.judge(fmt.Sprintf("%s: at most %g%% old values", name, maxOldPercent), formatShare(old, reads), 100*float64(old) <= maxOldPercent*float64(reads))
		}
	}
	return t, nil
}

// loop has each worker go on through the trace from where its last round ended.
func (m *mixed) loop(ctx context.Context, trace []int64, workers int) func(*worker) error {
	keys := make([]string, len(m.db.revisions))
	for id := range keys {
		keys[id] = m.db.key(int64(id))
	}
	steps := make([]int, workers)
	return func(w *worker) error {
		var reads, old int64
		instance, at := m.instances[w.index%2], w.index*len(trace)/w.of+steps[w.index]
		defer func() {
			m.reads.Add(reads)
			m.old.Add(old)
			steps[w.index] += int(w.ops)
		}()
		for n := at; ; n++ {
			if id := trace[n%len(trace)]; n%100 == 99 {
				if err := m.db.update(ctx, instance, id); err != nil {
					return err
				}
			} else {
				announced := m.db.revisions[id].announced.Load()
				o, err := instance.get(ctx, keys[id])
				if err != nil || o.ID != id {
					return badRead(id, err)
				}
				if reads++; o.Revision < announced {
					old++
				}
			}
			if w.done() {
				return nil
			}
		}
	}
}
