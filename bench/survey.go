package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	sdktrace "go.opentelemetry.io/otel/sdk/trace" //nolint:depguard // No user links this module.

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tracing" //nolint:depguard // No user links this module.
)

// The survey's rows mostly differ from a main scenario in one thing.
type (
	orderComparison = comparison[string, order]
	orderCache      = cache[string, order]
	orderDatabase   = database[string, order]
	orderConfig     = tiered.Config[string, order]
)

// survey covers the other public calls, options and sizes. Its rows have no targets of their own,
// and are there to show where the widest gap is.
func (p plan) survey() []scenario {
	hit, crowd := keyHit[string]("string keys", 4096), p.crowd()
	remoteHit := valueHit(orders, crowd, 1)
	return []scenario{
		{"survey/l1/lookup", hit.vary("Lookup from L1", hitThrough(lookUp)).run},
		{"survey/l1/peek", hit.vary("Peek from L1", hitThrough(peek)).run},
		{"survey/l1/get-or-load", hit.vary("GetOrLoad from L1", hitThrough(getOrLoad)).run},
		{"survey/l1/tagged", hit.vary("L1 hit with two tags", tagged).run},
		{"survey/l1/traced", hit.vary("L1 hit with a tracer, in a request that is not sampled", traced).run},
		{"survey/l1/absent", hit.vary("L1 hit on an absence, which only tiercache keeps", absent).run},
		{"survey/l1/copy/order", copyingHit(orders, cloneOrder).run},
		{"survey/l1/copy/list", copyingHit(accountLists(100), slices.Clone).run},
		{"survey/l1/copy/floats", copyingHit(embeddings(768), slices.Clone).run},
		{"survey/l1/copy/map", copyingHit(documents, cloneDocument).run},
		{"survey/l1/get-many/1000", batchHit(1000).vary("").run},
		{"survey/l2/tagged", remoteHit.vary("L2 hit with two tags", tagged).run},
		{"survey/l2/list/1000", valueHit(accountLists(1000), 8, 1).vary("").run},
		{"survey/l2/floats/7680", valueHit(embeddings(7680), 8, 1).vary("").run},
		{"survey/miss/tagged", singleMiss().vary("Cold miss with two tags", tagged).run},
		{"survey/miss/list", valueMiss(accountLists(100)).run},
		{"survey/miss/map", valueMiss(documents).run},
		{"survey/miss/get-many/1000", batchMiss(1000).vary("").run},
		{"survey/miss/warm", batchMiss(100).vary("Warm of 100 keys, against a cold GetMany", warming).run},
		{"survey/set/single", setRows(1).vary("").run},
		{"survey/set/no-redis", setRows(2).vary("Set without Redis", besideOtter).run},
		{"survey/invalidate/single", invalidation(1).run},
		{"survey/invalidate/no-redis", invalidation(2).vary("Invalidate without Redis", besideOtter).run},
		{"survey/invalidate/tag", invalidation(crowd).vary("InvalidateTags, against the invalidation of a key", byTag).run},
		{"survey/derived", derivedMiss},
		{"survey/middleware", middleware},
		{"survey/scrape", scrape},
		{"survey/idle", idleCaches},
		{"survey/first-fill", firstFill},
	}
}

// vary returns x with another title, unless that is empty, with the changes made, and without targets.
func (x comparison[K, V]) vary(title string, changes ...func(*comparison[K, V])) comparison[K, V] {
	if title != "" {
		x.title = title
	}
	for _, goal := range slices.Backward(x.targets) {
		x.others = append([]string{goal.peer}, x.others...)
	}
	x.targets = nil
	for _, change := range changes {
		change(&x)
	}
	return x
}

type getOrder = func(context.Context, string) (order, error)

// hitThrough has tiercache read by another call than Get.
func hitThrough(call func(*tiered.Cache[string, order], *orderDatabase) getOrder) func(*orderComparison) {
	return func(x *orderComparison) {
		x.loop = func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
			if c.tiered == nil {
				return hitOrders(ctx, c.get, db.probes(rows))
			}
			return hitOrders(ctx, call(c.tiered, db), db.probes(rows))
		}
	}
}

func lookUp(c *tiered.Cache[string, order], _ *orderDatabase) getOrder {
	return func(ctx context.Context, k string) (order, error) {
		res, err := c.Lookup(ctx, k)
		return res.Value, err
	}
}

func peek(c *tiered.Cache[string, order], _ *orderDatabase) getOrder {
	return func(ctx context.Context, k string) (order, error) {
		res, ok := c.Peek(ctx, k)
		if !ok {
			return order{}, tiered.ErrNotFound
		}
		return res.Value, nil
	}
}

func getOrLoad(c *tiered.Cache[string, order], db *orderDatabase) getOrder {
	return func(ctx context.Context, k string) (order, error) {
		return c.GetOrLoad(ctx, k, func(ctx context.Context) (order, error) { return db.load(ctx, k) })
	}
}

func tagged(x *orderComparison) {
	x.tune = func(_ *orderDatabase, cfg *orderConfig) {
		cfg.Tags = func(_ string, o order) []string {
			return []string{"customer:" + strconv.FormatInt(o.Customer, 10), "city:" + o.ShipTo.City}
		}
	}
}

func traced(x *orderComparison) {
	provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
	x.tune = func(_ *orderDatabase, cfg *orderConfig) { cfg.Tracer = tracing.New(tracing.Config{Provider: provider}) }
	x.loop = func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
		ctx, span := provider.Tracer("bench").Start(ctx, "request")
		span.End()
		return hitOrders(ctx, c.get, db.probes(rows))
	}
}

// absent has tiercache read keys that have no row, and the peer keys that have one.
func absent(x *orderComparison) {
	x.tune = func(_ *orderDatabase, cfg *orderConfig) { cfg.NotFoundTTL = ttl }
	x.loop = func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
		if c.tiered == nil {
			return readApart(ctx, db, c, rows)
		}
		keys := db.keys(-int64(min(rows, 64)), min(rows, 64))
		_, _ = c.getMany(ctx, keys) // If it fails, the counts show loads.
		return eachOwn(len(keys), func(i int) error {
			if _, err := c.get(ctx, keys[i]); !errors.Is(err, tiered.ErrNotFound) {
				return fmt.Errorf("got %w for a key that has no row", err)
			}
			return nil
		})
	}
}

func copyingHit[V any](s shape[V], clone func(V) V) comparison[string, V] {
	return comparison[string, V]{
		title: "Copying L1 hit: " + s.name, about: "otter's caller copies the value with code that was written for its type.",
		shape: s, open: openOtterToo[string, V], others: []string{bareOtter},
		rows: 256, capacity: roomFor(1024), noRedis: true, path: fromL1,
		loop: func(ctx context.Context, db *database[string, V], c *cache[string, V], rows int) func(*worker) error {
			if shared := c.get; c.tiered == nil {
				c.get = func(ctx context.Context, k string) (V, error) {
					v, err := shared(ctx, k)
					return clone(v), err
				}
			}
			return readApart(ctx, db, c, rows)
		},
	}
}

func cloneOrder(o order) order {
	o.Lines = slices.Clone(o.Lines)
	return o
}

func cloneDocument(m map[string]any) map[string]any {
	m = maps.Clone(m)
	m["roles"], m["address"] = slices.Clone(m["roles"].([]any)), maps.Clone(m["address"].(map[string]any))
	return m
}

func valueMiss[V any](s shape[V]) comparison[string, V] {
	return comparison[string, V]{
		title: "Cold miss: " + s.name, about: "Every key is new, and the times include making its row.",
		shape: s, open: openOnRedis[string, V], others: []string{rueidisPlain},
		workers: 16, rows: proven, capacity: 1024, path: loadedAndStored, loop: readNew[string, V],
	}
}

func warming(x *orderComparison) {
	batch, getMany := x.batch, x.loop
	x.loop = func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
		if c.tiered == nil {
			return getMany(ctx, db, c, rows)
		}
		return repeat(func(n int64) error {
			_, err := c.tiered.Warm(ctx, func(yield func(string, error) bool) {
				for _, k := range db.keys(int64(rows)+n*int64(batch), batch) {
					if !yield(k, nil) {
						return
					}
				}
			}, tiered.WarmOptions{})
			return err
		})
	}
}

func besideOtter(x *orderComparison) {
	x.about, x.others, x.noRedis, x.shared, x.path = "tiercache has Shared.", []string{bareOtter}, true, true, fromL1
}

// invalidation leaves out what it costs to drop a copy, which the scenario invalidate has.
func invalidation(workers int) orderComparison {
	return orderComparison{
		title: "Invalidate", about: "Few of the keys are cached. The peers send DEL and then PUBLISH.",
		shape: orders, open: open[string, order], others: []string{rueidisPlain, goRedisPipelined},
		workers: workers, rows: 1024, capacity: roomFor(1024), publish: true, path: anyPath,
		loop: func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
			keys := db.keys(0, rows)
			return eachOwn(rows, func(i int) error { return c.invalidate(ctx, keys[i]) })
		},
	}
}

func byTag(x *orderComparison) {
	byKey := x.loop
	x.tune = func(_ *orderDatabase, cfg *orderConfig) {
		cfg.Tags = func(k string, _ order) []string { return []string{k} }
	}
	x.loop = func(ctx context.Context, db *orderDatabase, c *orderCache, rows int) func(*worker) error {
		if c.tiered != nil {
			c.invalidate = func(ctx context.Context, tag string) error { return c.tiered.InvalidateTags(ctx, tag) }
		}
		return byKey(ctx, db, c, rows)
	}
}
