package transport

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/stat"
	"github.com/tiercache/tiercache/internal/base/task"
)

// Background work repeats at one of these intervals.
const (
	HealthyInterval = time.Second            // While all is well.
	RetryInterval   = 200 * time.Millisecond // While something is failing.
)

// Config configures a Transport. Every field is required, and already validated.
type Config struct {
	Prefix  string        // Starts the name of the key that probes delete.
	Channel string        // The feed's channel.
	Timeout time.Duration // The limit on a round trip of ops.
	// ConnectTimeout is the limit on background calls, which may have to
	// connect first. A round trip that has timed out keeps its connection this long.
	// A node raises it for a server whose handshake takes longer.
	ConnectTimeout time.Duration
	Breaker        breaker.Config
	Logger         *slog.Logger
	Events         Events
	// Tasks runs every goroutine. Stopping it stops the transport.
	Tasks *task.Group
}

// Events is how a transport reports to its owner. The methods are called from
// the transport's goroutines, concurrently, and must not wait for Redis.
type Events interface {
	// Message passes on a message from a feed. Those of one feed come in order.
	Message(payload string)
	// EpochBegan says that messages may have been missed before now.
	EpochBegan()
	// MayHaveRecovered says that something which failed may work now: a feed, a
	// breaker, a route or a server has changed. It may be called under a
	// breaker's lock, so it must not call the transport.
	MayHaveRecovered()
	// AllNodesTried says that the first check of every node has ended, well or
	// badly. It is called again when a cluster gains a node.
	AllNodesTried()
	// NewHistory returns the History of a new incarnation.
	NewHistory() History
	// IncarnationChanged says that ended is no longer in use, and that next is
	// about to be. No op is answered by next before the call returns. ended is
	// nil for a node's first server, and next is nil if the node is retired.
	IncarnationChanged(ended, next *Incarnation)
	// Problem passes on an error from the named node, or from the way to it.
	Problem(node string, err error)
}

// Transport is the connection to one Redis deployment. It is safe for concurrent use.
type Transport struct {
	common  *common
	cluster *redis.ClusterClient // Nil for a single master.
	routes  atomic.Pointer[routes]
}

// common is what the nodes of a transport share. It leads to no node, so one
// node cannot reach another.
type common struct {
	Config
	isCluster  bool
	bypassed   atomic.Bool
	rerouteNow task.Signal // Has a cluster's slot map read again.

	epoch, gaps         atomic.Uint64
	horizon             atomic.Int64
	latency, batchSizes *stat.Histogram
}

// New returns a transport that does nothing until Start. The client must be a
// *redis.Client or a *redis.ClusterClient.
func New(client redis.UniversalClient, cfg Config) *Transport {
	t := &Transport{common: &common{
		Config: cfg, rerouteNow: task.NewSignal(), latency: stat.NewLatency(), batchSizes: stat.NewSizes(),
	}}
	switch c := client.(type) {
	case *redis.Client:
		t.routes.Store(&routes{nodes: []*Node{newNode(t.common, c)}})
	case *redis.ClusterClient:
		t.cluster, t.common.isCluster = c, true
		t.routes.Store(&routes{owners: new(slotOwners)})
	}
	return t
}

// Start begins to connect, in the background. Events may be called from now on.
func (t *Transport) Start() {
	if t.IsCluster() {
		t.common.Tasks.Go(t.followCluster)
	} else {
		t.startNode(t.Nodes()[0])
	}
}

func (t *Transport) startNode(n *Node) {
	n.pipeline.start()
	m := &monitor{node: n, run: t.Run, afterFirstCheck: t.reportIfAllTried}
	t.common.Tasks.Go(m.loop)
}

func (t *Transport) reportIfAllTried() {
	if t.routes.Load().all(func(n *Node) bool { return n.tried.Load() }) {
		t.common.Events.AllNodesTried()
	}
}

// IsCluster reports whether the deployment is a Redis Cluster.
func (t *Transport) IsCluster() bool { return t.common.isCluster }

// Nodes returns the current masters. The caller must not modify the slice. A
// cluster has none until its slot map has been read.
func (t *Transport) Nodes() []*Node { return t.routes.Load().nodes }

// NodeFor returns the master that owns key, or nil if none is known.
func (t *Transport) NodeFor(key string) *Node { return t.routes.Load().owner(key) }

// Incarnations returns the server of each node that has identified one.
func (t *Transport) Incarnations() []*Incarnation {
	var all []*Incarnation
	for _, n := range t.Nodes() {
		if inc := n.incarnation.Load(); inc != nil {
			all = append(all, inc)
		}
	}
	return all
}

// Horizon returns the time, in µs on Redis's clock, before which nothing that was
// stored can be trusted. It is zero unless a server may have restarted or failed
// over in a way that the control keys cannot show. It is this process's alone,
// because a gap in one feed says nothing to the processes that had none.
func (t *Transport) Horizon() int64 { return t.common.horizon.Load() }

// raiseHorizon serves all nodes, because entries move between them.
func (c *common) raiseHorizon(to int64) {
	for {
		was := c.horizon.Load()
		if was >= to || c.horizon.CompareAndSwap(was, to) {
			return
		}
	}
}

// Healthy reports whether every master takes invalidations and has a feed.
func (t *Transport) Healthy() bool { return t.routes.Load().all((*Node).healthy) }

// AllFeedsUp reports whether every master has a feed.
func (t *Transport) AllFeedsUp() bool { return t.routes.Load().all((*Node).FeedUp) }

// AllHeard reports whether an invalidation of any key would reach this process promptly.
func (t *Transport) AllHeard() bool { return t.routes.Load().all((*Node).Heard) }

// TakesWrites reports whether a write to some master is worth trying.
func (t *Transport) TakesWrites() bool {
	return !t.Bypassed() && t.routes.Load().find(func(n *Node) bool { return n.BreakerClosed() && !n.ReadOnly() }) != nil
}

// Bypassed reports whether the operator has switched Redis off.
func (t *Transport) Bypassed() bool { return t.common.bypassed.Load() }

// SetBypass switches the bypass on or off. While it is on, every op is skipped and
// the feeds are closed.
func (t *Transport) SetBypass(on bool) {
	if t.common.bypassed.Swap(on) == on {
		return
	}
	t.common.Logger.Warn("tiercache: Redis bypass switched", "on", on)
	for _, n := range t.Nodes() {
		n.checkNow.Raise()
	}
	t.common.Events.MayHaveRecovered()
}

// Latency returns the durations of the round trips so far.
func (t *Transport) Latency() stat.Buckets { return t.common.latency.Buckets() }

// BatchSizes returns how many ops the round trips so far have carried.
func (t *Transport) BatchSizes() stat.Buckets { return t.common.batchSizes.Buckets() }
