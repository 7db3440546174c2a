package overload_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// In these benchmarks the database has room, so P15 has every read answered.

var manualsBudget = limiter.Config{Rate: 500, MaxInFlight: 12}

const (
	trial     = 5 * time.Second
	quickLoad = 3 * time.Millisecond
	slowKey   = -1 // It loads in 100 ms.
)

// service is some processes that share the manual's budget.
type service struct {
	fleet            []*harness.Process
	lastKey          atomic.Int64
	slowKeysSlotTime atomic.Int64
}

func startService(b *testing.B, server *redistest.Server, processes int, distance time.Duration) *service {
	s := new(service)
	s.fleet = harness.StartFleet(b, processes, server, nil, harness.Settings{
		Budget: "db", Limiter: manualsBudget, Distance: distance, Cache: harness.Config{Load: s.load},
	})
	for _, p := range s.fleet {
		redistest.Eventually(b, "a share", func() bool { return p.Limiter.Stats().Limits.Rate > manualsBudget.Rate/10 })
	}
	return s
}

func (s *service) load(_ context.Context, key int) (harness.Row, error) {
	began := time.Now()
	if key == slowKey {
		time.Sleep(100 * time.Millisecond)
		s.slowKeysSlotTime.Add(int64(time.Since(began)))
	} else {
		time.Sleep(quickLoad)
	}
	return harness.Row{Key: key}, nil
}

func (s *service) newKey() int { return int(s.lastKey.Add(1)) }

func (s *service) read(b *testing.B, perSecond int, into *samples, pick func() int) (stop func()) {
	return harness.CallAtRate(b, perSecond, func(n int, _ time.Duration) {
		into.time(func() bool {
			_, err := s.fleet[n%len(s.fleet)].Get(context.Background(), pick())
			return err == nil
		})
	})
}

func runTrial(stops ...func()) {
	time.Sleep(trial)
	for _, stop := range stops {
		stop()
	}
}

// BenchmarkOftenWrittenKey has three processes write one slow key 80 times a second, and read
// it 600 times, beside 150 misses of other keys.
func BenchmarkOftenWrittenKey(b *testing.B) {
	s := startService(b, redistest.Start(b), 3, 0)
	var hot, others samples
	for b.Loop() {
		runTrial(s.read(b, 600, &hot, func() int { return slowKey }), s.read(b, 150, &others, s.newKey),
			harness.CallAtRate(b, 80, func(n int, _ time.Duration) { _ = s.fleet[n%3].Invalidate(b.Context(), slowKey) }))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(hot.percentGood(), "%answered")
	b.ReportMetric(hot.millis(99), "ms-p99")
	b.ReportMetric(others.percentGood(), "%others-answered")
	b.ReportMetric(float64(s.slowKeysSlotTime.Load())/float64(b.Elapsed())/3, "slots/process")
}

// BenchmarkSlowRedis has three processes miss 300 keys a second.
func BenchmarkSlowRedis(b *testing.B) {
	const dead = -1
	for _, distance := range []time.Duration{20 * time.Millisecond, 50 * time.Millisecond, 80 * time.Millisecond, dead} {
		b.Run(map[bool]string{true: "dead", false: distance.String()}[distance == dead], func(b *testing.B) {
			server := redistest.Start(b)
			s := startService(b, server, 3, max(distance, 0))
			if distance == dead {
				server.Kill()
			}
			var reads samples
			for b.Loop() {
				runTrial(s.read(b, 300, &reads, s.newKey))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(reads.percentGood(), "%answered")
			b.ReportMetric(reads.millis(99), "ms-p99")
		})
	}
}

// BenchmarkCallersWhoLeave has 2,000 misses a second whose callers give up after 2 ms, beside 100 that wait.
func BenchmarkCallersWhoLeave(b *testing.B) {
	s := startService(b, redistest.Start(b), 1, 0)
	var reads samples
	for b.Loop() {
		runTrial(s.read(b, 100, &reads, s.newKey), harness.CallAtRate(b, 2000, func(int, time.Duration) {
			ctx, cancel := context.WithTimeout(b.Context(), 2*time.Millisecond)
			defer cancel()
			_, _ = s.fleet[0].Get(ctx, s.newKey())
		}))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(reads.percentGood(), "%answered")
	b.ReportMetric(reads.millis(99), "ms-p99")
}

// BenchmarkShortOfCPU has many goroutines compute, and between that read keys that are in Redis.
func BenchmarkShortOfCPU(b *testing.B) {
	const keys = 20_000
	for _, load := range []struct {
		goroutines int
		work       time.Duration
	}{{64, 10 * time.Millisecond}, {1000, time.Millisecond}, {20_000, 20 * time.Microsecond}} {
		b.Run(fmt.Sprint(load.goroutines, "x", load.work), func(b *testing.B) {
			server := redistest.Start(b)
			fill(b, server, keys, smallValue)
			c := newLimitedBlobs(b, newStore(b, server.Client(), l2.Config{}), smallValue, manualsBudget)
			var reads, answered, fromRedis atomic.Int64
			for b.Loop() {
				var wg sync.WaitGroup
				end := time.Now().Add(trial)
				for range load.goroutines {
					wg.Go(func() {
						for time.Now().Before(end) {
							res, err := c.Lookup(context.Background(), rand.IntN(keys))
							if reads.Add(1); err == nil {
								answered.Add(1)
							}
							if res.Source == tiered.SourceL2 {
								fromRedis.Add(1)
							}
							compute(load.work)
						}
					})
				}
				if load.goroutines <= 1000 { // These never wait, so a woken goroutine always has some ahead of it.
					for range 32 {
						wg.Go(func() { compute(trial) })
					}
				}
				wg.Wait()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(answered.Load())/float64(reads.Load()), "%answered")
			b.ReportMetric(100*float64(fromRedis.Load())/float64(reads.Load()), "%from-redis")
			b.ReportMetric(float64(c.Stats().L2.Nodes[0].Failures), "failed-trips")
			b.ReportMetric(float64(reads.Load()), "reads")
		})
	}
}

func compute(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		continue
	}
}
