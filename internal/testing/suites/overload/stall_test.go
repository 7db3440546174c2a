package overload_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// BenchmarkManyJournals delivers one key of each of 200 caches to a distant Redis.
func BenchmarkManyJournals(b *testing.B) {
	store := newStore(b, distantClient(b, redistest.Start(b)), l2.Config{})
	newBlobs(b, store, smallValue)
	for b.Loop() {
		store.SetBypass(true)
		for i := range 200 {
			must(b, store.Invalidate(b.Context(), "cache"+strconv.Itoa(i), "key"))
		}
		store.SetBypass(false)
		must(b, store.Flush(b.Context()))
	}
}

func stallOnce(server *redistest.Server) {
	server.Freeze()
	time.Sleep(stall)
	server.Thaw()
}

// BenchmarkStallInALargeInvalidation stalls Redis once during an Invalidate of 300,000 keys.
func BenchmarkStallInALargeInvalidation(b *testing.B) {
	server, keys := redistest.Start(b), harness.Sequence(0, 300_000)
	store := newStore(b, server.Client(), l2.Config{})
	c := newBlobs(b, store, smallValue)
	for b.Loop() {
		done := make(chan error)
		go func() { done <- c.Invalidate(b.Context(), keys...) }()
		redistest.Eventually(b, "the invalidation to begin", func() bool { return c.Stats().L2.JournalDepth > 0 })
		stallOnce(server)
		must(b, <-done)
		must(b, store.Flush(b.Context()))
	}
	b.ReportMetric(float64(c.Stats().L2.JournalOverflows), "clears")
}

// BenchmarkStallInLoads stalls Redis five times while two processes miss 2,000 keys
// a second. Each key is read again by the other process 300ms later.
func BenchmarkStallInLoads(b *testing.B) {
	server := redistest.Start(b)
	first := newBlobs(b, newStore(b, server.Client(), l2.Config{}), smallValue)
	second := newBlobs(b, newStore(b, server.Client(), l2.Config{}), smallValue)
	var reads samples
	var lastKey atomic.Int64
	for b.Loop() {
		stop := harness.CallAtRate(b, 2000, func(int, time.Duration) {
			key := int(lastKey.Add(1))
			for _, c := range []*blobs{first, second} {
				reads.time(func() bool {
					_, err := c.Get(b.Context(), key)
					return err == nil
				})
				time.Sleep(2 * stall)
			}
		})
		for range 5 {
			time.Sleep(time.Second)
			stallOnce(server)
		}
		time.Sleep(time.Second)
		stop()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(reads.percentGood(), "%answered")
	b.ReportMetric(reads.millis(100), "ms-max")
}
