package history_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

var (
	chaosFor   = flag.Duration("chaos", 18*time.Second, "how long each set of fleets runs")
	chaosSeed  = flag.Uint64("seed", 0, "the seed of the random operations and faults; 0 picks one")
	leastReads = flag.Int("reads", 0, "go on until the derived fleets have answered this many reads of derived values")
	extraReads = flag.Int("extra", 3, "how many more reads follow each one in the derived fleets")
)

// fleetSet is some fleets that share a deployment and its faults. All of them at once
// would keep two cores stalled under the race detector, and a stall excuses a late read.
type fleetSet struct {
	name    string
	derived bool // Some of its fleets have derived values.
	start   func(testing.TB, harness.Deployment) []busyFleet
}

type busyFleet struct {
	*history
	perSecond int
	// lasting says that its values do not expire, so that it must converge after the faults.
	lasting, tagStorm bool
}

var (
	basicFleets = fleetSet{"basic", false, func(tb testing.TB, d harness.Deployment) []busyFleet {
		return []busyFleet{
			{history: longTTLFleet(tb, d), perSecond: 700, lasting: true, tagStorm: true},
			{history: shortTTLFleet(tb, d), perSecond: 300},
		}
	}}
	derivedAndLargeFleets = fleetSet{"derived and large", true, func(tb testing.TB, d harness.Deployment) []busyFleet {
		return []busyFleet{
			{history: derivedFleet(tb, d), perSecond: 240, lasting: true},
			{history: laggingFleet(tb, d), perSecond: 120, lasting: true},
			{history: largeFleet(tb, d), perSecond: 120, lasting: true},
		}
	}}
)

// TestRandomHistory runs several fleets under random reads, writes and faults, and
// holds every read to the promises. The rules are in check_test.go.
func TestRandomHistory(t *testing.T) { checkRandomHistory(t, *chaosFor, singleServer) }

func checkRandomHistory(t *testing.T, each time.Duration, deploy func(testing.TB) harness.Deployment) {
	t.Helper()
	for _, set := range []fleetSet{basicFleets, derivedAndLargeFleets} {
		t.Run(set.name, func(t *testing.T) { set.check(t, each, deploy) })
	}
}

// check runs in rounds of at most a minute, each on a new deployment, which bounds the
// memory that a history takes. A seed fixes the operations and faults of its round, but
// not how they interleave.
func (set fleetSet) check(t *testing.T, total time.Duration, deploy func(testing.TB) harness.Deployment) {
	t.Helper()
	seed := cmp.Or(*chaosSeed, rand.Uint64N(1e9)+1)
	rounds := (total + time.Minute - 1) / time.Minute
	var all derivedReads
	for i := uint64(0); i < uint64(rounds) || (set.derived && all.answered > 0 && all.answered < *leastReads); i++ {
		if !t.Run(fmt.Sprint("seed=", seed+i), func(t *testing.T) { set.runRound(t, seed+i, total/rounds, deploy(t), &all) }) {
			t.Fatalf("to repeat this round, pass -seed=%d -chaos=%v", seed+i, total/rounds)
		}
	}
	if set.derived {
		t.Logf("in all rounds: %v", all)
	}
}

func (set fleetSet) runRound(t *testing.T, seed uint64, length time.Duration, d harness.Deployment, all *derivedReads) {
	fleets := set.start(t, d)
	var processes []*harness.Process
	for _, f := range fleets {
		for _, m := range f.members {
			processes = append(processes, m.Process)
		}
		if f.outsider != nil {
			processes = append(processes, f.outsider.Process)
		}
	}
	converge := func() {
		for _, f := range fleets {
			if f.lasting {
				f.converge(t)
			}
		}
	}
	failDatabases := func(failing bool) {
		for _, f := range fleets {
			f.db.Failing.Store(failing && !f.lasting)
		}
	}
	harness.WaitReady(t, processes...)
	fleets[0].converge(t)
	stalls, injector, began := harness.WatchStalls(t), harness.NewInjector(seed, d, processes), harness.Clock()
	var stops []func()
	for _, f := range fleets {
		if f.tagStorm {
			stops = append(stops, f.startTagStorm(t, seed, stalls))
		}
		stops = append(stops, f.start(t, seed, f.perSecond, stalls))
	}
	defer func() { // If a fleet fails to converge, its history tells why.
		for _, stop := range stops {
			stop()
		}
		tl := harness.NewTimeline(began, injector.Outages, stalls.All())
		for _, f := range fleets {
			f.check(t, tl)
			f.checkRefusals(t, tl)
			f.checkDerivedWereCached(t, all)
		}
		for _, p := range processes {
			p.CheckCeiling(t)
		}
	}()

	const rest = harness.RecoveryTime + time.Second // P4 applies only after this long without a fault.
	for first, last := true, began+length-rest; first || harness.Clock() < last; first = false {
		for i := 0; i == 0 || (i < 3 && harness.Clock() < last); i++ {
			failDatabases(i == 1)
			injector.RunEpisode()
		}
		failDatabases(false)
		time.Sleep(rest)
		converge()
	}
}

// converge pauses the writes until every process is current. That leaves each
// process with a copy of every key, which the next faults could make it serve
// for too long.
func (h *history) converge(tb testing.TB) {
	tb.Helper()
	h.writable.Lock()
	defer h.writable.Unlock()
	for _, m := range h.members {
		harness.AwaitCurrent(tb, m.Process, h.db)
		if len(m.derived) > 0 {
			harness.AwaitCurrent(tb, &harness.Process{Cache: m.derived[topLevel-1].Cache}, h.db)
		}
	}
}

// longTTLFleet's values never expire, so a lost invalidation stays in sight.
func longTTLFleet(tb testing.TB, d harness.Deployment) *history {
	h := newHistory(256, tiered.Config[int, harness.Row]{Name: "long", TTL: time.Hour})
	h.clearEvery = 2000
	h.addMember(tb, d, "filtered", h.withFilter, harness.Batched)
	h.addMember(tb, d, "plain")
	h.addMember(tb, d, "short trust, small journal", func(s *harness.Settings) { s.Cache.L1.TTL, s.Store.MaxJournal = 500*time.Millisecond, 8 })
	h.addMember(tb, d, "no L1", h.withFilter, harness.WithoutL1)
	h.addMember(tb, d, "strict", h.withFilter, harness.Strict)
	h.addMember(tb, d, "strict, no L1", harness.Strict, harness.WithoutL1, harness.Batched)
	return h
}

// shortTTLFleet's values expire all the time, and its database sometimes fails.
func shortTTLFleet(tb testing.TB, d harness.Deployment) *history {
	h := newHistory(64, tiered.Config[int, harness.Row]{
		Name: "short", TTL: 600 * time.Millisecond, StaleWhileRevalidate: 200 * time.Millisecond,
		Fallback: fallback.Policy[int, harness.Row]{StaleIfError: 500 * time.Millisecond, Patience: 50 * time.Millisecond},
	})
	h.clearEvery = 100
	h.addMember(tb, d, "short", h.withFilter, harness.Batched)
	h.addMember(tb, d, "short, no L1", harness.WithoutL1)
	h.addMember(tb, d, "short, strict", harness.Strict)
	// It has nothing to fall back on, and would leave its slot idle if it held that while it asks Redis.
	h.addMember(tb, d, "short, distant, one slot", harness.Strict, func(s *harness.Settings) { s.Distance, s.Limiter.MaxInFlight = 30*time.Millisecond, 1 })
	return h
}

func (h *history) withFilter(s *harness.Settings) {
	s.Cache.Bloom = &bloom.Config[int]{Keys: h.db.Keys, Capacity: 1000, RebuildEvery: 2 * time.Second, VerifyRate: -1}
}

// comesAndGoes reports whether key's row is inserted and deleted during a
// history, as those of every fourth group are. The other keys always have a row.
func comesAndGoes(key int) bool { return key/harness.GroupSize%4 == 3 }

// history is what the processes of one cache did and saw.
type history struct {
	base     tiered.Config[int, harness.Row]
	db       *harness.Database
	members  []*member
	outsider *outsider // It may be nil.
	// About one write in clearEvery is a Clear. It must be rare, because a Clear
	// also removes the wrong entries that a bug has left behind.
	clearEvery int
	busyGroups int // The writes go round the first so many groups.
	// Set is last writer wins, so it must not overlap another write of its key.
	groups   []sync.RWMutex
	writable sync.RWMutex // Each write holds it for reading.

	mu     sync.Mutex
	reads  []readRecord
	writes [][]*writeRecord // By key.
	logs   []event
}

// member is a process that takes part in a history.
type member struct {
	*harness.Process
	name        string
	cfg         tiered.Config[int, harness.Row]
	log         *loadLog
	derived     []level        // The caches that are built on the process's own, lowest first.
	undelivered []*writeRecord // The history's lock guards it.
}

func newHistory(keys int, base tiered.Config[int, harness.Row]) *history {
	h := &history{base: base, db: harness.NewDatabase(keys), groups: make([]sync.RWMutex, keys/harness.GroupSize), writes: make([][]*writeRecord, keys)}
	h.busyGroups = len(h.groups)
	h.base.Tags = func(key int, _ harness.Row) []string { return []string{harness.TagOf(key)} }
	h.base.L1, h.base.LoadTimeout = l1.Config{TTL: time.Minute, MaxBytes: 1 << 20}, time.Minute
	for key := range keys {
		if comesAndGoes(key) {
			h.db.StartWithout(key)
		}
	}
	h.db.Latency = func() time.Duration { // Some loads are slow enough to be overtaken.
		if rand.IntN(5) == 0 {
			return rand.N(150 * time.Millisecond)
		}
		return rand.N(3 * time.Millisecond)
	}
	return h
}

func (h *history) addMember(tb testing.TB, d harness.Deployment, name string, options ...func(*harness.Settings)) {
	s := harness.Settings{Cache: h.base, Limiter: limiter.Config{Rate: 80, Burst: 10, MaxInFlight: 4, MaxWait: 200 * time.Millisecond}}
	s.Store.LeaseTTL = 500 * time.Millisecond
	for _, option := range options {
		option(&s)
	}
	s.Store.Logger = slog.New(slog.NewTextHandler(memberLog{h, name}, nil))
	log := new(loadLog)
	s.Finish = log.watch
	h.members = append(h.members, &member{Process: d.Start(tb, h.db, s), name: name, cfg: s.Cache, log: log})
}

// memberLog keeps what a store logs, for the report of a violation.
type memberLog struct {
	*history
	name string
}

func (l memberLog) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), "msg=")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.logs = append(l.logs, event{harness.Clock(), harness.Clock(), "LOG " + l.name + ": " + text})
	return len(line), nil
}

// start runs random operations until stop is called. The writes and half of the
// reads concentrate on one group of keys for a moment, and then move to the
// next. So each key goes through races, and is then left alone for long enough
// that a wrong entry will be read.
func (h *history) start(tb testing.TB, seed uint64, perSecond int, stalls *harness.Stalls) (stop func()) {
	stopOps := harness.CallAtRate(tb, perSecond, func(n int, due time.Duration) {
		if stalls.PingIsLate() || harness.Clock()-due > harness.StallAfter/2 { // A machine that is behind would only fall further.
			return
		}
		rng := rand.New(rand.NewPCG(seed, uint64(n)))
		m := h.members[rng.IntN(len(h.members))]
		key := n/(perSecond/6)%h.busyGroups*harness.GroupSize + rng.IntN(harness.GroupSize)
		if rng.IntN(16) == 0 && h.writable.TryRLock() {
			defer h.writable.RUnlock()
			if len(m.derived) > 0 && rng.IntN(2) == 0 {
				h.overtakeBuild(tb, rng, m)
				return
			}
			if h.outsider != nil && rng.IntN(3) == 0 {
				m = h.outsider.member
			}
			if h.write(tb, rng, m, key); rng.IntN(2) == 0 { // Start a load of the new row, and overtake it with another write.
				var load sync.WaitGroup
				defer load.Wait()
				reader := h.members[rng.IntN(len(h.members))]
				load.Go(func() { h.read(rand.New(rand.NewPCG(seed+1, uint64(n))), reader, key) })
				time.Sleep(5 * time.Millisecond)
				h.write(tb, rng, m, key)
			}
			return
		}
		if rng.IntN(2) == 0 {
			key = rng.IntN(len(h.writes))
		}
		h.read(rng, m, key)
		if len(m.derived) > 0 {
			h.readMore(rng, m)
		}
	})
	stopWatching := harness.CallAtRate(tb, 20*len(h.members), func(n int, _ time.Duration) { h.noteDeliveries(h.members[n%len(h.members)]) })
	return func() { stopOps(); stopWatching() }
}

func (h *history) write(tb testing.TB, rng *rand.Rand, m *member, key int) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if rng.IntN(10) == 0 { // A write must take effect even if its context has ended.
		cancel()
	}
	lock, keys := &h.groups[key/harness.GroupSize], harness.Sequence(key-key%harness.GroupSize, harness.GroupSize)
	outside := h.outsider != nil && m == h.outsider.member
	var call string
	switch n := rng.IntN(12); {
	case rng.IntN(h.clearEvery) == 0:
		call = "Clear"
	case n < 1 && !comesAndGoes(key): // An absence has no tags.
		call = "InvalidateTags"
	case n < 2:
		call = "Invalidate"
	case n < 4 && !m.cfg.Strict && !outside && lock.TryLock():
		defer lock.Unlock()
		call, keys = "Set", []int{key}
	default:
		call, keys = "Invalidate", []int{key}
	}
	if call != "Set" {
		lock.RLock()
		defer lock.RUnlock()
	}

	var writes []*writeRecord
	for _, key := range keys {
		w := &writeRecord{by: m, call: call, began: harness.Clock(), deleted: call != "Set" && comesAndGoes(key) && rng.IntN(2) == 0, delivered: never}
		w.Row = h.db.Commit(key, w.deleted)
		writes = append(writes, w)
	}
	var err error
	var delivered bool
	switch {
	case outside:
		delivered, err = h.outsider.write(ctx, h.base.Name, call, keys)
	case call == "Clear":
		err = m.Clear(ctx)
	case call == "InvalidateTags":
		err = m.InvalidateTags(ctx, harness.TagOf(key))
	case call == "Set":
		err = m.Set(ctx, key, writes[0].Row)
	default:
		err = m.Invalidate(ctx, keys...)
	}
	returned := harness.Clock()
	if err != nil && (!m.cfg.Strict || !errors.Is(err, tiered.ErrDeferred)) {
		tb.Errorf("%s: %s of key %d: %v", m.name, call, key, err)
	}

	h.mu.Lock()
	for _, w := range writes {
		w.returned, h.writes[w.Key] = returned, append(h.writes[w.Key], w)
		if delivered || (m.cfg.Strict && err == nil) {
			w.delivered = returned
		} else if !outside {
			m.undelivered = append(m.undelivered, w)
		}
	}
	h.mu.Unlock()
	h.noteDeliveries(m)
}

// noteDeliveries marks the writes that are older than anything in m's journal.
// Flush would tell too, but would make the journal send sooner than it otherwise does.
func (h *history) noteDeliveries(m *member) {
	h.mu.Lock()
	pending := len(m.undelivered)
	h.mu.Unlock()
	if pending == 0 {
		return
	}
	oldest := harness.Clock()
	oldest -= m.Stats().L2.JournalAge
	h.mu.Lock()
	defer h.mu.Unlock()
	m.undelivered = slices.DeleteFunc(m.undelivered, func(w *writeRecord) bool {
		if w.returned < oldest {
			w.delivered = harness.Clock()
		}
		return w.delivered != never
	})
}

func (h *history) read(rng *rand.Rand, m *member, key int) {
	r, c := readRecord{by: m, key: key, timeout: time.Minute}, level{m.Cache, m.cfg.Strict}
	if len(m.derived) > 0 && rng.IntN(8) > 0 {
		r.level = min(1+rng.IntN(topLevel+1), topLevel)
		c = m.derived[r.level-1]
	}
	r.strict = c.strict
	if rng.IntN(10) == 0 {
		r.timeout = 10 * time.Millisecond
	}
	keys := []int{key, key ^ 1, rng.IntN(len(h.writes)), rng.IntN(len(h.writes))}
	r.began = harness.Clock()
	ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
	defer cancel()
	switch n := rng.IntN(100); {
	case n == 0: // What Warm leaves behind is checked when it is read.
		_, _ = c.Warm(ctx, harness.KeySeq(keys), tiered.WarmOptions{MinRemaining: time.Hour})
	case n < 10:
		rows, err := c.GetMany(ctx, keys)
		for _, key := range keys {
			r.call, r.key, r.Value, r.err = "GetMany", key, rows[key], err
			if batch, ok := errors.AsType[*tiered.BatchError[int]](err); ok {
				r.err = batch.Failed[key]
			}
			if _, found := rows[key]; !found && r.err == nil {
				r.err = tiered.ErrNotFound
			}
			h.note(r)
		}
	case n < 30:
		var found bool
		if r.Result, found = c.Peek(ctx, key); found {
			r.call = "Peek"
			h.note(r)
		}
	case n < 33 && len(m.derived) > 0:
		r.call, r.strict = "GetStrict", true
		r.Value, r.err = c.GetStrict(ctx, key)
		h.note(r)
	default:
		r.call = "Lookup"
		r.Result, r.err = c.Lookup(ctx, key)
		h.note(r)
	}
}

func (h *history) note(r readRecord) {
	r.ended = harness.Clock()
	if r.level == placeholderLevel && r.err == nil && r.Value == placeholder(r.key) {
		r.Value, r.err = harness.Row{}, tiered.ErrNotFound
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reads = append(h.reads, r)
}

func singleServer(tb testing.TB) harness.Deployment { return harness.SingleServer(redistest.Start(tb)) }
