package harness

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// LongTimeout is the store configuration for tests that need Redis to be seen as
// healthy. On a busy machine a healthy Redis can miss the default Timeout.
var LongTimeout = l2.Config{Timeout: 10 * time.Second}

// Settings configures a process. The zero value works: the cache is named
// "rows", has a TTL of an hour, loads from the database, and logs nothing.
type Settings struct {
	Cache   tiered.Config[int, Row]
	Store   l2.Config
	Limiter limiter.Config
	// Distance is added to every round trip of a process that has links.
	Distance time.Duration
	Budget   string // If it is set, the limiter's figures are for all processes with this name.
	Batched  bool   // The loader is LoadMany.
	// Finish, if it is set, may change the cache's configuration once that is complete.
	Finish func(*Config)
}

// Process stands for one process of a service: a cache with its own store and
// limiter. It shares only Redis and the database with the others, although all
// of them run inside the test.
type Process struct {
	*tiered.Cache[int, Row]
	meter   // Counts the loads that this process has made.
	Client  redis.UniversalClient
	Limiter *limiter.Limiter
	Store   *l2.Store
	Link    *redistest.Link // It is nil unless the process came from StartLinked.
}

// StartProcess starts a process that lasts until the test ends. It does not wait
// for Redis: call WaitReady for that.
func StartProcess(tb testing.TB, client redis.UniversalClient, db *Database, s Settings) *Process {
	tb.Helper()
	p, cfg, quiet := &Process{Client: client}, s.Cache, slog.New(slog.DiscardHandler)
	s.Store.Logger, cfg.Logger = cmp.Or(s.Store.Logger, quiet), cmp.Or(cfg.Logger, quiet)
	cfg.Name, cfg.TTL = cmp.Or(cfg.Name, "rows"), cmp.Or(cfg.TTL, time.Hour)
	query := func(ctx context.Context, keys []int) (map[int]Row, error) {
		defer p.enter()()
		return db.query(ctx, keys)
	}
	if s.Batched {
		cfg.LoadMany = query
	} else if cfg.Load == nil {
		cfg.Load = func(ctx context.Context, key int) (Row, error) {
			rows, err := query(ctx, []int{key})
			if err == nil && len(rows) == 0 {
				err = tiered.ErrNotFound
			}
			return rows[key], err
		}
	}

	var err error
	p.Store, err = l2.New(client, s.Store)
	Must(tb, err)
	tb.Cleanup(func() { _ = p.Store.Close() }) // A test may end in an outage.
	if s.Budget == "" {
		cfg.Limiter, err = limiter.New(s.Limiter)
	} else {
		cfg.Limiter, err = p.Store.Limiter(s.Budget, s.Limiter)
	}
	Must(tb, err)
	cfg.L2, p.Limiter = p.Store, cfg.Limiter
	if s.Finish != nil {
		s.Finish(&cfg)
	}
	p.Cache, err = tiered.New(cfg)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, p.Close()) })
	return p
}

// StartLinked starts a process with its own link to server, and a client on
// go-redis's default options.
func StartLinked(tb testing.TB, server *redistest.Server, db *Database, s Settings) *Process {
	tb.Helper()
	link := redistest.NewLink(tb, server.Addr())
	link.SetDistance(s.Distance)
	p := StartProcess(tb, link.Client(), db, s)
	p.Link = link
	return p
}

// StartFleet starts n linked processes, and waits until they are ready.
func StartFleet(tb testing.TB, n int, server *redistest.Server, db *Database, s Settings) []*Process {
	tb.Helper()
	fleet := make([]*Process, n)
	for i := range fleet {
		fleet[i] = StartLinked(tb, server, db, s)
	}
	WaitReady(tb, fleet...)
	return fleet
}

// WaitReady waits until every process is ready, and ends the test after 30
// seconds.
func WaitReady(tb testing.TB, fleet ...*Process) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 30*time.Second)
	defer cancel()
	for _, p := range fleet {
		Must(tb, p.WaitReady(ctx))
	}
}

// Connected reports whether every Redis node is in full use by p: its feed is
// up, it takes writes, and its breaker is closed.
func (p *Process) Connected() bool {
	s := p.Stats().L2
	return !s.Bypassed && len(s.Nodes) > 0 && !slices.ContainsFunc(s.Nodes, func(n tiered.NodeStats) bool {
		return !n.FeedUp || n.ReadOnly || n.Breaker.State != breaker.Closed
	})
}

// BreakerOpen reports whether the breaker of some node is not closed.
func (p *Process) BreakerOpen() bool {
	return slices.ContainsFunc(p.Stats().L2.Nodes, func(n tiered.NodeStats) bool { return n.Breaker.State != breaker.Closed })
}

// CheckCeiling fails the test if p's loads have ever exceeded its limiter.
func (p *Process) CheckCeiling(tb testing.TB) {
	tb.Helper()
	got, limit := p.Loads(), p.Stats().Limiter.Config
	// A load is counted a moment after the limiter admits it. So the count for one
	// second can include up to MaxInFlight loads that were admitted before it.
	if most := int(limit.Rate) + limit.Burst + limit.MaxInFlight; got.PeakPerSecond > most {
		tb.Errorf("P1: %d loads in one second, want at most %d", got.PeakPerSecond, most)
	}
	if got.PeakRunning > limit.MaxInFlight {
		tb.Errorf("P1: %d loads at once, want at most %d", got.PeakRunning, limit.MaxInFlight)
	}
}

// Config is the configuration of a Process's cache.
type Config = tiered.Config[int, Row]

// CeilingOf200 configures a limiter that allows at most 200 loads in any second.
var CeilingOf200 = limiter.Config{Rate: 180, Burst: 10, MaxInFlight: 10}

// P7. The filter keeps unknown keys away, and does not hide rows.

// WithFilter returns settings with LongTimeout and a Bloom filter of db's keys.
func WithFilter(db *Database, verifyRate float64) Settings {
	return Settings{Store: LongTimeout, Cache: Config{Bloom: &bloom.Config[int]{Keys: db.Keys, Capacity: len(db.records), VerifyRate: verifyRate}}}
}

// AwaitCurrent waits until p gives the database's current answer for each of
// keys, or for every key if none is given. It checks P4 without its time limit,
// so it passes even on a very busy machine.
func AwaitCurrent(tb testing.TB, p *Process, db *Database, keys ...int) {
	tb.Helper()
	if keys = slices.Clone(keys); len(keys) == 0 {
		keys = Sequence(0, len(db.records))
	}
	want := db.Read(keys)
	redistest.Eventually(tb, "every invalidation to take effect", func() bool {
		got, err := p.GetMany(tb.Context(), keys)
		var batch *tiered.BatchError[int]
		errors.As(err, &batch)
		keys = slices.DeleteFunc(keys, func(key int) bool {
			g, found := got[key]
			w, exists := want[key]
			return (err == nil || (batch != nil && batch.Failed[key] == nil)) && found == exists && g.Version == w.Version
		})
		return len(keys) == 0
	})
	AwaitStores(p)
}

// Batched is an option that makes a process load with LoadMany.
func Batched(s *Settings) { s.Batched = true }

// Strict is an option that makes every read of a process Strict.
func Strict(s *Settings) { s.Cache.Strict = true }

// WithoutL1 is an option that disables a process's L1.
func WithoutL1(s *Settings) { s.Cache.L1.Disabled = true }
