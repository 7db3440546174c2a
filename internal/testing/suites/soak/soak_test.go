package soak_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
)

var (
	soakFor  = flag.Duration("soak", 8*time.Second, "how long TestSoak runs; a slow leak takes about 20m to show")
	seedFlag = flag.Uint64("seed", 0, "the seed of the random faults; 0 picks one")
)

// TestSoak runs a fleet through fault after fault, on keys and tags that never
// repeat as well as on some that do, and checks that nothing keeps growing.
func TestSoak(t *testing.T) {
	const rows, processes, maxNotFound = 500, 3, 50
	server, db := redistest.Start(t), harness.NewDatabase(rows)
	db.Latency = harness.FixedLatency(2 * time.Millisecond)
	var fleet []*harness.Process
	for i := range processes {
		s := harness.Settings{Batched: i == 0, Store: l2.Config{LeaseTTL: 500 * time.Millisecond}, Cache: harness.Config{
			TTL: 2 * time.Second, Fallback: fallback.Policy[int, harness.Row]{StaleIfError: time.Second}, MaxNotFound: maxNotFound,
			L1: l1.Config{MaxBytes: 256 << 10}, Strict: i == 1, Tags: func(key int, _ harness.Row) []string { return []string{harness.TagOf(key)} },
		}}
		if i == 2 {
			s.Cache.Bloom = harness.WithFilter(db, 0).Cache.Bloom
			s.Cache.Bloom.RebuildEvery = time.Second
		}
		fleet = append(fleet, harness.StartLinked(t, server, db, s))
	}
	harness.WaitReady(t, fleet...)
	harness.StartReads(t, fleet, 400, harness.Zipf(rows))
	harness.StartReads(t, fleet, 200, func() int { return rows + rand.IntN(1e9) })
	harness.StartWrites(t, fleet, db, 50, harness.Uniform(rows))
	// The largest table of tags holds 100,000. This rate fills it in the first quarter of make soak.
	harness.CallAtRate(t, 100, func(n int, _ time.Duration) {
		var tags [8]string
		for i := range tags {
			tags[i] = harness.TagOf((n*len(tags) + i) * harness.GroupSize)
		}
		if err := fleet[0].InvalidateTags(context.Background(), tags[:]...); err != nil {
			t.Error(err)
		}
	})

	gauges := []gauge{
		{name: "bytes of heap", slack: 16 << 20, read: func() int { return int(heaptest.Live()) }},
		{name: "goroutines", slack: 200, read: runtime.NumGoroutine},
		{name: "connections", slack: 16 * processes, read: func() int { n, _ := strconv.Atoi(server.Info("connected_clients")); return n }},
		{name: "keys in Redis", slack: rows + processes*maxNotFound, read: func() int { return harness.KeysIn(server) }},
	}
	seed := cmp.Or(*seedFlag, rand.Uint64N(1e9)+1)
	t.Logf("-seed=%d", seed)
	injector := harness.NewInjector(seed, harness.SingleServer(server), fleet)
	for n, end := 0, harness.Clock()+*soakFor; n < 4 || harness.Clock() < end; n++ {
		injector.RunEpisode()
		for _, p := range fleet {
			redistest.Eventually(t, "a process to reconnect", p.Connected)
		}
		for i := range gauges {
			gauges[i].samples = append(gauges[i].samples, gauges[i].read())
		}
		// Restarts reset the count, and would hide keys that stay for good.
		var keys, expiring int
		counts := cmp.Or(server.Info("db0"), "keys=0,expires=0")
		if _, err := fmt.Sscanf(counts, "keys=%d,expires=%d", &keys, &expiring); err != nil || keys != expiring {
			t.Fatalf("Redis has %q, want every key to expire", counts)
		}
	}
	for _, g := range gauges {
		g.checkFlat(t)
	}
}

// gauge is a quantity that must not keep growing.
type gauge struct {
	name    string
	slack   int // How far one sample may be off: a fault leaves connections in the pool for a while.
	read    func() int
	samples []int
}

// checkFlat compares medians, which a passing backlog does not move. The first
// quarter of the run is left for things to fill.
func (g gauge) checkFlat(t *testing.T) {
	t.Helper()
	var medians [4]int
	for i := range medians {
		quarter := slices.Sorted(slices.Values(g.samples[i*len(g.samples)/4 : (i+1)*len(g.samples)/4]))
		medians[i] = quarter[len(quarter)/2]
	}
	t.Logf("%s, by quarter: %v", g.name, medians)
	slack := g.slack / min(1+len(g.samples)/40, 4) // A median of many is steadier.
	if medians[3] > max(medians[0], medians[1])+slack {
		t.Errorf("%s grew by more than %d", g.name, slack)
	}
}
