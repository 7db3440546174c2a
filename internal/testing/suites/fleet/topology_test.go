//go:build topology

package fleet_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func checkFailover(t *testing.T, connect func() redis.UniversalClient, failover func()) {
	t.Helper()
	f := &fleet{t: t, connect: connect}
	f.growTo(4)
	failover()
	f.awaitEqualParts("after the failover", false)
	f.growTo(6)
	f.awaitLoads(1)
	f.checkCeiling()
}

func TestP11CeilingHoldsOnSentinel(t *testing.T) {
	group := redistest.StartSentinel(t)
	checkFailover(t, func() redis.UniversalClient { return group.Client() }, func() { group.KillMaster() })
}

func TestP11CeilingHoldsOnCluster(t *testing.T) {
	cluster := redistest.StartCluster(t)
	checkFailover(t, func() redis.UniversalClient { return cluster.Client() }, func() { cluster.KillMaster(cluster.ServerFor("tc:{db}:budget")) })
}
