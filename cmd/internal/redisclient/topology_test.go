//go:build topology

package redisclient_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestSentinelURL(t *testing.T) {
	opt := redistest.StartSentinel(t).Options()
	reach(t, "redis://"+opt.SentinelAddrs[0]+"?master_name="+opt.MasterName+"&addr="+opt.SentinelAddrs[1])
}

func TestClusterURLs(t *testing.T) {
	nodes := redistest.StartCluster(t).Masters()
	reach(t, "redis://"+nodes[0].Addr()+"?addr="+nodes[1].Addr(), nodes[0].Addr())
}
