package transport

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/base/task"
)

// Node is the address of one Redis master. The server behind the address may
// change, and each such server is an [Incarnation].
type Node struct {
	common     *common
	userClient *redis.Client // As the user or go-redis made it. It identifies the node.
	addr       string
	ctx        context.Context // Ends when the node is retired or the transport stops.
	retire     context.CancelFunc

	breaker  *breaker.Breaker
	pipeline pipeline
	clock    nodeClock
	checkNow task.Signal // Wakes the monitor.

	limitations limitations
	connector   atomic.Pointer[connector]
	sharded     atomic.Bool // The address has several shards behind it.

	incarnation atomic.Pointer[Incarnation] // Nil until a check has succeeded.
	feed        atomic.Pointer[feed]        // Nil while the feed is down.
	probeKey    atomic.Pointer[string]
	readOnly    atomic.Bool
	tried       atomic.Bool // The first check has ended.
	failures    atomic.Uint64
}

func newNode(c *common, client *redis.Client) *Node {
	n := &Node{
		common:     c,
		userClient: client,
		addr:       client.Options().Addr,
		checkNow:   task.NewSignal(),
	}
	if n.addr == "FailoverClient" { // go-redis's stand-in for whichever server is the master.
		n.addr = "sentinel"
	}
	n.ctx, n.retire = context.WithCancel(spans.OfStore(c.Tasks.Context()))
	n.connector.Store(n.connectorFor(0))
	n.setProbeKey("0")
	n.pipeline.init(n)
	n.breaker, _ = breaker.New(c.Breaker, n.breakerChanged) // The Config is already validated.
	return n
}

// Addr returns the node's name in logs and statistics.
func (n *Node) Addr() string { return n.addr }

// Incarnation returns the server that is there now, or nil if none has been identified.
func (n *Node) Incarnation() *Incarnation { return n.incarnation.Load() }

// BreakerClosed reports whether the node's breaker lets ops through.
func (n *Node) BreakerClosed() bool { return n.breaker.State() == breaker.Closed }

// BreakerStats returns a snapshot of the node's breaker.
func (n *Node) BreakerStats() breaker.Stats { return n.breaker.Stats() }

// Failures counts the round trips and checks that have failed.
func (n *Node) Failures() uint64 { return n.failures.Load() }

// ReadOnly reports whether the server takes no deletes. Its entries may then be
// ones that other processes have tried to invalidate.
func (n *Node) ReadOnly() bool { return n.readOnly.Load() }

// FeedUp reports whether the node has a subscription, even one that is late.
func (n *Node) FeedUp() bool { return n.feed.Load() != nil }

// Heard reports whether an invalidation of one of the node's keys would reach
// this process promptly.
func (n *Node) Heard() bool { return n.liveFeed() != nil }

// healthy reports whether the node takes invalidations and has a feed.
func (n *Node) healthy() bool {
	return n.FeedUp() && !n.ReadOnly() && n.BreakerClosed() && !n.common.bypassed.Load()
}

// liveFeed returns the feed of a healthy node whose heartbeat is not late, or nil.
func (n *Node) liveFeed() *feed {
	if f := n.feed.Load(); f != nil && !f.late.Load() && n.healthy() {
		return f
	}
	return nil
}

func (n *Node) retired() bool { return n.ctx.Err() != nil }

// setProbeKey names the probe's key with a hash tag, whose slot the node must own.
func (n *Node) setProbeKey(hashTag string) { n.probeKey.Store(new(n.probeKeyIn(hashTag))) }

func (n *Node) probeKeyIn(hashTag string) string {
	return n.common.Prefix + ":{" + hashTag + "}:probe"
}

func (n *Node) setReadOnly(readOnly bool) {
	was := n.readOnly.Swap(readOnly)
	if was && !readOnly {
		n.common.Events.MayHaveRecovered()
	}
}

func (n *Node) breakerChanged(closed bool) {
	if closed {
		n.common.Logger.Info("tiercache: Redis breaker closed", "node", n.addr)
		n.common.Events.MayHaveRecovered()
	} else {
		n.common.Logger.Warn("tiercache: Redis breaker opened", "node", n.addr)
		n.common.rerouteNow.Raise() // A replica may be taking over.
	}
}

// refusal returns nil if o is worth sending to the node, or else the reason why not.
func (n *Node) refusal(o *Op) error {
	inc := n.incarnation.Load()
	switch {
	case n.common.bypassed.Load():
		return errBypassed
	case inc == nil, !n.FeedUp() && inc.Info().Anonymous():
		return errUnknownServer
	case o.Command == probeCommand:
		return nil
	case !n.BreakerClosed():
		return errBreakerOpen
	case o.Command.Writes && n.ReadOnly():
		return errReadOnly
	case o.Command.Accepts != nil && !o.Command.Accepts(inc):
		return errUnknownServer
	}
	return nil
}

// exec sends cmds in one round trip. Each ends up with its own reply or error.
func (n *Node) exec(ctx context.Context, cmds []redis.Cmder) {
	pipe := n.connector.Load().client.Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // It only appends.
	_, err := pipe.Exec(ctx)
	// A hook may fail a pipeline without marking its commands. Every caller
	// looks at the last command, so the error goes there.
	if last := cmds[len(cmds)-1]; err != nil && last.Err() == nil && !is[redis.Error](err) {
		last.SetErr(err)
	}
}

// execAndDiscard sends cmd only for what that does to go-redis's connections.
func (n *Node) execAndDiscard(cmd redis.Cmder) {
	ctx, cancel := n.connectContext()
	defer cancel()
	n.exec(ctx, []redis.Cmder{cmd})
}

// recordTrip updates the statistics and the node's health after a round trip.
// The breaker counts round trips, however many ops each had.
func (n *Node) recordTrip(err error, took time.Duration, ops int) {
	if n.retired() {
		return
	}
	n.common.latency.Observe(int64(took))
	n.common.batchSizes.Observe(int64(ops))
	switch outcomeOf(err) {
	case Done:
		n.breaker.Record(breaker.Success)
	case Skipped: // The identity check failed, so the server may have changed.
		n.checkNow.Raise()
	case Rejected:
		if !n.noteSharding(err) {
			n.report(err)
		}
		if refusesWrites(err) {
			n.setReadOnly(true)
		}
		n.breaker.Record(breaker.Success)
	case Failed:
		n.failures.Add(1)
		n.report(err)
		n.breaker.Record(breaker.Failure)
	}
}

// report passes err on as a problem, unless it is of our own making.
func (n *Node) report(err error) {
	if !n.retired() && outcomeOf(err) != Skipped {
		n.common.Events.Problem(n.addr, err)
	}
}
