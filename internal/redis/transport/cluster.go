package transport

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/base/task"
)

// minRerouteGap keeps a stream of redirects from becoming a busy loop.
const minRerouteGap = 100 * time.Millisecond

// followCluster keeps the routes up to date. It is their only writer.
func (t *Transport) followCluster() {
	ctx := spans.OfStore(t.common.Tasks.Context())
	for {
		if !t.Bypassed() {
			if err := t.reroute(ctx); err != nil && ctx.Err() == nil {
				t.common.Events.Problem("cluster", err)
			}
		}
		pause := 2 * RetryInterval
		if t.Healthy() {
			pause = 2 * HealthyInterval
		}
		if !task.Sleep(ctx, minRerouteGap) || !t.common.rerouteNow.Wait(ctx, pause) {
			return
		}
	}
}

// reroute reads the slot map, and makes new routes from it.
//
// go-redis has a slot map of its own, but it refreshes that from a random node,
// and waits out its own timeouts if that node is frozen. A failover would go
// unnoticed meanwhile. So go-redis is used only to turn an address into a
// client that has the user's options.
func (t *Transport) reroute(ctx context.Context) error {
	clients, err := t.knownClients(ctx)
	if err != nil {
		return err
	}
	ranges, err := t.askForSlots(ctx, clients, t.common.ConnectTimeout)
	if isTimeout(err) && len(t.Nodes()) == 0 { // There is no node yet to have timed a handshake.
		ranges, err = t.askForSlots(ctx, clients, maxHandshake)
	}
	if err != nil {
		// Every address may have changed. go-redis then goes back to its seeds.
		t.cluster.ReloadState(ctx)
		return err
	}
	// If the reload fails, go-redis answers from the map that it has.
	reloadOnce := sync.OnceFunc(func() { _, _ = t.shardClients(ctx) })
	isUnknown := func(n redis.ClusterNode) bool { return clientAt(clients, n.Addr) == nil }

	old := t.routes.Load()
	owners, nodes := new(*old.owners), slices.Clone(old.nodes)
	for _, r := range ranges {
		if len(r.Nodes) == 0 || r.Start < 0 || r.End < r.Start || r.End >= slotCount {
			continue
		}
		master := clientAt(clients, r.Nodes[0].Addr)
		if master == nil {
			reloadOnce()
			master, err = t.cluster.MasterForKey(ctx, hashTagWhere(func(slot int) bool { return r.Start <= slot && slot <= r.End }))
			if err != nil {
				continue // A failed master keeps its slots until another has them.
			}
		} else if slices.ContainsFunc(r.Nodes, isUnknown) {
			// go-redis has to know of a replica before that replica is promoted.
			t.cluster.ReloadState(ctx)
		}
		i := slices.IndexFunc(nodes, func(n *Node) bool { return n.userClient == master })
		if i < 0 {
			i = len(nodes)
			nodes = append(nodes, newNode(t.common, master))
		}
		for slot := r.Start; slot <= r.End; slot++ {
			owners[slot] = nodes[i]
		}
	}
	if *owners != *old.owners {
		t.switchRoutes(old, owners, nodes, t.CatchUp(ctx))
	}
	return nil
}

// switchRoutes publishes owners. Of nodes, it starts those that are new and
// retires those that no longer own a slot. caughtUp must be from after the slots moved.
func (t *Transport) switchRoutes(old *routes, owners *slotOwners, nodes []*Node, caughtUp CaughtUp) {
	next := &routes{owners: owners}
	for _, n := range nodes {
		if slices.Contains(owners[:], n) {
			n.setProbeKey(hashTagWhere(func(slot int) bool { return owners[slot] == n }))
			next.nodes = append(next.nodes, n)
		} else {
			// This comes before any new node starts, so that the history of
			// the old master is there to be replayed to its successor.
			n.retire()
			t.common.Events.IncarnationChanged(n.incarnation.Load(), nil)
		}
	}
	// Every master has a feed of its own, so nothing is missed when a slot moves
	// between two that are heard. A slot that leaves a master which has not answered
	// a heartbeat since, or has just been retired, may have lost its last messages.
	gap := false
	for slot, from := range old.owners {
		if to := owners[slot]; from != nil && from != to {
			to.clock.inherit(&from.clock)
			gap = gap || from.retired() || !caughtUp.Includes(from)
		}
	}
	t.routes.Store(next)
	for _, n := range next.nodes {
		if !slices.Contains(old.nodes, n) {
			t.startNode(n)
		}
	}
	if gap {
		t.ReportGap()
	}
	t.common.Events.MayHaveRecovered()
}

// knownClients returns go-redis's clients of masters and replicas. It uses the
// network only if there are none yet.
func (t *Transport) knownClients(ctx context.Context) ([]*redis.Client, error) {
	// With a context that has ended, go-redis skips the reload and uses what it has.
	ended, cancel := context.WithCancel(ctx)
	cancel()
	if clients, _ := t.shardClients(ended); len(clients) > 0 {
		return clients, nil
	}
	return t.shardClients(ctx)
}

// shardClients has go-redis reload its slot map, and returns its clients.
func (t *Transport) shardClients(ctx context.Context) ([]*redis.Client, error) {
	var mu sync.Mutex
	var clients []*redis.Client
	err := t.cluster.ForEachShard(ctx, func(_ context.Context, c *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		clients = append(clients, c)
		return nil
	})
	return clients, err
}

// askForSlots returns the slot map of the first server that answers. It asks
// the masters that are heard first, then the replicas, and the failing masters
// last, since each of those may cost the whole limit.
func (t *Transport) askForSlots(ctx context.Context, clients []*redis.Client, limit time.Duration) ([]redis.ClusterSlot, error) {
	if custom := t.cluster.Options().ClusterSlots; custom != nil {
		return custom(ctx)
	}
	rank := map[*redis.Client]int{} // A replica is not in the map, and so has rank 0.
	for _, n := range t.Nodes() {
		limit = max(limit, n.connector.Load().limit)
		if n.Heard() {
			rank[n.userClient] = -1
		} else {
			rank[n.userClient] = 1
		}
	}
	rand.Shuffle(len(clients), func(i, j int) { clients[i], clients[j] = clients[j], clients[i] })
	slices.SortStableFunc(clients, func(a, b *redis.Client) int { return cmp.Compare(rank[a], rank[b]) })

	var firstErr error
	for _, client := range clients {
		ctx, cancel := context.WithTimeout(ctx, limit)
		ranges, err := client.WithTimeout(limit).ClusterSlots(ctx).Result() //nolint:staticcheck // CLUSTER SHARDS costs Redis far more.
		cancel()
		if err == nil {
			return ranges, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

// clientAt returns the client of the server that Redis calls addr, or nil.
func clientAt(clients []*redis.Client, addr string) *redis.Client {
	if i := slices.IndexFunc(clients, func(c *redis.Client) bool { return isAt(c, addr) }); i >= 0 {
		return clients[i]
	}
	return nil
}

// isAt reports whether Redis means c's server by addr. A cluster that does not
// know its hosts' names gives only ports.
func isAt(c *redis.Client, addr string) bool {
	own := c.Options().Addr
	return own == addr || c.NodeAddress() == addr || (strings.HasPrefix(addr, ":") && strings.HasSuffix(own, addr))
}
