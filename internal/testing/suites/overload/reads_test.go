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
)

// BenchmarkLargeReads reads large values from a distant Redis for five seconds. A
// cache of small values on the same store has 200 reads and 20 invalidations a second.
func BenchmarkLargeReads(b *testing.B) {
	const keys = 500
	for _, rate := range []int{1200, 4000} {
		b.Run(fmt.Sprint(rate, "/s"), func(b *testing.B) {
			server := redistest.Start(b)
			fill(b, server, keys, largeValue)
			fill(b, server, keys, smallValue)
			store := newStore(b, distantClient(b, server), l2.Config{})
			large, small := newLimitedBlobs(b, store, largeValue, harness.CeilingOf200), newBlobs(b, store, smallValue)
			var largeReads, smallReads, writes samples
			repeat := func(rate int, s *samples, call func() bool) func() {
				return harness.CallAtRate(b, rate, func(int, time.Duration) { s.time(call) })
			}
			for b.Loop() {
				stops := []func(){
					repeat(rate, &largeReads, func() bool { return large.hit(rand.IntN(keys)) }),
					repeat(200, &smallReads, func() bool { return small.hit(rand.IntN(keys)) }),
					repeat(20, &writes, func() bool { return small.Invalidate(b.Context(), -1) == nil }),
				}
				time.Sleep(5 * time.Second)
				for _, stop := range stops {
					stop()
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(largeReads.percentGood(), "%large-hits")
			b.ReportMetric(largeReads.millis(99), "ms-large-p99")
			b.ReportMetric(smallReads.percentGood(), "%small-hits")
			b.ReportMetric(smallReads.millis(99), "ms-small-p99")
			b.ReportMetric(float64(small.Stats().L2.Nodes[0].Failures), "failed-trips")
			b.ReportMetric(writes.millis(100), "ms-invalidate-max")
		})
	}
}

// BenchmarkDistantHit has some readers read small values from a distant Redis for
// two seconds, and then does the same with plain go-redis and one reader.
func BenchmarkDistantHit(b *testing.B) {
	for _, readers := range []int{1, 4, 16, 256} {
		b.Run(fmt.Sprint(readers, " readers"), func(b *testing.B) {
			server := redistest.Start(b)
			fill(b, server, readers, smallValue)
			client := distantClient(b, server)
			c := newBlobs(b, newStore(b, client, l2.Config{}), smallValue)
			var ours, plain samples
			for b.Loop() {
				var wg sync.WaitGroup
				end := time.Now().Add(2 * time.Second)
				for key := range readers {
					wg.Go(func() {
						for time.Now().Before(end) {
							ours.time(func() bool { return c.hit(key) })
							time.Sleep(rand.N(distance / 2)) // Readers in step would all catch one round trip.
						}
					})
				}
				wg.Wait()
				for range 20 {
					plain.time(func() bool { return client.Ping(b.Context()).Err() == nil })
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(ours.percentGood(), "%hits")
			b.ReportMetric(ours.millis(90), "ms-p90")
			b.ReportMetric(ours.millis(90)/plain.millis(50), "round-trips-p90")
		})
	}
}

// BenchmarkLoopbackHit is the other side of BenchmarkDistantHit: what a read of a
// small value costs when Redis is close.
func BenchmarkLoopbackHit(b *testing.B) {
	for _, perCore := range []int{1, 32} {
		b.Run(fmt.Sprint(perCore, " readers per core"), func(b *testing.B) {
			server := redistest.Start(b)
			fill(b, server, 1000, smallValue)
			c := newBlobs(b, newStore(b, server.Client(), l2.Config{}), smallValue)
			b.SetParallelism(perCore)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					_, _ = c.Get(b.Context(), rand.IntN(1000))
				}
			})
		})
	}
}

// BenchmarkLargeGetMany has a new process read 1,000 large values in one call.
func BenchmarkLargeGetMany(b *testing.B) {
	server, keys := redistest.Start(b), harness.Sequence(0, 1000)
	fill(b, server, len(keys), largeValue)
	var loaded int64
	for b.Loop() {
		c := newBlobs(b, newStore(b, server.Client(), l2.Config{}), largeValue)
		_, err := c.GetMany(b.Context(), keys)
		must(b, err)
		loaded = max(loaded, c.loaded.Load())
	}
	b.ReportMetric(float64(loaded), "keys-loaded")
}

// BenchmarkGetManyPastItsDeadline gives a GetMany of a million keys 50ms.
func BenchmarkGetManyPastItsDeadline(b *testing.B) {
	const deadline = 50 * time.Millisecond
	c := newBlobs(b, newStore(b, redistest.Start(b).Client(), l2.Config{}), smallValue)
	keys := harness.Sequence(0, 1_000_000)
	var calls samples
	for b.Loop() {
		ctx, cancel := context.WithTimeout(b.Context(), deadline)
		calls.time(func() bool {
			_, err := c.GetMany(ctx, keys)
			return err != nil
		})
		cancel()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(calls.millis(50)-1000*deadline.Seconds(), "ms-late")
}

// BenchmarkRedisLosesEverything has 16 readers read for two seconds after Redis has
// died, or has restarted empty. Every key is in L1, and the ceiling is 200 loads a second.
func BenchmarkRedisLosesEverything(b *testing.B) {
	const keys = 5000
	for _, fault := range []string{"dead", "empty"} {
		b.Run(fault, func(b *testing.B) {
			server, db := redistest.Start(b), harness.NewDatabase(keys)
			settings := harness.Settings{Store: harness.LongTimeout, Batched: true}
			_, err := harness.StartFleet(b, 1, server, db, settings)[0].GetMany(b.Context(), harness.Sequence(0, keys))
			must(b, err)
			p := harness.StartProcess(b, server.Client(), db, harness.Settings{Limiter: harness.CeilingOf200})
			harness.WaitReady(b, p)
			harness.AwaitCurrent(b, p, db)
			server.Kill()
			redistest.Eventually(b, "the breaker to open", p.BreakerOpen)
			if fault == "empty" {
				server.Restart()
				redistest.Eventually(b, "Redis to be in use again", p.Connected)
			}
			var answered atomic.Int64
			for b.Loop() {
				var wg sync.WaitGroup
				end := time.Now().Add(2 * time.Second)
				for range 16 {
					wg.Go(func() {
						for time.Now().Before(end) {
							if _, err := p.Get(b.Context(), rand.IntN(keys)); err == nil {
								answered.Add(1)
							}
						}
					})
				}
				wg.Wait()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(answered.Load())/b.Elapsed().Seconds(), "reads/s")
		})
	}
}
