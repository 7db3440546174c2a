package servers_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func TestFullRedisKeepsHitsAndInvalidations(t *testing.T) {
	t.Parallel()
	server, store := redistest.Start(t), harness.LongTimeout
	store.LeaseTTL = 600 * time.Millisecond
	p := harness.StartPair(t, server.Client, store, func(s *harness.Settings) {
		s.Limiter, s.Cache.LoadTimeout = limiter.Config{Rate: 50, Burst: 5, MaxInFlight: 2}, time.Minute
	})
	ctx, client := t.Context(), server.Client()
	p.AwaitRows(t, "a load", 1, 10, 20, 30)
	harness.AwaitCurrent(t, p.Writer, p.DB, 2)
	finish := p.BeginSlowLoad(t, 3)
	limitMemory := func(bytes int) { server.Do("CONFIG", "SET", "maxmemory", bytes, "maxmemory-policy", "noeviction") }
	limitMemory(1)

	lease := client.Get(ctx, "tc:rows:3").Val()
	redistest.Eventually(t, "the lease to be renewed", func() bool {
		renewed := client.Get(ctx, "tc:rows:3").Val()
		return renewed != "" && renewed != lease
	})
	finish()
	if client.Exists(ctx, "tc:rows:3").Val() != 0 {
		t.Error("the lease of a result that did not fit was not given back")
	}
	p.WantRead(t, 2, tiered.SourceL2, false)

	p.Write(t, 1, harness.MissingRow)
	p.AwaitRows(t, "Invalidate", 1, harness.MissingRow)
	late := harness.StartProcess(t, server.Client(), p.DB, harness.Settings{Store: store}) // Redis 8 refuses it a feed.
	redistest.Eventually(t, "a new process to get a hit", func() bool {
		res, found := late.Peek(ctx, 2)
		return found && !res.Stale
	})
	limitMemory(0)
	p.CheckNewProcess(t, server.Client(), harness.MissingRow) // The shared filter has the inserted row.
	limitMemory(1)
	must(t, p.Writer.Set(ctx, 10, p.DB.Update(10)))
	p.AwaitRows(t, "Set", 10)
	p.DB.Update(20)
	must(t, p.Writer.InvalidateTags(ctx, harness.TagOf(20)))
	p.AwaitRows(t, "InvalidateTags", 20)
	p.DB.Update(30)
	must(t, p.Writer.Clear(ctx))
	p.AwaitRows(t, "Clear", 30)

	reads := harness.StartReads(t, []*harness.Process{p.Reader}, 500, harness.Uniform(harness.PairRows))
	reads.AwaitMore(t, 300)
	reads.Stop()
	p.Reader.CheckCeiling(t)
	if s := p.Reader.Stats().L2; !p.Reader.Connected() || p.Writer.Stats().L2.JournalDepth != 0 || !strings.Contains(s.Problem, "OOM") {
		t.Errorf("nodes %+v, problem %q; want a node in use, an empty journal, and OOM", s.Nodes, s.Problem)
	}
	limitMemory(0)
	p.AwaitSharing(t, 1)
	harness.WaitReady(t, p.Writer, p.Reader)
}

func TestLostKeysBringNoOldValueBack(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]any{
		"FLUSHALL":     {"FLUSHALL"},
		"SCRIPT FLUSH": {"SCRIPT", "FLUSH"},
		"lease":        {"DEL", "tc:rows:1"},
		"control key":  {"DEL", "tc:{rows}:control"},
		"tag table":    {"DEL", "tc:{rows}:tags"},
		"bitmap":       {"DEL", "tc:{rows}:filter"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			p := harness.StartPair(t, server.Client, harness.LongTimeout)
			p.AwaitRows(t, "a load", 10)
			p.DB.Update(10)
			must(t, p.Writer.Clear(t.Context()))
			harness.WaitReady(t, p.Writer, p.Reader)
			_, err := p.Writer.Get(t.Context(), 20)
			must(t, err)
			harness.AwaitStores(p.Writer)
			p.DB.Update(20)
			must(t, p.Writer.InvalidateTags(t.Context(), harness.TagOf(20)))
			finish := p.BeginSlowLoad(t, 1)

			server.Do(command...)
			p.Write(t, 1, harness.MissingRow)
			finish()

			keys := []int{1, 10, 20, harness.MissingRow}
			p.CheckNewProcess(t, server.Client(), keys...)
			p.AwaitRows(t, "the loss", keys...)
		})
	}
}

func TestEvictionBringsNoOldValueBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru")
	p := harness.StartPair(t, server.Client, harness.LongTimeout, harness.Strict, harness.WithoutL1)
	ctx, neighbour, junk := t.Context(), server.Client(), strings.Repeat("x", 100<<10)
	keys := append(harness.Sequence(0, 20), harness.MissingRow)
	for round := range 40 {
		for i := range 10 {
			must(t, neighbour.Set(ctx, strconv.Itoa(10*round+i), junk, 0).Err())
		}
		if key := round % 20; round%2 == 0 {
			p.DB.Commit(harness.MissingRow, round%4 == 0)
			p.DB.Update(key)
			must(t, p.Writer.Invalidate(ctx, key, harness.MissingRow))
		} else {
			p.DB.Update(key)
			must(t, p.Writer.InvalidateTags(ctx, harness.TagOf(key)))
		}
		got, err := p.Reader.GetMany(ctx, keys)
		must(t, err)
		for key, want := range p.DB.Read(keys) {
			if g, found := got[key]; !found || g.Version != want.Version {
				t.Fatalf("round %d: key %d is %+v (found: %t), want version %d", round, key, g, found, want.Version)
			}
		}
	}
	if server.Info("evicted_keys") == "0" {
		t.Error("nothing was evicted")
	}
}

func TestReadsAreAnsweredWhileRedisRefuses(t *testing.T) {
	t.Parallel()
	command := func(inject []any, repair ...any) func(*testing.T, *redistest.Server) func() {
		return func(_ *testing.T, server *redistest.Server) func() {
			server.Do(inject...)
			return func() { server.Do(repair...) }
		}
	}
	for name, test := range map[string]struct {
		inject    func(*testing.T, *redistest.Server) (repair func())
		staleHits bool // Redis still gives out entries.
	}{
		"READONLY":           {demote, true},
		"NOREPLICAS":         {command([]any{"CONFIG", "SET", "min-replicas-to-write", 1}, "CONFIG", "SET", "min-replicas-to-write", 0), true},
		"MISCONF":            {failToSave, true},
		"CLIENT PAUSE WRITE": {command([]any{"CLIENT", "PAUSE", 60_000, "WRITE"}, "CLIENT", "UNPAUSE"), false},
		"CLIENT PAUSE ALL":   {command([]any{"CLIENT", "PAUSE", 3000, "ALL"}, "PING"), false},
		"LOADING":            {reloadSlowly, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, store := redistest.Start(t), harness.LongTimeout
			if !test.staleHits {
				store.Timeout = 300 * time.Millisecond
			}
			p := harness.StartPair(t, server.Client, store)
			p.AwaitSharing(t, 1)
			harness.AwaitCurrent(t, p.Writer, p.DB, 2)

			repair := test.inject(t, server)
			redistest.Eventually(t, "the reader to notice", func() bool { return !p.Reader.Connected() })
			if test.staleHits {
				p.WantRead(t, 2, tiered.SourceL2, true)
			}
			p.WantRead(t, 3, tiered.SourceLoader, false)
			p.Write(t, 1, harness.MissingRow)
			if got, err := p.Writer.Get(t.Context(), 1); err != nil || got.Version != p.DB.Version(1) {
				t.Errorf("the writer's Get = %+v, %v; want its own write", got, err)
			}

			repair()
			p.AwaitRows(t, "recovery", 1, harness.MissingRow)
			p.AwaitSharing(t, 4)
		})
	}
}

// demote makes server the replica of a master that does not answer.
func demote(t *testing.T, server *redistest.Server) (repair func()) {
	master := redistest.Start(t)
	master.Kill()
	host, port, _ := strings.Cut(master.Addr(), ":")
	server.Do("REPLICAOF", host, port)
	return func() { server.Do("REPLICAOF", "NO", "ONE") }
}

// failToSave has server fail to write a snapshot, after which it refuses writes.
func failToSave(t *testing.T, server *redistest.Server) (repair func()) {
	dir, _ := server.Do("CONFIG", "GET", "dir").([]any)
	must(t, os.Mkdir(filepath.Join(fmt.Sprint(dir[1]), "dump.rdb"), 0o700)) // No file can take its place.
	server.Do("CONFIG", "SET", "save", "3600 1")
	server.Do("BGSAVE")
	return func() { server.Do("CONFIG", "SET", "save", "") }
}

// reloadSlowly has server answer LOADING.
func reloadSlowly(t *testing.T, server *redistest.Server) (repair func()) {
	server.Do("DEBUG", "POPULATE", 30_000)
	server.Do("CONFIG", "SET", "key-load-delay", 1000, "loading-process-events-interval-bytes", 1024)
	reloaded := make(chan error, 1)
	go func() { reloaded <- server.Client().WithTimeout(time.Minute).Do(t.Context(), "DEBUG", "RELOAD").Err() }()
	return func() {
		server.Do("CONFIG", "SET", "key-load-delay", 0)
		must(t, <-reloaded)
	}
}

func TestDisconnectedSubscriberMissesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	p := harness.StartPair(t, clientsOn(asUser(server, harness.DocumentedACL(t)...)), harness.LongTimeout)
	p.AwaitRows(t, "a load", 1, 2)

	harness.SetUser(server, "-subscribe")
	server.Do("CLIENT", "KILL", "TYPE", "pubsub")
	redistest.Eventually(t, "the feeds to end", func() bool { return !p.Reader.Connected() && !p.Writer.Connected() })
	p.Write(t, 1, harness.MissingRow)
	p.WantRead(t, harness.MissingRow, tiered.SourceLoader, false)

	harness.SetUser(server, "+subscribe")
	harness.WaitReady(t, p.Reader)
	p.WantRead(t, 1, tiered.SourceLoader, false)
	p.WantRead(t, 2, tiered.SourceL2, false)
}

func TestTTLHoldsWhateverRedisClockSays(t *testing.T) {
	t.Parallel()
	const ttl = 700 * time.Millisecond
	for _, by := range []time.Duration{15 * time.Minute, -15 * time.Minute} {
		t.Run(by.String(), func(t *testing.T) {
			t.Parallel()
			var redisClock harness.ShiftedClock
			redisClock.By.Store(int64(by))
			p := harness.StartPair(t, redisClock.Clients(redistest.Start(t)), harness.LongTimeout, harness.WithoutL1, func(s *harness.Settings) { s.Cache.TTL = ttl })
			hits := 0
			redistest.Eventually(t, "hits on three loads", func() bool {
				_, err := p.Writer.Get(t.Context(), 1)
				must(t, err)
				harness.AwaitStores(p.Writer)
				began := harness.Clock()
				if res, found := p.Reader.Peek(t.Context(), 1); found {
					age := began - res.Value.ReadAt - harness.ClockError
					if res.Age < max(age, 0) || res.Age > time.Minute || (!res.Stale && age > ttl) {
						t.Fatalf("Peek = %+v for a value that is %v old", res, age)
					}
					if !res.Stale {
						hits++
					}
				}
				return hits >= 3 && p.DB.LoadsOf(1) >= 3
			})
		})
	}
}

// Redis's clock falls back in a failover to a host whose clock is behind.
func TestEntriesDoNotGrowYoungerWhenRedisClockFallsBack(t *testing.T) {
	t.Parallel()
	const fall = 2 * time.Second // An entry from the future is turned down anyway.
	var redisClock harness.ShiftedClock
	p := harness.StartPair(t, redisClock.Clients(redistest.Start(t)), harness.LongTimeout, harness.WithoutL1)
	p.AwaitRows(t, "a load", 1)
	time.Sleep(fall)
	redisClock.By.Store(int64(-fall))
	redistest.Eventually(t, "the entry to be dropped", func() bool {
		_, found := p.Reader.Peek(t.Context(), 1)
		return !found
	})
	p.AwaitSharing(t, 1)
}
