package history_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// A member of these fleets has three levels of caches above its rows, which have no tags and
// which nobody invalidates. Each level passes on its key's row, so P13 says that the rules
// for the row hold at every level.
const (
	placeholderLevel = 2 // It has a value for an absence, which the next turns back into one.
	topLevel         = 3
)

// level is one of a member's caches.
type level struct {
	*tiered.Cache[int, harness.Row]
	strict bool // It is Strict, or built from a cache that is.
}

func placeholder(key int) harness.Row { return harness.Row{Key: key, Version: -1} }

func derivedFleet(tb testing.TB, d harness.Deployment) *history {
	h := newDerivedHistory(tb, d, "derived", 0)
	h.addDerivedMember(tb, d, "derived", nil, harness.Batched, h.withFilter)
	h.addDerivedMember(tb, d, "derived, short trust in rows", nil, func(s *harness.Settings) { s.Cache.L1.TTL = 500 * time.Millisecond })
	h.addDerivedMember(tb, d, "derived, strict rows", nil, harness.Strict)
	h.addDerivedMember(tb, d, "derived, strict top, no L1 below", func(n int, cfg *harness.Config) {
		cfg.Strict, cfg.L1.Disabled = n == topLevel, n < topLevel
	})
	// Only its inputs can tell it of a gap.
	h.addDerivedMember(tb, d, "derived without Redis", func(_ int, cfg *harness.Config) { cfg.L2 = nil })
	return h
}

// laggingFleet reads its rows from a replica.
func laggingFleet(tb testing.TB, d harness.Deployment) *history {
	h := newDerivedHistory(tb, d, "lagging", 200*time.Millisecond)
	h.addDerivedMember(tb, d, "lagging", nil, harness.Batched, h.withFilter)
	h.addDerivedMember(tb, d, "lagging, strict top", func(n int, cfg *harness.Config) { cfg.Strict = n == topLevel })
	h.addDerivedMember(tb, d, "lagging, no L1 for rows", nil, harness.WithoutL1)
	return h
}

func newDerivedHistory(tb testing.TB, d harness.Deployment, name string, lag time.Duration) *history {
	h := newHistory(128, harness.Config{Name: name, TTL: time.Hour, ReplicaLag: lag})
	h.clearEvery, h.busyGroups, h.db.Lag, h.db.Steady = 500, 8, lag, true
	h.outsider = &outsider{
		member: &member{name: name + ", outsider", Process: d.Start(tb, h.db, harness.Settings{Cache: harness.Config{Name: "unrelated"}})},
		// Nothing would repeat a write that a failover loses after its writer has gone.
		usesJobs: !slices.ContainsFunc(d.SharedFaults, func(f harness.Fault) bool { return f.LosesWrites }),
	}
	return h
}

// addDerivedMember adds a member whose options are for its rows. If adjust is not nil, it may
// change the configuration of each level above them.
func (h *history) addDerivedMember(tb testing.TB, d harness.Deployment, name string, adjust func(n int, cfg *harness.Config), options ...func(*harness.Settings)) {
	h.addMember(tb, d, name, append(options, func(s *harness.Settings) {
		s.Limiter = limiter.Config{Rate: 600, Burst: 100, MaxInFlight: 32, MaxWait: 200 * time.Millisecond} // All levels share it.
	})...)
	m := h.members[len(h.members)-1]
	below := level{m.Cache, m.cfg.Strict}
	for i, setLoader := range []func(*harness.Config, level){loadInBatches, loadWithNeighbour, loadWithoutPlaceholders} {
		cfg := harness.Config{
			Name: fmt.Sprint(h.base.Name, ".", i+1), L2: m.Store, Limiter: m.Limiter, Logger: slog.New(slog.DiscardHandler),
			TTL: time.Hour, NotFoundTTL: time.Hour, LoadTimeout: time.Minute, L1: l1.Config{TTL: time.Minute, MaxBytes: 4 << 20},
		}
		if setLoader(&cfg, below); adjust != nil {
			adjust(i+1, &cfg)
		}
		m.log.watch(&cfg)
		c, err := tiered.New(cfg)
		harness.Must(tb, err)
		tb.Cleanup(func() { harness.Must(tb, c.Close()) })
		below = level{c, below.strict || cfg.Strict}
		m.derived = append(m.derived, below)
	}
}

// linger makes some builds slow enough to be overtaken after they have read their inputs.
func linger() {
	if rand.IntN(4) == 0 {
		time.Sleep(rand.N(60 * time.Millisecond))
	}
}

// loadInBatches makes each key depend on the rest of its batch.
func loadInBatches(cfg *harness.Config, below level) {
	cfg.LoadMany = func(ctx context.Context, keys []int) (map[int]harness.Row, error) {
		defer linger()
		rows, err := below.GetMany(ctx, keys)
		if batch, ok := errors.AsType[*tiered.BatchError[int]](err); ok {
			for _, cause := range batch.Failed {
				return nil, cause
			}
		}
		return rows, err
	}
}

// loadWithNeighbour reads two keys, each in a goroutine of its own.
func loadWithNeighbour(cfg *harness.Config, below level) {
	cfg.Load = func(ctx context.Context, key int) (harness.Row, error) {
		defer linger()
		var rows [2]harness.Row
		var group errgroup.Group
		for i := range rows {
			group.Go(func() (err error) {
				if rows[i], err = below.Get(ctx, key^i); errors.Is(err, tiered.ErrNotFound) {
					rows[i], err = placeholder(key^i), nil
				}
				return err
			})
		}
		err := group.Wait()
		return rows[0], err
	}
}

func loadWithoutPlaceholders(cfg *harness.Config, below level) {
	cfg.Load = func(ctx context.Context, key int) (harness.Row, error) {
		defer linger()
		row, err := below.Get(ctx, key)
		if err == nil && row == placeholder(key) {
			err = tiered.ErrNotFound
		}
		return row, err
	}
}

// overtakeBuild writes a row while m builds on it, and reads the result both during that
// build and after it. The row is outside the busy groups, so no other write soon hides a
// wrong value.
func (h *history) overtakeBuild(tb testing.TB, rng *rand.Rand, m *member) {
	busy := h.busyGroups * harness.GroupSize
	key, n := busy+rng.IntN(len(h.writes)-busy), 1+rng.IntN(topLevel)
	lookUp := func() {
		c := m.derived[n-1]
		r := readRecord{by: m, key: key, level: n, strict: c.strict, call: "Lookup", timeout: time.Minute, began: harness.Clock()}
		r.Result, r.err = c.Lookup(context.Background(), key)
		h.note(r)
	}
	h.write(tb, rng, m, key)
	var build sync.WaitGroup
	build.Go(lookUp)
	time.Sleep(time.Duration(rng.Int64N(int64(10 * time.Millisecond))))
	h.write(tb, rng, m, key)
	lookUp()
	build.Wait()
	lookUp()
}

// readMore reads a few more keys. A wrong value may be at any one level of any one member,
// so it takes more reads to find.
func (h *history) readMore(rng *rand.Rand, m *member) {
	for range *extraReads {
		h.read(rng, m, rng.IntN(len(h.writes)))
	}
}

// derivedReads counts the reads of derived values that got an answer.
type derivedReads struct{ answered, absent, fromL1, fromRedis, failed int }

func (n derivedReads) String() string {
	return fmt.Sprintf("%d reads of derived values were answered (%d from L1, %d from Redis, %d absences), and %d were refused or timed out",
		n.answered, n.fromL1, n.fromRedis, n.absent, n.failed)
}

func (n *derivedReads) add(r *readRecord) {
	if r.err != nil && !r.absent() {
		n.failed++
		return
	}
	n.answered++
	if r.absent() {
		n.absent++
	}
	if r.Source == tiered.SourceL1 && r.fresh() { // GetMany and GetStrict name no source.
		n.fromL1++
	} else if r.Source == tiered.SourceL2 && r.fresh() {
		n.fromRedis++
	}
}

// checkDerivedWereCached adds h's reads to all. A level that kept nothing would pass every rule.
func (h *history) checkDerivedWereCached(t *testing.T, all *derivedReads) {
	t.Helper()
	if len(h.members[0].derived) == 0 {
		return
	}
	var levels [topLevel]derivedReads
	for i := range h.reads {
		if r := &h.reads[i]; r.level > 0 {
			levels[r.level-1].add(r)
			all.add(r)
		}
	}
	for i, n := range levels {
		t.Logf("%s, level %d: %v", h.base.Name, i+1, n)
		if n.fromL1 == 0 || n.fromRedis == 0 || n.absent == 0 {
			t.Errorf("%s, level %d: want answers from L1, answers from Redis, and absences", h.base.Name, i+1)
		}
	}
	t.Logf("%s: %d writes by jobs that then closed, %d old rows read from the replica", h.base.Name, h.outsider.jobs.Load(), h.db.OldRows.Load())
	if h.db.Lag > 0 && h.db.OldRows.Load() == 0 {
		t.Errorf("%s: the replica never gave an old row", h.base.Name)
	}
}
