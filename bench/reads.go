package main

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/tiercache/tiercache/tiered"
)

const spreadKeys = 16_384

// roomFor is a capacity at which no entrant evicts any of so many rows.
func roomFor(rows int) int { return rows + rows/4 + 200 }

func l1Hit[K key](kind string, keys int) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		c := &contest{workers: runtime.GOMAXPROCS(0)}
		defer c.close()
		rows := b.scaled(keys)
		for _, name := range b.entrants(tiercache, tiercacheCopying, bareRistretto, bareOtter, sturdy, redisCache, goRedisTracking, rueidisTracking) {
			s := setup[K, order]{db: newDatabase[K](orders, 0), addr: b.server.Addr(), capacity: roomFor(spreadKeys), shared: true}
			if name == goRedisTracking { // The invalidation that follows a SET of its own could arrive in a timed round.
				plain := openGoRedis(s)
				c.add(plain.close)
				if err := s.db.verifyAll(ctx, plain, rows); err != nil {
					return table{}, err
				}
			}
			r, instance, err := enter(ctx, b, c, name, s, rows, fromL1)
			if err != nil {
				return table{}, err
			}
			r.loop = hitOrders(ctx, instance.get, s.db.probes(rows))
		}
		if len(c.runners) > 0 {
			c.runners = append(c.runners, bareLoop[K](ctx))
		}
		if err := b.run(ctx, c); err != nil {
			return table{}, err
		}
		spread := "all on one key"
		if keys > 1 {
			spread = "spread over " + formatCount(rows)
		}
		t := c.results("L1 hit, "+kind+", "+spread,
			fmt.Sprintf("%d goroutines. Each entrant is read through its loading call, with Redis behind it if it can use one. "+
				"tiercache has Shared, as ristretto, otter and sturdyc copy nothing. By default it copies, and those that keep what Redis sent decode it. "+
				"Those and sturdyc take only strings, so an integer is formatted for them on each read.", c.workers),
			target{bareRistretto, 1}, target{bareOtter, 1}, target{sturdy, 0.7}, target{redisCache, 0.1})
		t.dropColumns("Redis CPU") // No entrant sent it anything.
		t.judgeTime(c.find(tiercacheCopying), c.find(redisCache), 0.125)
		t.judgeNoAllocation(c.find(tiercache))
		return t, nil
	}
}

// bareLoop reads from no cache, to show what the loop adds to every time.
func bareLoop[K key](ctx context.Context) *runner {
	o := newOrder(0, 0)
	get := func(context.Context, K) (order, error) { return o, nil }
	return &runner{name: harnessOnly, loop: hitOrders(ctx, get, make([]probe[K], 1024)), path: fromL1, batch: 1, loaded: new(atomic.Int64)}
}

// readContest has each entrant read so many cached orders. adjust changes
// the setup of one that has no L1, and says which path the reads must take.
func (b *bench) readContest(
	ctx context.Context, workers, rows int, loop loop[string, order], adjust func(string, *setup[string, order]) path, names ...string,
) (*contest, error) {
	c := &contest{workers: workers}
	defer c.close()
	for _, name := range b.entrants(names...) {
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr()}
		p := adjust(name, &s)
		r, instance, err := enter(ctx, b, c, name, s, rows, p)
		if err != nil {
			return nil, err
		}
		r.loop = loop(ctx, s.db, instance, rows)
	}
	return c, b.run(ctx, c)
}

func l2Hit(workers int, targets ...target) func(context.Context, *bench) (table, error) {
	return func(ctx context.Context, b *bench) (table, error) {
		names := []string{tiercache, tiercacheBinary, goRedis, goRedisPipelined, rueidisPlain, redisCache, goZero, goRedisOurDecoder, rueidisOurDecoder}
		if workers == 1 {
			names = append(names, floorHandOff)
		}
		// Without an L1, more keys would only take longer to fill.
		c, err := b.readContest(ctx, workers, max(b.scaled(spreadKeys/4), workers), readApart, func(string, *setup[string, order]) path { return fromRedis }, names...)
		if err != nil {
			return table{}, err
		}
		return c.results("L2 hit, "+goroutines(workers),
			"No entrant has an L1. go-redis/cache stores compressed MessagePack, and the other peers JSON, "+
				"with encoding/json, unless their row gives them tiercache's.", targets...), nil
	}
}

func l2HitThroughL1(ctx context.Context, b *bench) (table, error) {
	rows := max(b.scaled(spreadKeys), 200)
	c, err := b.readContest(ctx, b.crowd(), rows, readInTurn, func(name string, s *setup[string, order]) path {
		if !inProcess(name) {
			return fromRedis
		}
		s.capacity = max(rows/100, 10)
		return mostlyFromRedis
	}, tiercache, tiercacheBinary, goRedis, rueidisPlain, sturdy, redisCache, rueidisTracking)
	if err != nil {
		return table{}, err
	}
	return c.results("L2 hit behind a full L1, "+goroutines(b.crowd()),
		"L1 holds a hundredth of the keys, so a read pays for missing it and for offering it the value.", target{rueidisPlain, 0.9}), nil
}

func strictHit(ctx context.Context, b *bench) (table, error) {
	c, err := b.readContest(ctx, b.crowd(), b.scaled(spreadKeys), readApart, func(name string, s *setup[string, order]) path {
		if name != tiercache {
			return fromRedis
		}
		s.capacity = roomFor(spreadKeys)
		s.tune = func(cfg *tiered.Config[string, order]) { cfg.Strict = true }
		return fromL1
	}, tiercache, goRedis, rueidisPlain)
	if err != nil {
		return table{}, err
	}
	return c.results("Strict L1 hit, "+goroutines(b.crowd()),
		"A read that lags no other process's write. The peers get that only by asking Redis for the value.", target{goRedis, 0.25}), nil
}

func coldMiss(ctx context.Context, b *bench) (table, error) {
	c := &contest{workers: b.crowd()}
	defer c.close()
	for _, name := range b.entrants(tiercache, tiercacheBinary, goRedis, goRedisPipelined, rueidisPlain, sturdy, redisCache, goZero, rueidisTracking, rueidisAside) {
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr(), capacity: roomFor(spreadKeys)}
		r, instance, err := enter(ctx, b, c, name, s, proven, anyPath)
		if err != nil {
			return table{}, err
		}
		r.path, r.loop = loadedAndStored, readNew(ctx, s.db, instance, proven)
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	return c.results("Cold miss, "+goroutines(b.crowd()),
		"Every key is new, and the database answers at once, one key to a call. Only tiercache and rueidisaside take a lease. "+
			"The entrants that have an L1 fill it too, and a round ends when Redis has every key.", target{goRedis, 1}), nil
}

func getMany(ctx context.Context, b *bench) (table, error) {
	const batch = 100
	c := &contest{workers: 1}
	defer c.close()
	batches := b.scaled(64)
	for _, name := range b.entrants(tiercache, tiercacheBinary, goRedis, rueidisPlain, goRedisOurDecoder, rueidisOurDecoder) {
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr()}
		r, instance, err := enter(ctx, b, c, name, s, batches*batch, fromRedis)
		if err != nil {
			return table{}, err
		}
		r.batch, r.loop = batch, readBatches[order](batch)(ctx, s.db, instance, batches*batch)
	}
	if err := b.run(ctx, c); err != nil {
		return table{}, err
	}
	return c.results("GetMany of 100 keys from Redis, "+goroutines(1),
		"No entrant has an L1. The peers send one MGET, and decode JSON into a map unless their row says otherwise. tiercache decodes on up to four cores.", target{goRedis, 0.8}), nil
}

// getManyOnOneCore takes away what tiercache gains by decoding on several cores.
func getManyOnOneCore(ctx context.Context, b *bench) (table, error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	t, err := getMany(ctx, b)
	t.title, t.about = t.title+", on one core", "The same with GOMAXPROCS at 1. Redis may still use another core."
	return t, err
}

func goroutines(n int) string {
	if n == 1 {
		return "one goroutine"
	}
	return formatCount(n) + " goroutines"
}
