//go:build topology

package topology_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestSentinelServesEveryCallFromItsMaster(t *testing.T) {
	t.Parallel()
	g := redistest.StartSentinel(t)
	for _, server := range g.Servers() {
		harness.SetUser(server, append(harness.DocumentedACL(t), "+select")...)
	}
	opts := g.Options()
	opts.Username, opts.Password = "app", "secret"
	harness.StartPair(t, func() *redis.ClusterClient { return redis.NewFailoverClusterClient(opts) }, harness.LongTimeout).CheckEveryCall(t)

	opts = new(*opts)
	opts.DB = 3
	p := harness.StartPair(t, func() *redis.Client { return redis.NewFailoverClient(opts) }, harness.LongTimeout)
	p.CheckEveryCall(t)

	g.Settle()
	replicaOnly := *opts
	replicaOnly.ReplicaOnly = true
	client := redis.NewFailoverClient(&replicaOnly)
	t.Cleanup(func() { _ = client.Close() })
	harness.CheckReplicaRefused(t, client, p.DB, 99)
}

func TestSentinelFailoverLosesNoInvalidation(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := redistest.StartSentinel(t)
			failover{
				connect: func() redis.UniversalClient { return g.Client() },
				settle:  func() *redistest.Server { g.Settle(); return g.Master() },
				replace: func(master *redistest.Server) { fail(master); g.Master() },
			}.check(t)
		})
	}
}

func TestSentinelFailoverLosesNoClear(t *testing.T) {
	t.Parallel()
	g := redistest.StartSentinel(t)
	p := harness.StartPair(t, g.Client, harness.LongTimeout)
	p.AwaitRows(t, "a load", 1)
	g.Settle()
	g.Master().StopReplication()
	p.DB.Update(1)
	p.DB.Update(harness.MissingRow)
	must(t, p.Writer.Clear(t.Context()))

	g.KillMaster()
	p.AwaitSharing(t, 2)
	must(t, p.Writer.Store.Flush(t.Context()))
	p.CheckNewProcess(t, g.Client(), 1, harness.MissingRow)
}
