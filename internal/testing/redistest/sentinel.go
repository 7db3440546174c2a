//go:build topology

package redistest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	masterName = "main"

	sentinelConfig = `port %[1]s
bind %[2]s
user %[3]s on nopass ~* &* +@all
sentinel monitor %[4]s %[2]s %[5]s 2
sentinel auth-user %[4]s %[3]s
sentinel auth-pass %[4]s %[3]s
sentinel down-after-milliseconds %[4]s 1000
sentinel failover-timeout %[4]s 3000
sentinel parallel-syncs %[4]s 2
`
)

// Sentinel is a master and two replicas, watched by three sentinels that
// declare a master dead after one second.
type Sentinel struct {
	tb        testing.TB
	servers   []*Server
	sentinels []*Server
}

// StartSentinel returns once a failover could succeed. The arguments go to the
// master and the replicas.
func StartSentinel(tb testing.TB, args ...string) *Sentinel {
	tb.Helper()
	master := startReplicable(tb, args...)
	g := &Sentinel{tb: tb, servers: []*Server{master}}
	for range 2 {
		replica := startReplicable(tb, args...)
		replica.Do("REPLICAOF", loopback, master.port())
		g.servers = append(g.servers, replica)
	}
	for range 3 {
		g.sentinels = append(g.sentinels, startWatching(tb, master))
	}
	g.Settle()
	return g
}

func startWatching(tb testing.TB, master *Server) *Server {
	tb.Helper()
	p := reservePort(tb)
	s := newServer(tb, "tcp", p.addr())
	config := fmt.Appendf(nil, sentinelConfig, p, loopback, adminUser, masterName, master.port())
	s.args, s.ready = []string{s.write("sentinel.conf", config), "--sentinel"}, "+monitor"
	s.Restart()
	// By default a sentinel looks at its servers every 10 s, and sits out 30 s
	// after the machine has stalled.
	s.Do("SENTINEL", "DEBUG", "info-period", 200, "ping-period", 200, "ask-period", 100, "publish-period", 200, "tilt-period", 1000)
	return s
}

// Options returns what a failover client needs, and nothing more.
func (g *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: masterName, SentinelAddrs: addrs(g.sentinels)}
}

// Client returns a new failover client on go-redis's default options. It is closed with the test.
func (g *Sentinel) Client() *redis.Client {
	return closeWith(g.tb, redis.NewFailoverClient(g.Options()))
}

// Servers returns the master and the replicas, dead or alive.
func (g *Sentinel) Servers() []*Server { return slices.Clone(g.servers) }

// Master waits until the sentinels agree on a master that answers, and returns it.
func (g *Sentinel) Master() *Server {
	g.tb.Helper()
	var master *Server
	Eventually(g.tb, "the sentinels to agree on a master", func() bool {
		master = g.agreedMaster()
		return master != nil
	})
	return master
}

func (g *Sentinel) agreedMaster() *Server {
	g.tb.Helper()
	for _, s := range answering(g.servers) {
		disagrees := func(sentinel *Server) bool {
			view := fields(sentinel.Do("SENTINEL", "MASTER", masterName))
			return view["port"] != s.port() || view["flags"] != "master"
		}
		if !slices.ContainsFunc(g.sentinels, disagrees) && s.isMaster() {
			return s
		}
	}
	return nil
}

// KillMaster kills the master, and returns it once a successor has taken over.
func (g *Sentinel) KillMaster() (killed *Server) {
	g.tb.Helper()
	killed = g.Master()
	killed.Kill()
	g.Master()
	return killed
}

// Failover promotes a replica while the master lives, and returns the former
// master once that is a replica. As in production, writes that reach the former
// master after the promotion are lost.
func (g *Sentinel) Failover() (demoted *Server) {
	g.tb.Helper()
	demoted = g.Master()
	Eventually(g.tb, "a sentinel to start a failover", func() bool {
		_, err := g.sentinels[0].do("SENTINEL", "FAILOVER", masterName)
		if redis.HasErrorPrefix(err, "NOGOODSLAVE") || redis.HasErrorPrefix(err, "INPROG") {
			return false
		}
		g.sentinels[0].check(err)
		return true
	})
	Eventually(g.tb, "another server to become the master", func() bool { return g.Master() != demoted })
	g.Settle()
	return demoted
}

// Rejoin restarts a killed server as a replica, and waits until it could be promoted.
func (g *Sentinel) Rejoin(s *Server) {
	g.tb.Helper()
	s.restart(nil, "--replicaof", loopback, g.Master().port())
	g.Settle()
}

// Settle waits until every replica that answers has the writes made so far,
// and each sentinel knows it and the other sentinels.
func (g *Sentinel) Settle() {
	g.tb.Helper()
	master := g.Master()
	for _, replica := range answering(g.servers) {
		if replica == master {
			continue
		}
		master.awaitReplica(replica)
		for _, sentinel := range g.sentinels {
			Eventually(g.tb, "sentinel "+sentinel.addr+" to see "+replica.addr, func() bool {
				return g.couldPromote(sentinel, replica)
			})
		}
	}
}

func (g *Sentinel) couldPromote(sentinel, replica *Server) bool {
	g.tb.Helper()
	peers, _ := sentinel.Do("SENTINEL", "SENTINELS", masterName).([]any)
	replicas, _ := sentinel.Do("SENTINEL", "REPLICAS", masterName).([]any)
	return len(peers) == len(g.sentinels)-1 && slices.ContainsFunc(replicas, func(reply any) bool {
		view := fields(reply)
		return view["port"] == replica.port() && view["flags"] == "slave" && view["master-link-status"] == "ok"
	})
}

// fields reads a reply of alternating names and values.
func fields(reply any) map[string]string {
	list, _ := reply.([]any)
	m := map[string]string{}
	for pair := range slices.Chunk(list, 2) {
		m[fmt.Sprint(pair[0])] = fmt.Sprint(pair[1])
	}
	return m
}
