package tags_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const rows = 20_000

// tagPerRow is the settings of a process whose rows each have a tag of their own.
func tagPerRow(store l2.Config, options ...func(*harness.Settings)) harness.Settings {
	s := harness.Settings{Store: store, Batched: true}
	s.Cache.Tags = func(key int, _ harness.Row) []string { return []string{fmt.Sprint("row ", key)} }
	for _, option := range options {
		option(&s)
	}
	return s
}

// invalidateUnrelated invalidates n tags that no row has.
func invalidateUnrelated(b *testing.B, c *tiered.Cache[int, harness.Row], n int) {
	for chunk := range slices.Chunk(harness.Sequence(0, n), 10_000) {
		tags := make([]string, len(chunk))
		for i, number := range chunk {
			tags[i] = strconv.Itoa(number)
		}
		must(b, c.InvalidateTags(b.Context(), tags...))
	}
}

func start(b *testing.B, server *redistest.Server, db *harness.Database, s harness.Settings) *harness.Process {
	p := harness.StartProcess(b, server.Client(), db, s)
	harness.WaitReady(b, p)
	return p
}

func readAll(b *testing.B, p *harness.Process) {
	for keys := range slices.Chunk(harness.Sequence(0, rows), 500) {
		_, err := p.GetMany(b.Context(), keys)
		must(b, err)
	}
}

func infoNumber(b *testing.B, server *redistest.Server, field string) float64 {
	n, err := strconv.ParseFloat(server.Info(field), 64)
	must(b, err)
	return n
}

func cpuSeconds(b *testing.B, server *redistest.Server) float64 {
	return infoNumber(b, server, "used_cpu_user") + infoNumber(b, server, "used_cpu_sys")
}

// BenchmarkReady is the time that a new process takes to be ready, with ten
// caches that have each had 10,000 tags invalidated.
func BenchmarkReady(b *testing.B) {
	server := redistest.Start(b)
	open := func(cfg l2.Config) (caches []*tiered.Cache[int, harness.Row], closeAll func()) {
		client := server.Client()
		store, err := l2.New(client, cfg)
		must(b, err)
		for i := range 10 {
			c, err := tiered.New(harness.Config{Name: fmt.Sprint("cache", i), TTL: time.Hour, L2: store})
			must(b, err)
			caches = append(caches, c)
		}
		ctx, cancel := context.WithTimeout(b.Context(), 10*time.Second)
		defer cancel()
		for _, c := range caches {
			must(b, c.WaitReady(ctx))
		}
		return caches, func() {
			for _, c := range caches {
				must(b, c.Close())
			}
			must(b, store.Close())
			must(b, client.Close())
		}
	}
	caches, closeAll := open(harness.LongTimeout)
	for _, c := range caches {
		invalidateUnrelated(b, c, 10_000)
	}
	closeAll()
	for b.Loop() {
		_, closeAll := open(l2.Config{})
		b.StopTimer()
		closeAll()
		b.StartTimer()
	}
}

// BenchmarkHitsInAStorm invalidates 2,000 unrelated tags a second for fifteen
// seconds, and reports how many of 2,000 reads a second were fresh hits.
func BenchmarkHitsInAStorm(b *testing.B) {
	for name, options := range map[string][]func(*harness.Settings){"L1": nil, "Redis": {harness.WithoutL1}} {
		b.Run(name, func(b *testing.B) {
			server, db := redistest.Start(b), harness.NewDatabase(rows)
			writer, reader := start(b, server, db, tagPerRow(l2.Config{})), start(b, server, db, tagPerRow(l2.Config{}, options...))
			readAll(b, reader)
			var reads, hits atomic.Int64
			stopTags := harness.CallAtRate(b, 2000, func(n int, _ time.Duration) { _ = writer.InvalidateTags(b.Context(), strconv.Itoa(n)) })
			stopReads := harness.CallAtRate(b, 2000, func(n int, _ time.Duration) {
				reads.Add(1)
				if res, err := reader.Lookup(b.Context(), n%rows); err == nil && !res.Stale && res.Source != tiered.SourceLoader {
					hits.Add(1)
				}
			})
			for b.Loop() {
				time.Sleep(15 * time.Second)
			}
			stopReads()
			stopTags()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(hits.Load())/float64(reads.Load()), "%fresh-hits")
		})
	}
}

// BenchmarkAMillionTags invalidates a million unrelated tags, and reports what
// they take in Redis, and how many entries they have cost either tier.
func BenchmarkAMillionTags(b *testing.B) {
	const tags = 1_000_000
	for b.Loop() {
		server, db := redistest.Start(b), harness.NewDatabase(rows)
		s := tagPerRow(harness.LongTimeout, func(s *harness.Settings) { s.Cache.L1.TTL = time.Hour })
		writer := start(b, server, db, s)
		readAll(b, writer)
		readAll(b, writer)
		hits, memory, cpu := writer.Stats().Reads.L1.Fresh, infoNumber(b, server, "used_memory"), cpuSeconds(b, server)
		invalidateUnrelated(b, writer.Cache, tags)
		b.ReportMetric((infoNumber(b, server, "used_memory")-memory)/tags, "Redis-B/tag")
		b.ReportMetric(1e6*(cpuSeconds(b, server)-cpu)/tags, "Redis-µs/tag")

		late := start(b, server, db, s)
		readAll(b, late)
		readAll(b, writer)
		b.ReportMetric(float64(2*hits)-float64(writer.Stats().Reads.L1.Fresh), "lost-from-L1")
		b.ReportMetric(float64(rows-late.Stats().Reads.L2.Fresh), "lost-from-Redis")
	}
}

// BenchmarkFiftyListeners makes 5,000 calls a second for five seconds, each with
// one key or one tag, while fifty processes listen. Every process is inside the
// benchmark, so it needs cores to spare.
func BenchmarkFiftyListeners(b *testing.B) {
	for name, write := range map[string]func(*harness.Process, int) error{
		"keys": func(p *harness.Process, n int) error { return p.Invalidate(context.Background(), n) },
		"tags": func(p *harness.Process, n int) error { return p.InvalidateTags(context.Background(), strconv.Itoa(n)) },
	} {
		b.Run(name, func(b *testing.B) {
			server, db := redistest.Start(b), harness.NewDatabase(rows)
			fleet := make([]*harness.Process, 50)
			for i := range fleet {
				fleet[i] = start(b, server, db, tagPerRow(l2.Config{}))
			}
			invalidateUnrelated(b, fleet[0].Cache, 10_000) // From here on, each tag moves another to the archive.
			cpu := cpuSeconds(b, server)
			stop := harness.CallAtRate(b, 5000, func(n int, _ time.Duration) { _ = write(fleet[0], 10_000+n) })
			for b.Loop() {
				time.Sleep(5 * time.Second)
			}
			b.ReportMetric(100*(cpuSeconds(b, server)-cpu)/b.Elapsed().Seconds(), "%Redis-CPU")
			stop()
			var failures uint64
			for _, p := range fleet {
				failures += p.Stats().L2.Nodes[0].Failures
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(failures), "failed-trips")
		})
	}
}
