package metrics_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/metricstest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	// go-redis keeps dialling a dead server for up to a second after Close.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

const (
	rows = 2000 // The database has the keys from 0 to rows-1.
	// secret is every row's value.
	secret = "s3cr3t-value"
)

type (
	cache  = tiered.Cache[int, string]
	config = tiered.Config[int, string]
)

// database is a loader that can be made to fail or to dawdle.
type database struct {
	failEvery atomic.Int64 // Keys that are multiples of it fail.
	delay     atomic.Int64
}

func (db *database) load(ctx context.Context, key int) (string, error) {
	select {
	case <-time.After(time.Duration(db.delay.Load())):
	case <-ctx.Done():
		return "", ctx.Err()
	}
	switch n := int(db.failEvery.Load()); {
	case n > 0 && key%n == 0:
		return "", errors.New("too many connections")
	case key >= rows:
		return "", tiered.ErrNotFound
	}
	return secret, nil
}

func filter() *bloom.Config[int] {
	return &bloom.Config[int]{Capacity: 2 * rows, Keys: func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for key := 0; key < rows && yield(key, nil); key++ { //nolint:revive // yield is the body.
			}
		}
	}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newCache fills in a name, a TTL and a healthy database where cfg has none.
func newCache(t *testing.T, cfg config) *cache {
	t.Helper()
	if cfg.Name == "" {
		cfg.Name = "orders"
	}
	if cfg.TTL == 0 {
		cfg.TTL = time.Hour
	}
	if cfg.Load == nil {
		cfg.Load = new(database).load
	}
	c := must(tiered.New(cfg))
	t.Cleanup(func() { c.Close() })
	return c
}

func ready(t *testing.T, c *cache) *cache {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	if err := c.WaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	return c
}

var (
	newStore = metricstest.NewStore
	scrape   = metricstest.Scrape
)

func newLimiter(rate float64) *limiter.Limiter {
	return must(limiter.New(limiter.Config{Rate: rate, Burst: 10}))
}

// A keyStream makes the keys of some traffic.
type keyStream func() int

func popularKeys() keyStream {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, rows-1)
	return func() int { return int(zipf.Uint64()) }
}

func keysInTurn(n int) keyStream {
	key := -1
	return func() int { key++; return key % n }
}

func unknownKeys() keyStream {
	key := rows
	return func() int { key++; return key }
}

func oneKey() int { return 42 }

// read reads perSecond keys, each without waiting for the last, until stop is
// called or the test ends.
func read(t *testing.T, c *cache, perSecond int, next keyStream) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	readers.Go(func() {
		const ticksPerSecond = 10
		for tick := time.Tick(time.Second / ticksPerSecond); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			for range perSecond / ticksPerSecond {
				key := next()
				readers.Go(func() { _, _ = c.Get(ctx, key) }) // Failures are for the metrics to show.
			}
		}
	})
	stop = func() { cancel(); readers.Wait() }
	t.Cleanup(stop)
	return stop
}

// status is one cache in the handler's JSON.
type status struct {
	Name, Status, Summary string
	Findings              []struct{ Cause, Text string }
	Reads                 map[string]float64 `json:"reads_per_second"`
	Breakers              []struct{ Breaker, Node, State string }
	RedisProblem          string   `json:"redis_problem"`
	MostRead              []hotKey `json:"most_read"`
	MostLoaded            []hotKey `json:"most_loaded"`
	Audit                 struct {
		Compared, Wrong int
		Latest          []struct{ Key, Difference string } `json:"latest_wrong"`
	}
	Outbox struct {
		Relaying, Following bool
		Backlog             int
		UnusedCaches        []string `json:"unused_caches"`
		Problem             string
	}
}

type hotKey struct {
	Key       string
	Alias     string  `json:"key_alias"`
	PerSecond float64 `json:"per_second"`
	Share     float64
}

func (s status) names(causes ...string) bool {
	return slices.EqualFunc(s.Findings, causes, func(f struct{ Cause, Text string }, cause string) bool { return f.Cause == cause })
}

func get(h http.Handler, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func html(h http.Handler) string { return get(h, "text/html").Body.String() }

// statusOf returns the first cache's status.
func statusOf(t *testing.T, h http.Handler) status {
	t.Helper()
	var doc struct{ Caches []status }
	if body := get(h, "*/*").Body.Bytes(); json.Unmarshal(body, &doc) != nil || len(doc.Caches) == 0 {
		t.Fatalf("no cache in the JSON: %s", body)
	}
	return doc.Caches[0]
}
