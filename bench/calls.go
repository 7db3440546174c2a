package main

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/tiered"
)

// proven is how many rows are compared in full before a scenario that reads only new ones.
const proven = 20

func keyHit[K key](kind string, keys int) comparison[K, order] {
	return comparison[K, order]{
		title: "L1 hit, " + kind, about: "tiercache has Shared, and Redis behind it.",
		shape: orders, open: openOtterToo[K, order], targets: []target{{bareOtter, 1}},
		rows: keys, capacity: roomFor(keys), shared: true, path: fromL1,
		loop: func(ctx context.Context, db *database[K, order], c *cache[K, order], rows int) func(*worker) error {
			return hitOrders(ctx, c.get, db.probes(rows))
		},
	}
}

func valueHit[V any](s shape[V], workers int, atMost float64) comparison[string, V] {
	return comparison[string, V]{
		title: "L2 hit on a " + s.name, about: "No entrant has an L1. rueidis stores JSON, unless its row gives it tiercache's decoder.",
		shape: s, open: openOnRedis[string, V], targets: []target{{rueidisPlain, atMost}}, others: []string{rueidisOurDecoder},
		workers: workers, rows: 4 * workers, path: fromRedis, loop: readApart[V],
	}
}

func singleMiss() comparison[string, order] {
	return comparison[string, order]{
		title: "Cold miss", about: "Every key is new, and the database answers at once. A round ends when Redis has every key.",
		shape: orders, open: open[string, order], targets: []target{{rueidisPlain, 1.5}}, others: []string{goRedis, rueidisAside, floorLeases},
		workers: 1, rows: proven, capacity: roomFor(spreadKeys), path: loadedAndStored, loop: readNew[string, order],
	}
}

func localMiss() comparison[int64, string] {
	return comparison[int64, string]{
		title: "Miss without Redis", about: "Every key is a new integer, and loads a string of 100 bytes at once. L1 soon evicts. tiercache has Shared.",
		shape: texts(100), open: open[int64, string], targets: []target{{bareOtter, 2}}, others: []string{floorGuarded},
		workers: 2, rows: proven, capacity: spreadKeys, noRedis: true, shared: true, path: loadedOnly, loop: readNew[int64, string],
	}
}

func batchHit(batch int) comparison[string, order] {
	return comparison[string, order]{
		title: fmt.Sprintf("GetMany of %s keys from L1", formatCount(batch)), about: "otter has BulkGet. tiercache has Shared, unless it is copying.",
		shape: orders, open: open[string, order], targets: []target{{bareOtter, 1}}, others: []string{tiercacheCopying},
		workers: 1, rows: 10 * batch, capacity: roomFor(10 * batch), batch: batch, shared: true, path: fromL1, loop: readBatches[order](batch),
	}
}

func batchMiss(batch int) comparison[string, order] {
	return comparison[string, order]{
		title: fmt.Sprintf("Cold GetMany of %s keys", formatCount(batch)),
		about: "Each entrant loads the keys in one query. The peers send one MGET, and one pipeline of SETs. tiercache fills its L1 too.",
		shape: orders, open: open[string, order], targets: []target{{rueidisPlain, 1.5}}, others: []string{goRedis, floorLeases},
		workers: 1, rows: proven, capacity: roomFor(spreadKeys), batch: batch, path: loadedAndStored,
		tune: func(db *database[string, order], cfg *tiered.Config[string, order]) { cfg.LoadMany = db.loadMany },
		loop: func(ctx context.Context, db *database[string, order], c *cache[string, order], rows int) func(*worker) error {
			return repeat(func(n int64) error {
				first := int64(rows) + n*int64(batch)
				return db.expectMany(ctx, c, db.keys(first, batch), first)
			})
		},
	}
}

func setRows(workers int) comparison[string, order] {
	return comparison[string, order]{
		title: "Set", about: "Each key is cached already. The peers send SET, and tell nobody. tiercache also fills its L1, and tells every process.",
		shape: orders, open: open[string, order], targets: []target{{rueidisPlain, 1.5}}, others: []string{goRedisPipelined, floorLeasesPipelined},
		workers: workers, rows: spreadKeys, capacity: roomFor(spreadKeys), path: stored, loop: setApart,
	}
}
