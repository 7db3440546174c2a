//go:build topology

package redistest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const slotCount = 16384

// Cluster is a Redis Cluster that starts as three masters with one replica
// each. A node is declared dead after 1.5 s, and the other shards serve on.
type Cluster struct {
	tb      testing.TB
	args    []string
	servers []*Server
	ids     map[*Server]string
}

// StartCluster returns once every slot is served and every replica could take
// over. The arguments go to each node.
func StartCluster(tb testing.TB, args ...string) *Cluster {
	tb.Helper()
	const shards = 3
	c := &Cluster{tb: tb, args: args, ids: map[*Server]string{}}
	for i := range 2 * shards {
		s := c.addNode()
		if i < shards {
			s.Do("CLUSTER", "ADDSLOTSRANGE", i*slotCount/shards, (i+1)*slotCount/shards-1)
		}
	}
	c.awaitAgreement()
	for i, replica := range c.servers[shards:] {
		replica.Do("CLUSTER", "REPLICATE", c.ids[c.servers[i]])
	}
	c.Settle()
	// A node names a replica to clients only once gossip has brought its offset.
	Eventually(tb, "every node to name every replica", func() bool {
		return !slices.ContainsFunc(c.servers, func(s *Server) bool {
			return strings.Contains(fmt.Sprint(s.Do("CLUSTER", "SHARDS")), "loading")
		})
	})
	return c
}

func (c *Cluster) addNode() *Server {
	c.tb.Helper()
	bus := reservePort(c.tb).String()
	s := startReplicable(c.tb, slices.Concat([]string{
		"--cluster-enabled", "yes",
		"--cluster-port", bus,
		"--cluster-node-timeout", "1500",
		"--cluster-require-full-coverage", "no",
		"--cluster-replica-validity-factor", "0",
		"--cluster-allow-replica-migration", "no",
	}, c.args)...)
	s.Do("CLUSTER", "SET-CONFIG-EPOCH", len(c.servers)+1)
	for _, peer := range answering(c.servers) {
		peer.Do("CLUSTER", "MEET", loopback, s.port(), bus)
	}
	c.servers = append(c.servers, s)
	c.ids[s] = s.text("CLUSTER", "MYID")
	return s
}

// AddMaster adds a master with no slots and no replica.
func (c *Cluster) AddMaster() *Server {
	c.tb.Helper()
	s := c.addNode()
	c.awaitAgreement()
	return s
}

// Options returns what a cluster client needs, and nothing more.
func (c *Cluster) Options() *redis.ClusterOptions {
	return &redis.ClusterOptions{Addrs: addrs(c.servers)}
}

// Client returns a new cluster client on go-redis's default options. It is closed with the test.
func (c *Cluster) Client() *redis.ClusterClient {
	return closeWith(c.tb, redis.NewClusterClient(c.Options()))
}

// Servers returns every node, dead or alive.
func (c *Cluster) Servers() []*Server { return slices.Clone(c.servers) }

// Masters returns the masters that are neither dead nor frozen.
func (c *Cluster) Masters() []*Server {
	c.tb.Helper()
	return slices.DeleteFunc(answering(c.servers), func(s *Server) bool { return !s.isMaster() })
}

// Slot returns the hash slot of a Redis key.
func (c *Cluster) Slot(key string) int {
	c.tb.Helper()
	slot, _ := c.anyNode().Do("CLUSTER", "KEYSLOT", key).(int64)
	return int(slot)
}

// ServerFor returns the master of a Redis key, even if it is dead.
func (c *Cluster) ServerFor(key string) *Server {
	c.tb.Helper()
	return c.owner(c.Slot(key))
}

func (c *Cluster) owner(slot int) *Server {
	c.tb.Helper()
	admin := c.anyNode().admin()
	defer admin.Close()
	ranges, err := admin.ClusterSlots(context.Background()).Result() //nolint:staticcheck // go-redis routes by this command too
	for _, r := range ranges {
		for s, id := range c.ids {
			if r.Start <= slot && slot <= r.End && r.Nodes[0].ID == id {
				return s
			}
		}
	}
	c.tb.Fatalf("redistest: no node has slot %d (error: %v)", slot, err)
	return nil
}

func (c *Cluster) anyNode() *Server {
	c.tb.Helper()
	nodes := answering(c.servers)
	if len(nodes) == 0 {
		c.tb.Fatalf("redistest: every node of the cluster is dead or frozen")
	}
	return nodes[0]
}

// KillMaster kills a master, and returns its replica once every node knows that it has taken over.
func (c *Cluster) KillMaster(master *Server) (successor *Server) {
	c.tb.Helper()
	return c.replace(master, master.Kill)
}

// FreezeMaster is KillMaster for a master that only stops answering. Once
// thawed, it becomes its successor's replica.
func (c *Cluster) FreezeMaster(master *Server) (successor *Server) {
	c.tb.Helper()
	return c.replace(master, master.Freeze)
}

func (c *Cluster) replace(master *Server, fail func()) (successor *Server) {
	c.tb.Helper()
	successor = c.replicaOf(master)
	fail()
	Eventually(c.tb, successor.addr+" to take over", successor.isMaster)
	c.awaitAgreement()
	return successor
}

// Failover makes a master trade places with its replica, which it returns. No write is lost.
func (c *Cluster) Failover(master *Server) (successor *Server) {
	c.tb.Helper()
	successor = c.replicaOf(master)
	// A node votes on one master's replicas once in two node timeouts, and a
	// manual failover that gets no votes is dropped after five seconds.
	var asked time.Time
	Eventually(c.tb, successor.addr+" to take over", func() bool {
		if time.Since(asked) > 6*time.Second {
			asked = time.Now()
			_, _ = successor.do("CLUSTER", "FAILOVER") // refused if it has just won
		}
		return successor.isMaster()
	})
	c.Settle()
	return successor
}

func (c *Cluster) replicaOf(master *Server) *Server {
	c.tb.Helper()
	for _, s := range answering(c.servers) {
		if s.Info("master_port") == master.port() {
			return s
		}
	}
	c.tb.Fatalf("redistest: %s is not a master with a live replica", master.addr)
	return nil
}

// Rejoin restarts a killed node, empty. If it was replaced, it becomes its successor's replica.
func (c *Cluster) Rejoin(s *Server) {
	c.tb.Helper()
	s.Restart()
	c.Settle()
}

// MoveSlots gives slots to a master, with their keys. It works as redis-cli's
// resharding does, so clients may carry on and will meet ASK and MOVED. A slot
// takes a few milliseconds.
func (c *Cluster) MoveSlots(to *Server, slots ...int) {
	c.tb.Helper()
	c.moveSlots(to, slots, func() {})
}

// ImportSlots is MoveSlots by CLUSTER MIGRATION IMPORT, on a server that has it, as Redis has from 8.4.
func (c *Cluster) ImportSlots(to *Server, slots ...int) {
	c.tb.Helper()
	if !strings.Contains(to.text("CLUSTER", "INFO"), "cluster_slot_migration_active_tasks") {
		c.MoveSlots(to, slots...)
		return
	}
	ranges := map[*Server][]any{} // One import takes from one master.
	for _, slot := range slices.Compact(slices.Sorted(slices.Values(slots))) {
		if from := c.owner(slot); from != to {
			ranges[from] = append(ranges[from], slot, slot)
		}
	}
	for _, slots := range ranges {
		task := to.text(append([]any{"CLUSTER", "MIGRATION", "IMPORT"}, slots...)...)
		Eventually(c.tb, "the import to end", func() bool {
			return strings.Contains(to.text("CLUSTER", "MIGRATION", "STATUS", "ID", task), "completed")
		})
		c.awaitAgreement()
	}
}

// MoveSlotSlowly is MoveSlots for one slot, and calls midway when the move has
// begun: keys that exist are still with the old master, and new ones go to the new.
func (c *Cluster) MoveSlotSlowly(to *Server, slot int, midway func()) {
	c.tb.Helper()
	c.moveSlots(to, []int{slot}, midway)
}

func (c *Cluster) moveSlots(to *Server, slots []int, midway func()) {
	c.tb.Helper()
	masters := c.Masters()
	admins := map[*Server]*redis.Client{}
	for _, s := range masters {
		admins[s] = s.admin()
		defer admins[s].Close()
	}
	if admins[to] == nil {
		c.tb.Fatalf("redistest: %s is not a live master", to.addr)
	}
	owners := make([]*Server, len(slots)) // Asked first, because news of a move takes time to spread.
	for i, slot := range slots {
		owners[i] = c.owner(slot)
	}
	for i, slot := range slots {
		from := owners[i]
		if admins[from] == nil {
			c.tb.Fatalf("redistest: slot %d is on %s, which is not a live master", slot, from.addr)
		}
		if from != to && !slices.Contains(slots[:i], slot) {
			from.check(c.moveSlot(admins, slot, from, to, midway))
		}
	}
	c.awaitAgreement()
}

func (c *Cluster) moveSlot(admins map[*Server]*redis.Client, slot int, from, to *Server, midway func()) error {
	ctx := context.Background()
	setSlot := func(on *Server, state string, node *Server) error {
		return admins[on].Do(ctx, "CLUSTER", "SETSLOT", slot, state, c.ids[node]).Err()
	}
	if err := errors.Join(setSlot(to, "IMPORTING", from), setSlot(from, "MIGRATING", to)); err != nil {
		return err
	}
	midway()
	for {
		keys, err := admins[from].ClusterGetKeysInSlot(ctx, slot, 100).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			// The new owner hears first, or the two would redirect to each other.
			return errors.Join(setSlot(to, "NODE", to), setSlot(from, "NODE", to))
		}
		migrate := []any{"MIGRATE", loopback, to.port(), "", 0, patience.Milliseconds(), "AUTH2", adminUser, adminUser, "KEYS"}
		for _, key := range keys {
			migrate = append(migrate, key)
		}
		if err := admins[from].Do(ctx, migrate...).Err(); err != nil {
			return err
		}
	}
}

// Settle waits until the nodes that answer agree on roles and slots, and their
// replicas have the writes made so far.
func (c *Cluster) Settle() {
	c.tb.Helper()
	c.awaitAgreement()
	nodes := answering(c.servers)
	for _, replica := range nodes {
		masterPort := replica.Info("master_port")
		for _, master := range nodes {
			if master.port() == masterPort {
				master.awaitReplica(replica)
				// A replica that has received nothing yet is not allowed to take over.
				Eventually(c.tb, replica.addr+" to hear from its master", func() bool {
					return replica.infoInt("slave_repl_offset") > 0
				})
			}
		}
	}
}

func (c *Cluster) awaitAgreement() {
	c.tb.Helper()
	Eventually(c.tb, "the cluster's nodes to agree", func() bool {
		first := c.view(c.anyNode())
		return len(first) == len(answering(c.servers)) && !slices.ContainsFunc(answering(c.servers), func(s *Server) bool {
			return !maps.Equal(first, c.view(s)) || !strings.Contains(s.text("CLUSTER", "INFO"), "cluster_state:ok")
		})
	})
}

// view returns, by ID, the master and the slots of each node that answers and that s holds to be healthy.
func (c *Cluster) view(s *Server) map[string]string {
	c.tb.Helper()
	nodes, view := answering(c.servers), map[string]string{}
	for line := range strings.Lines(s.text("CLUSTER", "NODES")) {
		// id, address, flags, master, ping sent, pong received, epoch, link, slots...
		f := strings.Fields(line)
		answers := slices.ContainsFunc(nodes, func(node *Server) bool { return c.ids[node] == f[0] })
		flags := strings.Split(f[2], ",")
		if answers && !slices.Contains(flags, "fail") && !slices.Contains(flags, "fail?") && f[7] == "connected" {
			view[f[0]] = f[3] + " " + strings.Join(f[8:], " ")
		}
	}
	return view
}
