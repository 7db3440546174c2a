package servers_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func asUser(server *redistest.Server, rules ...string) *redis.Options {
	harness.SetUser(server, rules...)
	opts := server.Options()
	opts.Username, opts.Password = "app", "secret"
	return opts
}

func TestEveryCallWorksOnEachKindOfConnection(t *testing.T) {
	t.Parallel()
	with := func(change func(*redis.Options)) func(*testing.T) *redis.Options {
		return func(t *testing.T) *redis.Options {
			opts := redistest.Start(t).Options()
			change(opts)
			return opts
		}
	}
	for name, start := range map[string]func(*testing.T) *redis.Options{
		"RESP2":       with(func(o *redis.Options) { o.Protocol = 2 }),
		"RESP3":       with(func(o *redis.Options) { o.Protocol = 3 }),
		"a pool of 1": with(func(o *redis.Options) { o.PoolSize, o.PipelinePoolSize = 1, -1 }),
		"TLS":         func(t *testing.T) *redis.Options { return redistest.StartTLS(t).Options() },
		"Unix socket": func(t *testing.T) *redis.Options { return redistest.StartUnix(t).Options() },
		"ACL by category": func(t *testing.T) *redis.Options {
			return asUser(redistest.Start(t), strings.Fields("on >secret ~tc* &tc* +@all -@dangerous +info")...)
		},
		"database 3": func(t *testing.T) *redis.Options {
			opts := asUser(redistest.Start(t), append(harness.DocumentedACL(t), "+select")...)
			opts.DB = 3
			return opts
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.StartPair(t, clientsOn(start(t)), harness.LongTimeout).CheckEveryCall(t)
		})
	}
}

func TestACLWithoutAnIdentityCheckIsALimitation(t *testing.T) {
	t.Parallel()
	for rule, limitation := range map[string]string{"-info": "does not say who it is", "-pubsub|numsub": "does not count"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			var log warnings
			store := harness.LongTimeout
			store.Logger = log.logger()
			opts := asUser(redistest.Start(t), append(harness.DocumentedACL(t), rule)...)
			harness.StartPair(t, clientsOn(opts), store).CheckEveryCall(t)
			if text := log.String(); strings.Count(text, "cause=") != 2 || strings.Count(text, limitation) != 2 {
				t.Errorf("the log is\n%swant one cause from each process, with %q", text, limitation)
			}
		})
	}
}

func TestDocumentedACLIsEnoughAndNoMore(t *testing.T) {
	t.Parallel()
	server, rules := redistest.Start(t), harness.DocumentedACL(t)
	harness.StartPair(t, clientsOn(asUser(server, rules...)), harness.LongTimeout).CheckEveryCall(t)

	// Scripts have branches that a healthy run does not take.
	scripted := map[string]bool{}
	scripts, err := filepath.Glob(harness.RepoPath(t, "l2/lua/*.lua"))
	if err != nil || len(scripts) == 0 {
		t.Fatalf("found %d scripts (error: %v)", len(scripts), err)
	}
	for _, path := range scripts {
		source, err := os.ReadFile(path)
		must(t, err)
		for _, call := range regexp.MustCompile(`\('([A-Z]+)'[,)]`).FindAllStringSubmatch(string(source), -1) {
			scripted[strings.ToLower(call[1])] = true
		}
	}
	for command := range scripted {
		if !slices.Contains(rules, "+"+command) {
			t.Errorf("a script calls %s, which the ACL lacks", command)
		}
	}
	for _, rule := range rules {
		if command, ok := strings.CutPrefix(rule, "+"); ok && !scripted[command] && server.Info("cmdstat_"+command) == "" {
			t.Errorf("the ACL allows %s, which nothing calls", command)
		}
	}
}

func TestRefusedAccessIsLoggedOnceAndShown(t *testing.T) {
	t.Parallel()
	const denied = `NOPERM|can't run this command|no permissions`
	for name, test := range map[string]struct{ rule, cause string }{
		"wrong password": {"<secret", "WRONGPASS"},
		"no channels":    {"resetchannels", "NOPERM.*channel"},
		"no keys":        {"resetkeys", "NOPERM.*key"},
		"no PING":        {"-ping", "NOPERM.*ping"},
		"no scripts":     {"-evalsha", "NOPERM.*evalsha"},
		"no GETRANGE":    {"-getrange", denied},
		"no HMGET":       {"-hmget", denied},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log warnings
			server, db, cause := redistest.Start(t), harness.NewDatabase(10), regexp.MustCompile(test.cause)
			client := clientsOn(asUser(server, append(harness.DocumentedACL(t), test.rule)...))()
			defer client.Close()
			s := harness.Settings{Store: harness.LongTimeout}
			s.Store.Logger = log.logger()
			p := harness.StartProcess(t, client, db, s)

			redistest.Eventually(t, "the problem to show", func() bool { return cause.MatchString(p.Stats().L2.Problem) })
			for key := range 10 { // Long enough for background work to meet it again.
				if got, err := p.Get(t.Context(), key); err != nil || got.Key != key {
					t.Fatalf("Get(%d) = %+v, %v", key, got, err)
				}
				time.Sleep(50 * time.Millisecond)
			}
			if text := log.String(); strings.Count(text, "cause=") != 1 || !cause.MatchString(text) || strings.Contains(text, "secret") {
				t.Errorf("the log is\n%swant one cause, which matches %q", text, cause)
			}
			harness.SetUser(server, harness.DocumentedACL(t)...)
			harness.WaitReady(t, p)
		})
	}
}

func TestApplicationsOnOneServerDoNotMeet(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]struct {
		prefix string
		db     int
	}{"prefixes": {prefix: "tc2"}, "databases": {db: 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			// A Strict read waits for every message that was published before it.
			ours := harness.StartPair(t, server.Client, harness.LongTimeout, harness.Strict)
			keys := harness.Sequence(0, 100)
			_, err := ours.Reader.GetMany(t.Context(), keys)
			must(t, err)
			harness.AwaitStores(ours.Reader)

			opts, store := server.Options(), harness.LongTimeout
			opts.DB, store.Prefix = second.db, second.prefix
			theirs := harness.StartPair(t, clientsOn(opts), store)
			theirs.CheckEveryCall(t)
			if theirs.DB.LoadsOf(80) != 1 {
				t.Error("they did not load their own row")
			}
			for p, want := range map[*harness.Process]tiered.Source{ours.Reader: tiered.SourceL1, ours.Writer: tiered.SourceL2} {
				for _, key := range keys {
					if res, err := p.Lookup(t.Context(), key); err != nil || res.Source != want || res.Value.Version != 0 {
						t.Fatalf("Lookup(%d) = %+v, %v; want our own row from %v", key, res, err, want)
					}
				}
			}
		})
	}
}

func TestUnsafeClientsAreRefused(t *testing.T) {
	t.Parallel()
	addrs := []string{redistest.Start(t).Addr()}
	failover := func(opts redis.FailoverOptions) redis.UniversalClient {
		opts.MasterName, opts.SentinelAddrs = "main", addrs
		return redis.NewFailoverClusterClient(&opts)
	}
	for name, test := range map[string]struct {
		client redis.UniversalClient
		reason string
	}{
		"Ring":                    {redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addrs[0]}}), "Ring"},
		"Cluster ReadOnly":        {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true}), "replicas"},
		"Cluster RouteByLatency":  {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteByLatency: true}), "replicas"},
		"Cluster RouteRandomly":   {redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteRandomly: true}), "replicas"},
		"Sentinel ReplicaOnly":    {failover(redis.FailoverOptions{ReplicaOnly: true}), "replicas"},
		"Sentinel RouteByLatency": {failover(redis.FailoverOptions{RouteByLatency: true}), "replicas"},
		"Sentinel RouteRandomly":  {failover(redis.FailoverOptions{RouteRandomly: true}), "replicas"},
		"a hidden database":       {failover(redis.FailoverOptions{DB: 3}), "database"},
	} {
		if _, err := l2.New(test.client, l2.Config{}); !strings.Contains(fmt.Sprint(err), test.reason) {
			t.Errorf("%s: New returned %v, want an error about %q", name, err, test.reason)
		}
		must(t, test.client.Close())
	}
}

// namedMaster is a pair on a deployment that fails over as managed services do:
// a host name moves from the first server to the second.
type namedMaster struct {
	harness.Pair
	first, second *redistest.Server
	named         atomic.Pointer[redistest.Server]
}

// startNamedMaster returns once the second server has been promoted, with an
// entry for key 1. The name still points at the first.
func startNamedMaster(t *testing.T) *namedMaster {
	t.Helper()
	m := &namedMaster{first: redistest.Start(t), second: redistest.Start(t)}
	m.second.Follow(m.first)
	m.named.Store(m.first)
	opts := m.first.Options()
	opts.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, m.named.Load().Addr())
	}
	m.Pair = harness.StartPair(t, clientsOn(opts), harness.LongTimeout, harness.WithoutL1)
	m.AwaitRows(t, "a load", 1)
	entry := m.first.Do("GET", "tc:rows:1")
	redistest.Eventually(t, "the entry to be replicated", func() bool { return m.second.Do("GET", "tc:rows:1") == entry })
	m.second.Do("REPLICAOF", "NO", "ONE")
	return m
}

// checkMovedWarm waits until both processes use the second server.
func (m *namedMaster) checkMovedWarm(t *testing.T) {
	t.Helper()
	redistest.Eventually(t, "both to move", func() bool {
		return m.Reader.Stats().L2.FeedGaps > 0 && m.Writer.Stats().L2.FeedGaps > 0
	})
	m.AwaitSharing(t, 2)
	m.WantRead(t, 1, tiered.SourceL2, false)
}

func TestReaderLeavesADemotedMasterThatKeepsItsConnections(t *testing.T) {
	t.Parallel()
	m := startNamedMaster(t)
	m.named.Store(m.second)
	m.first.Do("CLIENT", "KILL", "TYPE", "pubsub") // Only the feeds have a reason to dial again.
	m.first.Follow(m.second)
	m.checkMovedWarm(t)
}

func TestWriteThatIsFirstToReachANewMasterKeepsItWarm(t *testing.T) {
	t.Parallel()
	m := startNamedMaster(t)
	script, err := os.ReadFile(harness.RepoPath(t, "l2/lua/control.lua"))
	must(t, err)
	m.second.Do("SCRIPT", "LOAD", script) // As if it had been the master before.
	must(t, m.Writer.InvalidateTags(t.Context(), "known to the first alone"))
	m.named.Store(m.second)
	m.first.Do("CLIENT", "KILL", "TYPE", "normal") // The feeds notice nothing.
	must(t, m.Writer.InvalidateTags(t.Context(), "meant for the first"))
	m.checkMovedWarm(t)
}

func TestReplicaIsNeverRead(t *testing.T) {
	t.Parallel()
	master, replica := redistest.Start(t), redistest.Start(t, "--replica-read-only", "no")
	p := harness.StartPair(t, master.Client, harness.LongTimeout)
	p.AwaitRows(t, "a load", 1)
	replica.Follow(master)
	harness.CheckReplicaRefused(t, replica.Client(), p.DB, 1)
}

func clientsOn(opts *redis.Options) func() *redis.Client {
	return func() *redis.Client { return redis.NewClient(new(*opts)) }
}

// warnings collects what is logged at level Warn.
type warnings struct {
	mu   sync.Mutex
	text strings.Builder
}

func (w *warnings) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (w *warnings) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(line)
}

func (w *warnings) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}
