//go:build topology

package main

import (
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestTopologySentinel(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinel(t)
	options := group.Options()
	operator{t: t, url: options.SentinelAddrs[0]}.run("doctor").want(1, "master_name")
	operator{t: t, url: options.SentinelAddrs[0]}.run("caches").want(1, "Add ?master_name")
	operator{t: t, url: options.SentinelAddrs[0] + "?master_name=other"}.run("caches").want(1, "master_name=other", "no master of that name")
	tryEveryCommand(t, group.Client(), operator{t: t, url: "redis://" + options.SentinelAddrs[0] + "?master_name=" + options.MasterName})
}

func TestTopologyCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	masters := cluster.Masters()
	op := operator{t: t, url: masters[0].Addr()}
	tryEveryCommand(t, cluster.Client(), op)
	for _, master := range masters { // Each has an ACL of its own.
		master.Do("ACL", "SETUSER", "default", "-setbit")
		op.run("doctor").want(1, "commands "+master.Addr()+" The user may not run setbit", "1 failure")
		master.Do("ACL", "SETUSER", "default", "+setbit")
	}
}

func TestTopologyKeysOnOtherShardsAreInvalidatedWhileOneIsFrozen(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, "--cluster-replica-no-failover", "yes")
	orders, keys := startService(t, cluster.Client(), "orders"), strings.Split("abcdefghijklmnop", "")
	orders.load(keys...)
	var well, frozen *redistest.Server
	for _, master := range cluster.Masters() {
		if len(master.Do("KEYS", "tc:{orders}:control").([]any)) > 0 {
			well = master
		} else {
			frozen = master
		}
	}
	if len(well.Do("KEYS", "tc:orders:?").([]any)) == 0 || len(frozen.Do("KEYS", "tc:orders:?").([]any)) == 0 {
		t.Fatal("a master has none of the keys")
	}
	frozen.Freeze()
	defer frozen.Thaw()
	operator{t: t, url: well.Addr()}.run(append([]string{"invalidate", "--timeout=1s", "orders"}, keys...)...).want(1, "not confirm", "tiercache doctor")
	if left := well.Do("KEYS", "tc:orders:?").([]any); len(left) > 0 {
		t.Errorf("a master that is well still has %q", left)
	}
}
