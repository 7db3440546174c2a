// Package overload_test measures the Redis tier at a distance, with large values,
// with many caches, through short stalls and after it has lost its entries, and how many
// reads are answered in ordinary trouble.
// It has only benchmarks.
package overload_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

const (
	distance   = 20 * time.Millisecond
	stall      = 150 * time.Millisecond
	largeValue = 200_000
	smallValue = 100
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	must  = harness.Must
	quiet = slog.New(slog.DiscardHandler)
)

// distantClient returns a client whose round trips to server take distance longer.
func distantClient(b *testing.B, server *redistest.Server) *redis.Client {
	link := redistest.NewLink(b, server.Addr())
	link.Delay(distance)
	return link.Client()
}

func newStore(b *testing.B, client *redis.Client, cfg l2.Config) *l2.Store {
	cfg.Logger = quiet
	store, err := l2.New(client, cfg)
	must(b, err)
	b.Cleanup(func() { _ = store.Close() }) // A benchmark that cares calls it itself.
	return store
}

// blobs is a cache of values of one size. It has no L1.
type blobs struct {
	*tiered.Cache[int, []byte]
	loaded atomic.Int64 // Counts keys.
}

// noCeiling is for a limiter that refuses nothing.
var noCeiling = limiter.Config{Rate: 1e6, Burst: 1e6, MaxInFlight: 1000}

func newBlobs(b *testing.B, store *l2.Store, size int) *blobs {
	return newLimitedBlobs(b, store, size, noCeiling)
}

func newLimitedBlobs(b *testing.B, store *l2.Store, size int, ceiling limiter.Config) *blobs {
	c, value := new(blobs), make([]byte, size)
	limit, err := limiter.New(ceiling)
	must(b, err)
	cfg := tiered.Config[int, []byte]{
		Name: "blobs" + strconv.Itoa(size), TTL: time.Hour, L2: store, Limiter: limit, Logger: quiet,
		LoadMany: func(_ context.Context, keys []int) (map[int][]byte, error) {
			c.loaded.Add(int64(len(keys)))
			rows := map[int][]byte{}
			for _, key := range keys {
				rows[key] = value
			}
			return rows, nil
		},
	}
	cfg.L1.Disabled = true
	if ceiling != noCeiling {
		cfg.MaxBatch = 1 // The ceiling then counts keys.
	}
	c.Cache, err = tiered.New(cfg)
	must(b, err)
	b.Cleanup(func() { must(b, c.Close()) })
	must(b, c.WaitReady(b.Context()))
	return c
}

// fill stores the keys below n in Redis, with values of a size.
func fill(b *testing.B, server *redistest.Server, n, size int) {
	store := newStore(b, server.Client(), harness.LongTimeout)
	c := newBlobs(b, store, size)
	for keys := range slices.Chunk(harness.Sequence(0, n), 100) {
		_, err := c.GetMany(b.Context(), keys)
		must(b, err)
	}
	must(b, c.Close())
	must(b, store.Close())
}

// samples collects how long calls took, and how many of them went well.
type samples struct {
	mu   sync.Mutex
	took []time.Duration
	good int
}

func (s *samples) time(call func() (good bool)) {
	began := time.Now()
	good := call()
	took := time.Since(began)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.took = append(s.took, took)
	if good {
		s.good++
	}
}

func (s *samples) percentGood() float64 { return 100 * float64(s.good) / float64(len(s.took)) }

func (s *samples) millis(percentile int) float64 {
	slices.Sort(s.took)
	return 1000 * s.took[(len(s.took)-1)*percentile/100].Seconds()
}

// hit reads key, and reports whether Redis answered within a second.
func (c *blobs) hit(key int) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	res, err := c.Lookup(ctx, key)
	return err == nil && res.Source == tiered.SourceL2
}
