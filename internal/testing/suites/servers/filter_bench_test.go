package servers_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// twelveMB is the capacity of a filter of 12 MB.
const twelveMB = 10_000_000

// largeFilter is the settings of a fleet with a filter, and a count of its scans.
type largeFilter struct {
	harness.Settings
	db    *harness.Database
	scans atomic.Int64
}

// newLargeFilter returns a filter of 1,000 rows, of which the last 100 are missing.
func newLargeFilter(capacity int) *largeFilter {
	f := &largeFilter{Settings: harness.Settings{Store: harness.LongTimeout}, db: harness.NewDatabase(1000)}
	for _, key := range harness.Sequence(900, 100) {
		f.db.StartWithout(key)
	}
	f.Cache.Bloom = &bloom.Config[int]{Capacity: capacity, VerifyRate: -1, Keys: func(ctx context.Context) iter.Seq2[int, error] {
		f.scans.Add(1)
		return f.db.Keys(ctx)
	}}
	return f
}

func infoNumber(tb testing.TB, server *redistest.Server, field string) int {
	tb.Helper()
	n, err := strconv.Atoi(server.Info(field))
	must(tb, err)
	return n
}

// BenchmarkFilterThatRedisLoses runs four processes with a filter of 12 MB for
// ten seconds. It reports their scans, and for how much of the time they had a
// filter. Give it -benchtime 1x.
func BenchmarkFilterThatRedisLoses(b *testing.B) {
	for _, c := range []struct {
		name, maxMemory string
		deletes         bool
	}{{"24 MB Redis", "24mb", false}, {"12 MB Redis", "12mb", false}, {"always evicted", "0", true}} {
		b.Run(c.name, func(b *testing.B) {
			server, f := redistest.Start(b, "--maxmemory", c.maxMemory, "--maxmemory-policy", "allkeys-lru"), newLargeFilter(twelveMB)
			var fleet []*harness.Process
			for range 4 {
				fleet = append(fleet, harness.StartProcess(b, server.Client(), f.db, f.Settings))
			}
			var samples, inSync float64
			for end := time.Now().Add(10 * time.Second); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
				for _, p := range fleet {
					if samples++; p.Stats().Filter.State == bloom.InSync {
						inSync++
					}
				}
				if c.deletes {
					server.Do("DEL", "tc:{rows}:filter")
				}
			}
			b.ReportMetric(float64(f.scans.Load()), "scans")
			b.ReportMetric(100*inSync/samples, "%in-sync")
		})
	}
}

// BenchmarkFilterAfterADroppedConnection reports what Redis sends a process with
// a filter of 12 MB that has missed 100 new keys.
func BenchmarkFilterAfterADroppedConnection(b *testing.B) {
	server, f := redistest.Start(b), newLargeFilter(twelveMB)
	p := harness.StartFleet(b, 1, server, f.db, f.Settings)[0]
	writer := harness.StartFleet(b, 1, server, f.db, harness.Settings{Store: harness.LongTimeout})[0]
	before, next := infoNumber(b, server, "total_net_output_bytes"), 1000
	for b.Loop() {
		p.Link.CutFeed()
		redistest.Eventually(b, "the feed to go down", func() bool { return !p.Connected() })
		must(b, writer.Invalidate(b.Context(), harness.Sequence(next, 100)...))
		next += 100
		p.Link.Heal()
		harness.WaitReady(b, p)
	}
	b.ReportMetric(float64(infoNumber(b, server, "total_net_output_bytes")-before)/1e3/float64(b.N), "KB-sent/op")
}

// BenchmarkFilterBuild reports the longest that each step of a build blocks
// Redis. Give it -benchtime 1x.
func BenchmarkFilterBuild(b *testing.B) {
	for _, capacity := range []int{twelveMB, 20 * twelveMB} {
		b.Run(fmt.Sprint(12*capacity/twelveMB, " MB"), func(b *testing.B) {
			server := redistest.Start(b, "--slowlog-log-slower-than", "0", "--slowlog-max-len", "100000")
			f := newLargeFilter(capacity)
			f.Cache.Bloom.RebuildEvery = time.Millisecond // The second build has a filter to replace.
			p := harness.StartProcess(b, server.Client(), f.db, f.Settings)
			for p.Stats().Filter.Builds < 3 {
				time.Sleep(10 * time.Millisecond)
			}
			must(b, p.Close())
			calls, err := server.Client().SlowLogGet(b.Context(), -1).Result()
			must(b, err)
			for _, step := range []string{"begin", "upload", "commit"} {
				var longest time.Duration
				for _, call := range calls {
					if slices.Contains(call.Args, step) {
						longest = max(longest, call.Duration)
					}
				}
				b.ReportMetric(longest.Seconds()*1e3, step+"-ms")
			}
		})
	}
}
