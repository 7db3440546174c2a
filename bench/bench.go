package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

const (
	// maxShrink leaves each scenario enough keys to take its path.
	maxShrink = 256
	// patience bounds a wait that only a broken entrant would reach.
	patience = 20 * time.Second
)

// scenario measures one thing, for every entrant that can do it.
type scenario struct {
	name string
	run  func(context.Context, *bench) (table, error)
}

func (p plan) scenarios() []scenario {
	all := []scenario{
		{"l1-hit/string/spread", l1Hit[string]("string keys", spreadKeys)},
		{"l1-hit/string/one-key", l1Hit[string]("string keys", 1)},
		{"l1-hit/integer/spread", l1Hit[int64]("integer keys", spreadKeys)},
		{"l1-hit/integer/one-key", l1Hit[int64]("integer keys", 1)},
		{"l1-hit/string/4096", keyHit[string]("4,096 string keys", 4096).run},
		{"l1-hit/uuid", keyHit[uuid.UUID]("UUID keys, which have MarshalText", 4096).run},
		{"l1-hit/struct", keyHit[tenantKey]("keys of a string and an integer", 4096).run},
		{"l1-hit/full", fullL1Hit(0)},
		{"l1-hit/beside-writes", fullL1Hit(50 * time.Microsecond)},
		{"decode", decodeValues},
		{"l2-hit/128", l2Hit(p.crowd(), target{goRedis, 0.5}, target{rueidisPlain, 0.5}, target{goRedisPipelined, 0.4})},
		{"l2-hit/single", l2Hit(1, target{goRedis, 1.15})},
		{"l2-hit/value/row", valueHit(accounts, p.crowd(), 0.4).run},
		{"l2-hit/value/list", valueHit(accountLists(100), p.crowd(), 0.25).run},
		{"l2-hit/value/floats", valueHit(embeddings(768), p.crowd(), 0.25).run},
		{"l2-hit/value/map", valueHit(documents, p.crowd(), 0.5).run},
		{"l2-hit/small-l1", l2HitThroughL1},
		{"l2-hit/distance/1ms", distantHit(time.Millisecond)},
		{"l2-hit/distance/20ms", distantHit(20 * time.Millisecond)},
		{"strict", strictHit},
		{"cold-miss", coldMiss},
		{"cold-miss/single", singleMiss().run},
		{"cold-miss/no-redis", localMiss().run},
		{"get-many", getMany},
		{"get-many/l1", batchHit(100).run},
		{"get-many/cold", batchMiss(100).run},
		{"get-many/one-core", getManyOnOneCore},
		{"set", setRows(p.crowd() / 2).run},
		{"invalidate", invalidate},
		{"zipf-writes", zipfWithWrites},
		{"filter", filterCheck},
		{"hit-ratio/small", hitRatio(8<<20, 100_000)},
		{"hit-ratio/large", hitRatio(32<<20, 400_000)},
		{"heap/entry", heapPerEntry},
		{"heap/budget", heapAgainstBudget},
		{"growth/keys", growKeys},
		{"growth/values/l1", growValues(fromL1)},
		{"growth/values/l2", growValues(fromRedis)},
		{"growth/goroutines/l1", growGoroutines(fromL1)},
		{"growth/goroutines/l2", growGoroutines(fromRedis)},
		{"build", buildCost},
		{"fault/stampede", stampede.compare},
		{"fault/unknown-keys", unknownKeys.compare},
		{"fault/killed", redisKilled.compare},
		{"fault/frozen", redisFrozen.compare},
		{"fault/slow-load", slowLoad.compare},
		{"fault/lost-delete", lostDelete.compare},
	}
	all = append(all, p.survey()...)
	if p.traces != "" {
		all = append(all, scenario{"traces", traceHitRatios})
	}
	return slices.DeleteFunc(all, func(s scenario) bool { return !p.run.MatchString(s.name) })
}

// bench is one run.
type bench struct {
	plan
	tb       testing.TB
	server   *redistest.Server
	admin    *redis.Client
	profiles int // CPU profiles written.
}

func newBench(tb testing.TB, p plan) *bench {
	server := redistest.Start(tb)
	return &bench{plan: p, tb: tb, server: server, admin: server.Client()}
}

// report prints each scenario's table as it ends, and then every verdict again.
func (b *bench) report(ctx context.Context, w io.Writer) error {
	if b.memProfile != "" {
		runtime.MemProfileRate = 0 // Until a timed round.
	}
	b.printEnvironment(w)
	summary := table{title: "Targets", header: []string{"Scenario", "Target", "Measured", "Verdict"}}
	for _, s := range b.scenarios() {
		start := time.Now()
		t, err := s.run(ctx, b)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		b.server.Do("FLUSHALL")
		if len(t.rows) == 0 {
			log.Printf("%s: no entrant matches -only", s.name)
			continue
		}
		t.title += " (`" + s.name + "`)"
		t.print(w)
		for _, v := range t.verdicts {
			summary.add(append([]string{s.name}, v.cells()...)...)
		}
		log.Printf("%s took %.1fs", s.name, time.Since(start).Seconds())
	}
	if len(summary.rows) > 0 {
		summary.print(w)
	}
	return b.writeMemProfile()
}

// entrants returns the names that -only matches.
func (b *bench) entrants(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !b.only.MatchString(name) })
}

func (p plan) scaled(n int) int { return max(n/p.shrink, 1) }

// crowd is the number of goroutines that stands for a busy service.
func (p plan) crowd() int { return max(p.scaled(128), 4) }

// closers run once each, last first.
type closers struct {
	mu    sync.Mutex
	funcs []func()
}

func (c *closers) add(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.funcs = append(c.funcs, f)
}

func (c *closers) close() {
	c.mu.Lock()
	funcs := c.funcs
	c.funcs = nil
	c.mu.Unlock()
	for _, f := range slices.Backward(funcs) {
		f()
	}
}

// together calls f(0) to f(n-1), each in a goroutine, and returns the first error.
func together(n int, f func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = f(i) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// inParallel is together with a few goroutines, which take the numbers in order.
func inParallel(n int, f func(i int) error) error {
	var next atomic.Int64
	return together(min(n, 32), func(int) error {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			if err := f(i - 1); err != nil {
				return err
			}
		}
		return nil
	})
}

// eventually calls f until it succeeds, and returns its last error if it never does.
func eventually(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		if err := f(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
