//go:build topology

package redistest

import "testing"

func TestSentinelLosesOnlyUnreplicatedWritesWithItsMaster(t *testing.T) {
	t.Parallel()
	g := StartSentinel(t)
	client := g.Client()
	if err := client.Set(t.Context(), "k", "replicated", 0).Err(); err != nil {
		t.Fatal(err)
	}
	g.Settle()
	g.Master().StopReplication()
	g.Master().Do("SET", "k", "lost")

	killed := g.KillMaster()
	if g.Master() == killed {
		t.Fatal("the killed server is still the master")
	}
	Eventually(t, "the client to read from the successor", func() bool {
		return client.Get(t.Context(), "k").Val() == "replicated"
	})
	g.Rejoin(killed)
	wantValue(t, killed, "k", "replicated")

	g.KillMaster()
	wantValue(t, g.Master(), "k", "replicated")
}

func TestSentinelFailoverDemotesTheMaster(t *testing.T) {
	t.Parallel()
	g := StartSentinel(t)
	for _, value := range []string{"first", "second"} {
		before := g.Master()
		if demoted := g.Failover(); demoted != before || !demoted.follows(g.Master()) {
			t.Fatalf("Failover returned %s; want %s, as a replica of %s", demoted.Addr(), before.Addr(), g.Master().Addr())
		}
		if err := g.Client().Set(t.Context(), "k", value, 0).Err(); err != nil {
			t.Fatal(err)
		}
		g.Settle()
		for _, s := range g.Servers() {
			wantValue(t, s, "k", value)
		}
	}
}

func TestResumedReplicasCatchUp(t *testing.T) {
	t.Parallel()
	master, replica := startReplicable(t), startReplicable(t)
	replica.Do("REPLICAOF", loopback, master.port())
	master.awaitReplica(replica)
	master.StopReplication()
	master.Do("SET", "k", "v")
	Eventually(t, "the replica to be turned away", func() bool { return master.Info("errorstat_WRONGPASS") != "" })
	wantValue(t, replica, "k", nil)
	master.ResumeReplication()
	master.awaitReplica(replica)
	wantValue(t, replica, "k", "v")
}
