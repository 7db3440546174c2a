package tiercache_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/heaptest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// This file shows each of the library's promises under real faults, in order.
// Redis, its faults and the checks come from package cachetest, as in a user's tests.
// Package harness stands in for the user's service, with its database and its traffic.
// The longer suites are in internal/testing/suites.

func TestMain(m *testing.M) { harness.Main(m) }

type (
	settings = harness.Settings
	config   = harness.Config
)

var (
	must       = harness.Must
	eventually = redistest.Eventually
)

var serverOutages = map[string]struct{ begin, end func(*cachetest.Redis) }{
	"killed": {(*cachetest.Redis).Kill, (*cachetest.Redis).Restart},
	"frozen": {(*cachetest.Redis).Freeze, (*cachetest.Redis).Thaw},
}

// startFleet starts n processes, each with its own link to server, and lets them settle.
func startFleet(t *testing.T, n int, server *cachetest.Redis, db *harness.Database, s settings) (fleet []*harness.Process, links []*cachetest.Link) {
	t.Helper()
	for i := range n {
		links = append(links, server.Link())
		fleet = append(fleet, harness.StartProcess(t, links[i].Client(), db, s))
	}
	cachetest.Settle(t, storesOf(fleet...)...)
	return fleet, links
}

// startOne is startFleet for one process.
func startOne(t *testing.T, server *cachetest.Redis, db *harness.Database, s settings) *harness.Process {
	t.Helper()
	fleet, _ := startFleet(t, 1, server, db, s)
	return fleet[0]
}

func storesOf(fleet ...*harness.Process) (stores []*l2.Store) {
	for _, p := range fleet {
		stores = append(stores, p.Store)
	}
	return stores
}

// P1. The database has a ceiling, whatever has failed.

func TestP1ExcessIsRefused(t *testing.T) {
	t.Parallel()
	server, db := cachetest.StartRedis(t), harness.NewDatabase(100_000)
	db.Latency = harness.FixedLatency(5 * time.Millisecond)
	fleet, _ := startFleet(t, 1, server, db, settings{Limiter: limiter.Config{Rate: 200, Burst: 20, MaxInFlight: 4, MaxQueue: 50}})
	server.Kill()

	reads := harness.StartReads(t, fleet, 3000, harness.Uniform(100_000))
	for range 20 {
		reads.AwaitMore(t, 200)
		if queued := fleet[0].Stats().Limiter.Queued; queued > 50 {
			t.Fatalf("%d loads are queued, want at most 50", queued)
		}
	}
	reads.Stop()
	fleet[0].CheckCeiling(t)
	if reads.Answered.Load() == 0 || reads.Refused.Load() == 0 {
		t.Errorf("%d reads were answered and %d refused, want some of each", reads.Answered.Load(), reads.Refused.Load())
	}
}

// BenchmarkOutage, in internal/testing/suites/outage, measures the same case.
func TestP1BatchesAnswerNearlyEveryReadUnderTheCeiling(t *testing.T) {
	for name, o := range serverOutages {
		t.Run(name, func(t *testing.T) {
			server, db, s := cachetest.StartRedis(t), harness.NewDatabase(100_000), settings{Limiter: harness.CeilingOf200, Batched: true}
			db.Latency, s.Limiter.MaxWait = harness.FixedLatency(5*time.Millisecond), 5*time.Second // A stalled machine is no overload.
			fleet, _ := startFleet(t, 1, server, db, s)
			reads := harness.StartReads(t, fleet, 5000, harness.Zipf(100_000))
			reads.AwaitMore(t, 1000)
			o.begin(server)
			reads.AwaitMore(t, 10_000)
			reads.Stop()
			if answered, refused := reads.Answered.Load(), reads.Refused.Load(); refused*1000 > answered+refused {
				t.Errorf("%d reads were answered and %d refused, want 99.9%% answered", answered, refused)
			}
			if peak := db.Loads().PeakPerSecond; peak > 200 {
				t.Errorf("%d queries in one second, want at most 200", peak)
			}
		})
	}
}

// P2. One load per key: in the fleet while Redis is up, and else in each process.

func TestP2CallersShareOneLoad(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int{"Redis is up": 1, "Redis is down": 4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := cachetest.StartRedis(t), harness.NewDatabase(1)
			db.Latency = harness.FixedLatency(3 * time.Second) // Longer than the lease.
			fleet, _ := startFleet(t, 4, server, db, settings{Cache: config{LoadTimeout: time.Minute}, Store: harness.LongTimeout})
			if want > 1 {
				server.Kill()
			}

			ctx, cancel := context.WithCancel(t.Context())
			var first, others errgroup.Group
			first.Go(func() error { _, err := fleet[0].Get(ctx, 0); return err })
			eventually(t, "the load to begin", func() bool { return db.LoadsOf(0) == 1 })
			for i := range 4 * 50 {
				others.Go(func() error { _, err := fleet[i%4].Get(t.Context(), 0); return err })
			}
			if cancel(); !errors.Is(first.Wait(), context.Canceled) {
				t.Errorf("the caller who left got %v, want context.Canceled", first.Wait())
			}
			must(t, others.Wait())
			if got := db.LoadsOf(0); got != want {
				t.Errorf("%d loads, want %d", got, want)
			}
		})
	}
}

func TestP2HotKeyIsRebuiltOnceAndNobodyWaits(t *testing.T) {
	t.Parallel()
	server, db, rebuilt := cachetest.StartRedis(t), harness.NewDatabase(1), make(chan struct{})
	finish := sync.OnceFunc(func() { close(rebuilt) })
	defer finish()
	db.Latency = func() time.Duration {
		if db.LoadsOf(0) > 1 {
			<-rebuilt
		}
		return 0
	}
	fleet, _ := startFleet(t, 4, server, db, settings{
		Cache: config{
			TTL: time.Second, StaleWhileRevalidate: time.Hour, LoadTimeout: time.Hour,
			Fallback: fallback.Policy[int, harness.Row]{StaleIfError: -1}, // With a fallback, a reader that had to wait would get an answer too.
		},
		Store: l2.Config{Timeout: harness.LongTimeout.Timeout, LeaseTTL: time.Minute},
	})
	harness.AwaitCurrent(t, fleet[0], db)
	db.Update(0)

	reads := harness.StartReads(t, fleet, 2000, harness.Uniform(1))
	eventually(t, "the rebuild to begin", func() bool { return db.LoadsOf(0) > 1 })
	reads.AwaitMore(t, 1000)
	reads.Stop() // Every read has ended, and the rebuild has not.
	if loads, refused := db.LoadsOf(0), reads.Refused.Load(); loads != 2 || refused != 0 {
		t.Errorf("%d loads and %d reads refused, want the first load, one rebuild and none", loads, refused)
	}
	finish()
	for _, p := range fleet {
		harness.AwaitCurrent(t, p, db)
	}
}

func TestP2AnotherProcessTakesOverFromAKilledHolder(t *testing.T) {
	const serverVariable, leaseTTL = "TIERCACHE_TEST_HOLD_LEASE_AT", 2 * time.Second
	t.Parallel()
	db := harness.NewDatabase(1)
	s := settings{Cache: config{LoadTimeout: time.Hour}, Store: l2.Config{Timeout: harness.LongTimeout.Timeout, LeaseTTL: leaseTTL}}
	if addr := os.Getenv(serverVariable); addr != "" { // This is the holder.
		db.Latency = func() time.Duration {
			fmt.Println("loading")
			_, _ = io.Copy(io.Discard, os.Stdin) // Until its parent is gone.
			return 0
		}
		p := harness.StartProcess(t, redis.NewClient(&redis.Options{Addr: addr}), db, s)
		cachetest.Settle(t, p.Store)
		harness.AwaitCurrent(t, p, db)
		return
	}

	server := cachetest.StartRedis(t)
	fleet, _ := startFleet(t, 2, server, db, s)
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = append(os.Environ(), serverVariable+"="+server.Addr())
	_, inErr := holder.StdinPipe()
	out, outErr := holder.StdoutPipe()
	must(t, errors.Join(inErr, outErr, holder.Start()))
	t.Cleanup(func() { _ = holder.Wait() }) // It was killed.
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "loading\n" {
		t.Fatalf("the holder said %q, %v", line, err)
	}

	var waiters errgroup.Group
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, p := range fleet {
		waiters.Go(func() error { _, err := p.Get(ctx, 0); return err })
		eventually(t, "a wait for the lease", func() bool { return p.Stats().Loads.LeaseWaits == 1 })
	}
	if got := db.LoadsOf(0); got != 0 {
		t.Fatalf("%d loads while the holder lived, want none", got)
	}
	must(t, holder.Process.Kill())
	defer time.AfterFunc(3*leaseTTL, cancel).Stop()
	must(t, waiters.Wait())
	if got := db.LoadsOf(0); got != 1 {
		t.Errorf("%d loads after the holder died, want 1", got)
	}
}

// P3. An invalidation wins.

func TestP3InvalidationsWinOverSlowLoads(t *testing.T) {
	t.Parallel()
	const keys = 20
	server, db := cachetest.StartRedis(t), harness.NewDatabase(keys)
	db.Latency, db.Steady = harness.FixedLatency(20*time.Millisecond), true
	fleet, _ := startFleet(t, 3, server, db, settings{Store: harness.LongTimeout})
	slowLink := server.Link()
	strictReader := harness.StartProcess(t, slowLink.Client(), db, settings{Cache: config{Strict: true}, Store: harness.LongTimeout})
	cachetest.Settle(t, strictReader.Store)
	slowLink.Delay(10 * time.Millisecond) // Its feed lags.
	reads := harness.StartReads(t, append(fleet, strictReader), 2000, harness.Uniform(keys))

	var writers sync.WaitGroup
	for key := range keys {
		writers.Go(func() {
			for i := range 10 { // The first write starts a load, and the second overtakes it.
				writer, version := fleet[i%3], 0
				for range 2 {
					time.Sleep(10 * time.Millisecond)
					version = db.Update(key).Version
					if err := writer.Invalidate(t.Context(), key); err != nil {
						t.Error(err)
					}
				}
				var readers sync.WaitGroup
				for _, p := range []*harness.Process{writer, strictReader} {
					readers.Go(func() {
						if got, err := p.Get(t.Context(), key); got.Version != version && !errors.Is(err, tiered.ErrOverloaded) {
							t.Errorf("Get(%d) = %+v, %v; want version %d", key, got, err, version)
						}
					})
				}
				readers.Wait()
			}
		})
	}
	writers.Wait()
	reads.Stop()
	if cachetest.CheckAgreement(t, storesOf(append(fleet, strictReader)...)...) == 0 {
		t.Error("nothing is cached")
	}
}

func TestP3CutOffReaderTrustsItsCopyForL1TTLAtMost(t *testing.T) {
	t.Parallel()
	const trust = 300 * time.Millisecond
	server, db := cachetest.StartRedis(t), harness.NewDatabase(1)
	fleet, links := startFleet(t, 2, server, db, settings{Cache: config{L1: l1.Config{TTL: trust}}, Store: harness.LongTimeout})
	writer, reader := fleet[0], fleet[1]
	harness.AwaitCurrent(t, reader, db)

	links[1].Cut()
	db.Update(0)
	must(t, writer.Invalidate(t.Context(), 0))
	time.Sleep(trust)
	if res, err := reader.Lookup(t.Context(), 0); err != nil || !res.Stale {
		t.Errorf("Lookup = %+v, %v; want the old copy, marked stale", res, err)
	}
	harness.AwaitCurrent(t, reader, db)
}

// P4. An outage loses no invalidation. Nothing in these tests expires, so only a
// delivered invalidation can make a reader current. The limit of three seconds is
// checked by TestRandomHistory, in internal/testing/suites/history.

var neverExpires = config{TTL: time.Hour, L1: l1.Config{TTL: time.Hour}}

func TestP4OutageLosesNoInvalidation(t *testing.T) {
	t.Parallel()
	type setup struct {
		server         *cachetest.Redis
		writer, reader *cachetest.Link
	}
	for name, outage := range map[string]func(setup) (begin, end func()){
		"Redis is killed":                func(s setup) (_, _ func()) { return s.server.Kill, s.server.Restart },
		"Redis is frozen":                func(s setup) (_, _ func()) { return s.server.Freeze, s.server.Thaw },
		"Redis restarts empty":           func(s setup) (_, _ func()) { return s.reader.HoldFeed, inTurn(s.server.Restart, s.reader.Heal) },
		"Redis restarts from a snapshot": func(s setup) (_, _ func()) { return s.server.Snapshot, s.server.RestartFromSnapshot },
		"only the writer is cut off":     func(s setup) (_, _ func()) { return s.writer.Cut, s.writer.Heal },
		"only a reader is cut off":       func(s setup) (_, _ func()) { return s.reader.Cut, s.reader.Heal },
		"the writer's replies are lost":  func(s setup) (_, _ func()) { return s.writer.DropReplies, s.writer.Heal },
		"the writer's link is slow":      func(s setup) (_, _ func()) { return func() { s.writer.Delay(time.Second) }, s.writer.Heal },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const watched, busy = 50, 50
			server, db := cachetest.StartRedis(t), harness.NewDatabase(watched+busy)
			db.Steady = true
			fleet, links := startFleet(t, 2, server, db, settings{Cache: neverExpires})
			writer, keys := fleet[0], harness.Sequence(0, watched)
			for _, p := range fleet {
				harness.AwaitCurrent(t, p, db)
			}
			reads := harness.StartReads(t, fleet, 500, harness.Uniform(watched+busy))
			stopWrites := harness.StartWrites(t, fleet, db, 50, func() int { return watched + harness.Uniform(busy)() })

			begin, end := outage(setup{server, links[0], links[1]})
			begin()
			for _, key := range keys {
				db.Update(key)
			}
			must(t, writer.Invalidate(t.Context(), keys...))
			reads.AwaitMore(t, 400)
			for _, key := range keys {
				if got, err := writer.Get(t.Context(), key); got.Version != 1 && !errors.Is(err, tiered.ErrOverloaded) {
					t.Errorf("the writer's Get(%d) = %+v, %v; want its own write", key, got, err)
				}
			}
			end()
			reads.AwaitMore(t, 100)
			stopWrites()
			reads.Stop()

			cachetest.CheckAgreement(t, storesOf(fleet...)...) // After a restart, nothing may be left.
			for _, p := range append(fleet, startOne(t, server, db, settings{Cache: neverExpires})) {
				harness.AwaitCurrent(t, p, db)
			}
		})
	}
}

// A firewall that forgets its connections, or an address that moves, leaves the
// client with a pool of them that are dead and look alive.
func TestP4DeadConnectionsDoNotDelayDelivery(t *testing.T) {
	t.Parallel()
	server, db, stalls := cachetest.StartRedis(t), harness.NewDatabase(1), harness.WatchStalls(t)
	link := server.Link()
	client := link.Client()
	writer, reader := harness.StartProcess(t, client, db, settings{}), startOne(t, server, db, settings{Cache: neverExpires})
	cachetest.Settle(t, writer.Store)
	harness.AwaitCurrent(t, reader, db)
	var busy errgroup.Group // The application's own pipelines fill the pool that they share with the store.
	for range 20 {
		busy.Go(func() error {
			pipe := client.Pipeline()
			pipe.Do(t.Context(), "wait", 1, 500)
			_, err := pipe.Exec(t.Context())
			return err
		})
	}
	must(t, busy.Wait())

	link.Blackhole()
	db.Update(0)
	must(t, writer.Invalidate(t.Context(), 0))
	eventually(t, "the breaker to open", writer.BreakerOpen)
	link.Heal()
	healed := harness.Clock()
	harness.AwaitCurrent(t, reader, db)
	if tl := harness.NewTimeline(0, nil, stalls.All()); harness.Clock() > tl.FaultFreeUntil(healed, harness.RecoveryTime, writer) {
		t.Errorf("the invalidation took %v to arrive, want at most %v", harness.Clock()-healed, harness.RecoveryTime)
	}
}

func inTurn(first, second func()) func() { return func() { first(); second() } }

func TestP4OverflowingJournalLosesNothingInBoundedMemory(t *testing.T) {
	const maxJournal = 100_000 // The default.
	server, db := cachetest.StartRedis(t), harness.NewDatabase(2*maxJournal)
	fleet, links := startFleet(t, 2, server, db, settings{Cache: neverExpires, Store: harness.LongTimeout, Batched: true})
	writer := fleet[0]
	var watched []int
	for key := 0; key < 2*maxJournal; key += 100 {
		watched = append(watched, key)
	}
	for _, p := range fleet {
		harness.AwaitCurrent(t, p, db, watched...)
	}

	links[0].Cut()
	before := int(heaptest.Live())
	var grown [2]int
	for half := range grown {
		for first := half * maxJournal; first < (half+1)*maxJournal; first += 100 {
			keys := harness.Sequence(first, 100)
			for _, key := range keys {
				db.Update(key)
			}
			must(t, writer.Invalidate(t.Context(), keys...))
		}
		grown[half] = int(heaptest.Live()) - before
	}
	if s := writer.Stats().L2; s.JournalOverflows == 0 || s.JournalDepth > maxJournal+1 {
		t.Errorf("the journal overflowed %d times and holds %d, want at most %d and a Clear", s.JournalOverflows, s.JournalDepth, maxJournal)
	}
	if grown[1] > grown[0]*5/4 {
		t.Errorf("the heap grew by %d bytes for a full journal, and by %d for twice that", grown[0], grown[1])
	}

	links[0].Heal()
	for _, p := range append(fleet, startOne(t, server, db, settings{Cache: neverExpires, Store: harness.LongTimeout, Batched: true})) {
		harness.AwaitCurrent(t, p, db, watched...)
	}
}

// P5. Redis trouble is never a read's error.

func TestP5ReadsOutliveRedis(t *testing.T) {
	survives := func(t *testing.T, p *harness.Process, begin, end func()) {
		reads := harness.StartReads(t, []*harness.Process{p}, 3000, harness.Uniform(200)) // It fails the test on a Redis error.
		begin()
		eventually(t, "the breaker to open", p.BreakerOpen)
		before := reads.Answered.Load()
		if reads.AwaitMore(t, 2000); reads.Answered.Load() == before {
			t.Error("no read was answered while Redis was down")
		}
		end()
		reads.AwaitRedis(t)
		p.CheckCeiling(t)
	}
	// Without L1, every read feels the outage.
	s := settings{Cache: config{L1: l1.Config{Disabled: true}}, Limiter: limiter.Config{Rate: 300, Burst: 30, MaxInFlight: 16}}
	for name, o := range serverOutages {
		t.Run(name, func(t *testing.T) {
			server, db := cachetest.StartRedis(t), harness.NewDatabase(200)
			p := harness.StartProcess(t, server.Client(), db, s)
			cachetest.Settle(t, p.Store)
			harness.AwaitCurrent(t, p, db)
			survives(t, p, func() { o.begin(server) }, func() { o.end(server) })
		})
	}
	t.Run("down at start", func(t *testing.T) {
		server := cachetest.StartRedis(t)
		server.Kill()
		survives(t, harness.StartProcess(t, server.Client(), harness.NewDatabase(200), s), func() {}, server.Restart)
	})
}

func TestP5ReadWaitsOneTimeoutAndThenNone(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second // Long enough to tell from a busy machine.
	server, db := cachetest.StartRedis(t), harness.NewDatabase(1000)
	p := startOne(t, server, db, settings{Store: l2.Config{Timeout: timeout}})
	stalls := harness.WatchStalls(t)
	server.Freeze()
	within := func(ctx context.Context, limit time.Duration, key int, want error) {
		t.Helper()
		began := harness.Clock()
		_, err := p.Get(ctx, key)
		if took := harness.Clock() - began; !errors.Is(err, want) || took-stalls.During(began, began+took) >= limit {
			t.Errorf("Get(%d) = %v after %v, want %v within %v", key, err, took, want, limit)
		}
	}

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	harness.StartReads(t, []*harness.Process{p}, 100, func() int { return 10 + harness.Uniform(990)() })
	within(ctx, timeout*3/4, 0, context.DeadlineExceeded)
	within(t.Context(), timeout*7/4, 1, nil)
	eventually(t, "the breaker to open", p.BreakerOpen)
	within(t.Context(), timeout*3/4, 2, nil)
	server.Thaw()
}

// P6. Staleness is bounded and visible.

func TestP6ValueIsFreshThenStaleThenGone(t *testing.T) {
	t.Parallel()
	const ttl, window = time.Second, 1500 * time.Millisecond
	server, db := cachetest.StartRedis(t), harness.NewDatabase(1)
	fleet, _ := startFleet(t, 2, server, db, settings{Store: harness.LongTimeout, Cache: config{
		TTL: ttl, StaleWhileRevalidate: window / 3, Fallback: fallback.Policy[int, harness.Row]{StaleIfError: window},
	}})
	db.Latency = harness.FixedLatency(ttl / 4) // It counts against the TTL.
	harness.AwaitCurrent(t, fleet[0], db)
	db.Failing.Store(true)

	var stale int
	eventually(t, "the stale windows to end", func() bool {
		gone := 0
		for _, p := range fleet {
			began := harness.Clock()
			res, err := p.Lookup(t.Context(), 0)
			switch age := began - res.Value.ReadAt - harness.ClockError; {
			case errors.Is(err, harness.ErrDatabase), errors.Is(err, tiered.ErrOverloaded):
				gone++
			case err != nil, age > res.Age, age > ttl+window, age > ttl && !res.Stale:
				t.Fatalf("Lookup = %+v, %v at the age of %v", res, err, age)
			case res.Stale:
				stale++
			}
		}
		return gone == len(fleet)
	})
	if stale == 0 {
		t.Error("the value was never served stale")
	}
}

// P7. The filter stops unknown keys, and hides no row.

func TestP7FleetScansKeysOnce(t *testing.T) {
	t.Parallel()
	db := harness.NewDatabase(10_000)
	db.Latency = harness.FixedLatency(200 * time.Millisecond)
	startFleet(t, 4, cachetest.StartRedis(t), db, harness.WithFilter(db, -1))
	if got := db.Scans.Load(); got != 1 {
		t.Errorf("%d scans of Keys, want 1", got)
	}
}

func TestP7FilterStopsAFloodOfUnknownKeys(t *testing.T) {
	t.Parallel()
	const rows, unknown, verifyRate = 20_000, 50_000, 10
	db := harness.NewDatabase(rows)
	p := startOne(t, cachetest.StartRedis(t), db, harness.WithFilter(db, verifyRate))
	began := time.Now()
	flood(t, p, rows, unknown)
	// A full filter passes 1% of unknown keys on average; 1.2% is four deviations more.
	if got, most := db.Loads().Total, unknown*12/1000+int(verifyRate*time.Since(began).Seconds())+1; got > most {
		t.Errorf("%d unknown keys reached the loader, want at most %d", got, most)
	}
}

// flood asks p for n keys that have no row, and returns how many it refused.
func flood(t *testing.T, p *harness.Process, from, n int) (refused int64) {
	t.Helper()
	var callers errgroup.Group
	var count atomic.Int64
	const many = 50
	for i := range many {
		callers.Go(func() error {
			for key := from + i; key < from+n; key += many {
				if _, err := p.Get(t.Context(), key); errors.Is(err, tiered.ErrOverloaded) {
					count.Add(1)
				} else if !errors.Is(err, tiered.ErrNotFound) {
					return errors.Join(fmt.Errorf("Get(%d) did not say ErrNotFound", key), err)
				}
			}
			return nil
		})
	}
	must(t, callers.Wait())
	return count.Load()
}

func TestP7InsertIsFoundEverywhere(t *testing.T) {
	t.Parallel()
	const inserts = 3
	server, db := cachetest.StartRedis(t), harness.NewDatabase(1000)
	for key := range inserts {
		db.Commit(key, true)
	}
	fleet, links := startFleet(t, 2, server, db, harness.WithFilter(db, -1)) // Verification is off, or it could repair a lost key.
	writer, reader := fleet[0], fleet[1]
	for key, cut := range [inserts]func(){func() {}, links[0].Cut, links[1].Cut} {
		if _, err := reader.Get(t.Context(), key); !errors.Is(err, tiered.ErrNotFound) || db.LoadsOf(key) != 0 {
			t.Fatalf("Get(%d) = %v after %d loads, want the filter's ErrNotFound", key, err, db.LoadsOf(key))
		}
		cut()
		db.Update(key)
		must(t, writer.Invalidate(t.Context(), key))
		if _, err := writer.Get(t.Context(), key); err != nil {
			t.Errorf("the writer's Get(%d): %v", key, err)
		}
		links[0].Heal()
		harness.AwaitCurrent(t, reader, db, key) // A reader that knows it is cut off stops trusting its filter.
		links[1].Heal()
		cachetest.Settle(t, writer.Store, reader.Store)
	}
	harness.AwaitCurrent(t, startOne(t, server, db, harness.WithFilter(db, -1)), db, harness.Sequence(0, inserts)...)
}

// P8. Everything is bounded. TestSoak, in internal/testing/suites/soak, looks for slow growth.

func TestP8FloodOfUnknownKeysCannotFillRedis(t *testing.T) {
	const maxNotFound = 100
	server, db := cachetest.StartRedis(t), harness.NewDatabase(0)
	p := startOne(t, server, db, settings{
		Cache: config{MaxNotFound: maxNotFound}, Limiter: limiter.Config{Rate: 500, Burst: 200, MaxWait: -1},
		Store: harness.LongTimeout,
	})
	keysInRedis := func() int64 {
		count, err := server.Client().DBSize(t.Context()).Result()
		must(t, err)
		return count
	}
	before := keysInRedis()
	if refused := flood(t, p, 0, 50_000); refused == 0 || db.Loads().Total <= maxNotFound {
		t.Errorf("%d keys were loaded and %d refused, which is no flood", db.Loads().Total, refused)
	}
	p.CheckCeiling(t)
	if gained := keysInRedis() - before; gained > maxNotFound {
		t.Errorf("Redis gained %d keys, want at most %d", gained, maxNotFound)
	}
}

func TestP8CloseLeavesNoGoroutine(t *testing.T) {
	for name, fail := range map[string]func(*cachetest.Redis){
		"healthy": func(*cachetest.Redis) {},
		"frozen":  (*cachetest.Redis).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			server, db := cachetest.StartRedis(t), harness.NewDatabase(1000)
			client, s := server.Client(), harness.WithFilter(db, 10)
			db.Latency = harness.FixedLatency(50 * time.Millisecond)
			s.Store, s.Cache.TTL, s.Cache.ReplicaLag = l2.Config{}, 100*time.Millisecond, 100*time.Millisecond
			before := goleak.IgnoreCurrent()
			p := harness.StartProcess(t, client, db, s)
			cachetest.Settle(t, p.Store)
			stopCalls := harness.CallAtRate(t, 1000, func(n int, _ time.Duration) { // They go on through Close.
				if _, err := p.Get(t.Context(), n%300); err == nil && n%10 == 0 {
					_ = p.Invalidate(t.Context(), n%300)
				}
			})
			eventually(t, "loads", func() bool { return db.Loads().Total > 300 })
			fail(server)
			eventually(t, "more loads", func() bool { return db.Loads().Total > 500 })

			must(t, p.Close())
			if err := p.Store.Close(); err != nil && name == "healthy" {
				t.Error(err)
			}
			stopCalls()
			defer goleak.VerifyNone(t, before) // If the wait fails, this names the goroutines.
			eventually(t, "every goroutine to end", func() bool { return goleak.Find(before) == nil })
		})
	}
}
