package outage_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// BenchmarkOutage takes Redis away for ten seconds from 5,000 reads a second,
// Zipf over 100,000 rows, with a query of 5ms and a ceiling of 200 a second. L1
// has had two seconds to warm, and all else is on its default. Each figure is
// the worst of the iterations.
func BenchmarkOutage(b *testing.B) {
	for _, name := range []string{"killed", "frozen"} {
		b.Run(name, func(b *testing.B) {
			worst := outageFigures{answered: 1}
			for b.Loop() {
				f := measureOutage(b, harness.ServerOutages[name].Begin, harness.ServerOutages[name].End)
				worst = outageFigures{
					min(worst.answered, f.answered), max(worst.peakQueries, f.peakQueries),
					max(worst.p99, f.p99), max(worst.untilOpen, f.untilOpen), max(worst.untilUsed, f.untilUsed),
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*worst.answered, "%answered")
			b.ReportMetric(1000*worst.p99.Seconds(), "ms-p99")
			b.ReportMetric(float64(worst.peakQueries), "peak-queries/s")
			b.ReportMetric(1000*worst.untilOpen.Seconds(), "ms-until-open")
			b.ReportMetric(1000*worst.untilUsed.Seconds(), "ms-until-used")
		})
	}
}

type outageFigures struct {
	answered    float64 // The share of the reads that were due during the outage.
	peakQueries int
	p99         time.Duration // Of those reads, from when each was due.
	untilOpen   time.Duration // From the start of the outage until the breaker opened.
	untilUsed   time.Duration // From its end until a load was stored in Redis.
}

func measureOutage(b *testing.B, begin, end func(*redistest.Server)) (f outageFigures) {
	const rows, warmUp, length = 100_000, 2 * time.Second, 10 * time.Second
	server, db, pick := redistest.Start(b), harness.NewDatabase(rows), harness.Zipf(rows)
	db.Latency = harness.FixedLatency(5 * time.Millisecond)
	p := harness.StartProcess(b, server.Client(), db, harness.Settings{Limiter: harness.CeilingOf200, Batched: true})
	defer func() { must(b, p.Close()); must(b, p.Store.Close()); server.Kill() }() // The next iteration runs alone.
	harness.WaitReady(b, p)

	type sample struct {
		due, took time.Duration
		answered  bool
	}
	var mu sync.Mutex
	var samples []sample
	stop := harness.CallAtRate(b, 5000, func(_ int, due time.Duration) {
		_, err := p.Get(context.Background(), pick())
		s := sample{due, harness.Clock() - due, err == nil}
		mu.Lock()
		defer mu.Unlock()
		samples = append(samples, s)
	})
	time.Sleep(warmUp)

	from := harness.Clock()
	begin(server)
	redistest.Eventually(b, "the breaker to open", p.BreakerOpen)
	f.untilOpen = p.Stats().L2.Nodes[0].Breaker.Since.Sub(harness.ClockStart) - from
	time.Sleep(from + length - harness.Clock())

	to := harness.Clock()
	end(server)
	// L1 has all that a restarted Redis is given, so no read would show a hit.
	redistest.Eventually(b, "Redis to be used again", func() bool {
		key := rows + int(harness.Clock())
		_, _ = p.Get(b.Context(), key)
		return server.Do("exists", fmt.Sprint("tc:rows:", key)) == int64(1)
	})
	f.untilUsed = harness.Clock() - to
	stop()

	var took []time.Duration
	for _, s := range samples {
		if from <= s.due && s.due < to {
			if took = append(took, s.took); s.answered {
				f.answered++
			}
		}
	}
	slices.Sort(took)
	f.answered, f.p99, f.peakQueries = f.answered/float64(len(took)), took[len(took)*99/100], db.Loads().PeakPerSecond
	return f
}
