package servers_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// emulated is a pair whose Redis is behind a relay.
type emulated struct {
	harness.Pair
	server *redistest.Server
	relay  *redistest.Relay
}

func startEmulated(t *testing.T, e harness.Emulation, options ...func(*harness.Settings)) emulated {
	t.Helper()
	server := redistest.Start(t)
	relay := redistest.NewRelay(t, server.Addr(), e...)
	neverExpires := func(s *harness.Settings) { s.Cache.L1.TTL = time.Hour }
	return emulated{harness.StartPair(t, relay.Client, harness.LongTimeout, append(options, neverExpires)...), server, relay}
}

// usableServers are the servers on which every promise holds, each with a part of
// the limitation that is logged for it.
var usableServers = map[string]struct {
	emulate    func() harness.Emulation
	limitation string
}{
	"no run_id":                 {harness.NoRunID, "does not tell a failover from a restart"},
	"no identity":               {harness.NoIdentity, "does not say who it is"},
	"INFO denied":               {harness.InfoDenied, "does not say who it is"},
	"shards behind one address": {harness.ShardsBehindOneAddress, "several shards"},
	"no PUBLISH in scripts":     {harness.NoPublishInScripts, "PUBLISH fails inside a script"},
	"NUMSUB answers 0":          {harness.UncountedSubscribers, "does not count"},
	"NUMSUB denied": {func() harness.Emulation {
		return harness.Emulation{redistest.Refuse("ERR unknown command 'pubsub'", "pubsub")}
	}, "does not count"},
}

func TestPromisesHoldOnOtherServers(t *testing.T) {
	t.Parallel()
	for name, server := range usableServers {
		for promise, check := range map[string]func(*testing.T, harness.Emulation){
			"P2 one load":          checkOneLoad,
			"P3 slow load":         checkInvalidationBeatsSlowLoad,
			"P4 P7 old snapshot":   checkOldSnapshot,
			"P4 P7 lossy failover": checkLossyFailover,
			"P4 late writer":       checkWriterThatMovesLate,
			"P5 outage":            checkOutage,
			"P9 every call":        func(t *testing.T, e harness.Emulation) { checkEveryCall(t, e, server.limitation) },
		} {
			t.Run(name+"/"+promise, func(t *testing.T) {
				t.Parallel()
				check(t, server.emulate())
			})
		}
	}
}

func checkEveryCall(t *testing.T, e harness.Emulation, limitation string) {
	var log warnings
	p := startEmulated(t, e, func(s *harness.Settings) { s.Store.Logger = log.logger() })
	p.CheckEveryCall(t)
	must(t, p.Reader.InvalidateTags(t.Context(), "some limitations show only to a writer"))
	if text := log.String(); strings.Count(text, "cause=") != 2 || strings.Count(text, limitation) != 2 {
		t.Errorf("the log is\n%swant one cause from each process, with %q", text, limitation)
	}
	if got := p.Reader.Stats().L2.Limitations; len(got) != 1 || !strings.Contains(got[0], limitation) {
		t.Errorf("Limitations = %q, want one, with %q", got, limitation)
	}
}

func checkOneLoad(t *testing.T, e harness.Emulation) {
	p, keys := startEmulated(t, e), harness.Sequence(0, 100)
	var callers errgroup.Group
	for _, key := range keys {
		for _, q := range []*harness.Process{p.Writer, p.Reader} {
			callers.Go(func() error { _, err := q.Get(t.Context(), key); return err })
		}
	}
	must(t, callers.Wait())
	for _, key := range keys {
		if n := p.DB.LoadsOf(key); n != 1 {
			t.Fatalf("key %d was loaded %d times, want once", key, n)
		}
	}
}

func checkInvalidationBeatsSlowLoad(t *testing.T, e harness.Emulation) {
	p := startEmulated(t, e, harness.Strict)
	finish := p.BeginSlowLoad(t, 1)
	p.Write(t, 1)
	finish()
	p.WantRead(t, 1, tiered.SourceLoader, false)
	for range 20 { // A Strict read of a copy does not lag behind the feed.
		p.WantRead(t, 1, tiered.SourceL1, false)
		p.Write(t, 1)
		p.WantRead(t, 1, tiered.SourceLoader, false)
	}
}

// checkLostWrites changes and inserts rows between lose's two steps, after which
// Redis has forgotten that.
func checkLostWrites(t *testing.T, p emulated, lose func(write func())) {
	t.Helper()
	keys := append(harness.Sequence(0, 100), harness.MissingRow)
	harness.AwaitCurrent(t, p.Reader, p.DB, keys...)
	lose(func() { p.Write(t, keys...) })
	redistest.Eventually(t, "both to notice", func() bool {
		return p.Reader.Stats().L2.FeedGaps > 0 && p.Writer.Stats().L2.FeedGaps > 0
	})
	must(t, p.Writer.Store.Flush(t.Context()))
	p.CheckNewProcess(t, p.relay.Client(), keys[50:]...)
	harness.WaitReady(t, p.Writer, p.Reader)
	p.AwaitRows(t, "the loss", keys...)
	p.AwaitSharing(t, 150)
}

func checkOldSnapshot(t *testing.T, e harness.Emulation) {
	p := startEmulated(t, e)
	checkLostWrites(t, p, func(write func()) {
		p.server.Snapshot()
		write()
		p.server.RestartFromSnapshot()
	})
}

// promoteCopy returns a promoted replica that has what p's server has now.
func (p emulated) promoteCopy(t *testing.T) *redistest.Server {
	t.Helper()
	replica := redistest.Start(t)
	replica.Follow(p.server)
	replica.Do("REPLICAOF", "NO", "ONE")
	return replica
}

func checkLossyFailover(t *testing.T, e harness.Emulation) {
	p := startEmulated(t, e)
	checkLostWrites(t, p, func(write func()) {
		successor := p.promoteCopy(t)
		write()
		p.relay.Retarget(successor.Addr())
	})
}

// The reader has stored a row on the new master by the time that the writer
// invalidates it on the old one.
func checkWriterThatMovesLate(t *testing.T, e harness.Emulation) {
	server := redistest.Start(t)
	var relays []*redistest.Relay
	p := emulated{server: server, Pair: harness.StartPair(t, func() *redis.Client {
		relays = append(relays, redistest.NewRelay(t, server.Addr(), e...))
		return relays[len(relays)-1].Client()
	}, harness.LongTimeout, harness.WithoutL1)}
	writers, readers := relays[0], relays[1]
	successor := p.promoteCopy(t)

	readers.Retarget(successor.Addr())
	redistest.Eventually(t, "the reader to use the new master", func() bool {
		res, err := p.Reader.Lookup(t.Context(), 1)
		return err == nil && res.Source == tiered.SourceL2 && p.Reader.Stats().L2.FeedGaps > 0
	})
	p.Write(t, 1)
	writers.Retarget(successor.Addr())
	p.AwaitRows(t, "the writer has moved", 1)
}

func checkOutage(t *testing.T, e harness.Emulation) {
	p := startEmulated(t, e)
	p.AwaitRows(t, "a load", 1)
	p.server.Kill()
	p.Write(t, 1)
	p.AwaitRows(t, "Redis died", 2)
	p.server.Restart()
	p.AwaitRows(t, "the outage", 1)
	p.AwaitSharing(t, 3)
}

func TestGapOnAnAnonymousServerCostsOnlyThatProcess(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), harness.NewDatabase(10)
	relay := redistest.NewRelay(t, server.Addr(), harness.InfoDenied()...)
	s := harness.Settings{Store: harness.LongTimeout}
	harness.WithoutL1(&s)
	link := redistest.NewLink(t, relay.Addr())
	// The steady process may ask who the server is, as another service's may.
	steady, shaky := harness.StartProcess(t, server.Client(), db, s), harness.StartProcess(t, link.Client(), db, s)
	harness.WaitReady(t, steady, shaky)
	harness.AwaitCurrent(t, steady, db)
	wantSource := func(p *harness.Process, key int, want tiered.Source) {
		t.Helper()
		if res, err := p.Lookup(t.Context(), key); err != nil || res.Source != want {
			t.Errorf("Lookup(%d) = %+v, %v; want it from %v", key, res, err, want)
		}
	}
	wantSource(shaky, 0, tiered.SourceL2)
	floor := server.Do("HGET", "tc:{rows}:control", "floor")

	link.CutFeed()
	redistest.Eventually(t, "the feed to go down", func() bool { return !shaky.Connected() })
	wantSource(shaky, 1, tiered.SourceLoader) // It would not notice a restart now.
	link.Heal()
	harness.WaitReady(t, shaky)
	wantSource(shaky, 2, tiered.SourceLoader)
	wantSource(shaky, 2, tiered.SourceL2)
	newcomer := harness.StartProcess(t, relay.Client(), db, s)
	harness.WaitReady(t, newcomer)
	wantSource(newcomer, 3, tiered.SourceLoader)

	for key := range 10 {
		wantSource(steady, key, tiered.SourceL2)
	}
	if now := server.Do("HGET", "tc:{rows}:control", "floor"); now != floor {
		t.Errorf("the shared floor rose from %v to %v", floor, now)
	}
}

// Its connections, its identity and its place in the control key all survive.
func TestMasterThatWasAReplicaMeanwhileIsNotTrusted(t *testing.T) {
	t.Parallel()
	for name, e := range map[string]harness.Emulation{
		"a fixed identity": append(harness.NoRunID(), redistest.WithInfoField("master_replid", "df")),
		"no identity":      harness.InfoDenied(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startEmulated(t, e, harness.WithoutL1)
			p.AwaitRows(t, "a load", 1)
			p.server.Follow(p.promoteCopy(t))
			redistest.Eventually(t, "the reader to notice", func() bool { return !p.Reader.Connected() })
			p.DB.Update(1) // Its invalidation went to the other master, and was not replicated.
			p.server.Do("REPLICAOF", "NO", "ONE")
			p.AwaitRows(t, "the promotion", 1)
		})
	}
}

func TestReplicaWithoutRunIDIsNotTakenForItsMaster(t *testing.T) {
	t.Parallel()
	master, replica := redistest.Start(t), redistest.Start(t)
	replica.Follow(master)
	relay := redistest.NewRelay(t, master.Addr(), harness.NoRunID()...)
	p := harness.StartPair(t, relay.Client, harness.LongTimeout, harness.WithoutL1)
	p.AwaitRows(t, "a load", 1)
	relay.Retarget(replica.Addr())
	redistest.Eventually(t, "the problem to show", func() bool { return strings.Contains(p.Reader.Stats().L2.Problem, "is a replica") })
	p.WantRead(t, 1, tiered.SourceLoader, false)
}

func TestServerThatGainsShardsIsNoticed(t *testing.T) {
	t.Parallel()
	p := startEmulated(t, nil, harness.WithoutL1)
	p.relay.SetEdits(redistest.RefuseAcrossSlots())
	harness.AwaitCurrent(t, p.Writer, p.DB, 0, 1) // This is the round trip that finds out.
	keys := harness.Sequence(2, 100)
	harness.AwaitCurrent(t, p.Writer, p.DB, keys...)
	for _, key := range keys {
		p.WantRead(t, key, tiered.SourceL2, false)
	}
}

// A proxy passes a pipeline's commands to their shards concurrently. A process that
// heard the message first would read the old entry again, and keep it.
func TestShardsDeleteBeforeTheMessageIsSent(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var deleting, early int
	watch := func(r *redistest.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case r.Is("del", "tc:rows:1"):
			deleting++
			r.EditReply(func(*redistest.Reply) {
				mu.Lock()
				defer mu.Unlock()
				deleting--
			})
		case r.Is("publish") && deleting > 0:
			early++
		}
	}
	p := startEmulated(t, append(harness.ShardsBehindOneAddress(), watch))
	for range 20 {
		p.Write(t, 1)
	}
	mu.Lock()
	defer mu.Unlock()
	if early > 0 {
		t.Errorf("%d of 20 messages were sent before their delete was answered", early)
	}
}

func TestSlowHandshakeConnects(t *testing.T) {
	t.Parallel()
	for _, handshake := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond} {
		t.Run(handshake.String(), func(t *testing.T) {
			t.Parallel()
			relay := redistest.NewRelay(t, redistest.Start(t).Addr(), harness.SlowHandshake(handshake)...)
			p := harness.StartPair(t, func() *redis.Client {
				return redis.NewClient(&redis.Options{Addr: relay.Addr(), ContextTimeoutEnabled: handshake < 500*time.Millisecond})
			}, l2.Config{}, harness.WithoutL1)
			p.AwaitSharing(t, 1)

			// The pool has to gain a connection for each round trip in flight.
			redistest.Eventually(t, "concurrent reads that all come from Redis", func() bool {
				var readers sync.WaitGroup
				var missed atomic.Bool
				for key := range 16 {
					readers.Go(func() {
						for range 20 {
							if res, _ := p.Reader.Lookup(t.Context(), key); res.Source != tiered.SourceL2 {
								missed.Store(true)
								return
							}
						}
					})
				}
				readers.Wait()
				return !missed.Load()
			})
		})
	}
}

func TestUnusableServerSaysWhy(t *testing.T) {
	t.Parallel()
	noSubscribe := redistest.Refuse("ERR unknown command 'subscribe'", "subscribe")
	loseMessages := func(r *redistest.Request) {
		if r.Is("publish") {
			r.Args[1] = "elsewhere"
		}
	}
	for name, test := range map[string]struct {
		emulation harness.Emulation
		problem   string
	}{
		"active replica":             {harness.Emulation{redistest.WithInfoField("role", "active-replica")}, "is an active replica"},
		"replica, by its newer name": {harness.Emulation{redistest.WithInfoField("role", "replica")}, "is a replica"},
		"unknown role":               {harness.Emulation{redistest.WithInfoField("role", "witness")}, `its role is "witness"`},
		"no INFO and no SUBSCRIBE":   {append(harness.InfoDenied(), noSubscribe), "a restart would go unnoticed"},
		"no INFO and no NUMSUB":      {slices.Concat(harness.InfoDenied(), harness.UncountedSubscribers()), "a restart would go unnoticed"},
		"the feed is elsewhere":      {append(harness.UncountedSubscribers(), loseMessages), "does not reach the feed"},
		"no TIME":                    {harness.Emulation{redistest.Refuse("ERR unknown command 'time'", "time")}, "'time'"},
		"no scripts":                 {harness.Emulation{redistest.Refuse("ERR scripting is disabled", "eval")}, "scripting is disabled"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log warnings
			server, db, s := redistest.Start(t), harness.NewDatabase(1), harness.Settings{Store: harness.LongTimeout}
			s.Store.Logger = log.logger()
			p := harness.StartProcess(t, redistest.NewRelay(t, server.Addr(), test.emulation...).Client(), db, s)
			redistest.Eventually(t, "the problem to show", func() bool { return strings.Contains(p.Stats().L2.Problem, test.problem) })
			res, err := p.Lookup(t.Context(), 0)
			if err = errors.Join(err, p.Close()); err != nil || res.Source != tiered.SourceLoader || harness.KeysIn(server) != 0 {
				t.Errorf("Lookup = %+v, %v, and Redis has %d keys; want a load and none", res, err, harness.KeysIn(server))
			}
			if n := strings.Count(log.String(), strings.ReplaceAll(test.problem, `"`, `\"`)); n != 1 {
				t.Errorf("the log is\n%swant the problem once", log.String())
			}
		})
	}
}
