package transport

import (
	"context"
	"sync/atomic"
)

// largeOp is the size in bytes from which an op goes in a lane for large entries.
const largeOp = 16 << 10

// The lanes of a pipeline.
const (
	controlLane    = iota // Invalidations, probes, and whatever else carries no entry.
	smallLane             // Entries below largeOp.
	largeReadLane         // Reads of larger entries.
	largeWriteLane        // Leases and stores of larger entries.

	laneCount
)

// pipeline lets concurrent ops share round trips to one node.
//
// Each of its lanes has a queue and round trips of its own. So an invalidation
// never waits behind reads, and nothing waits behind a large read but another.
// Ops in different lanes, or in different round trips of one lane, may reach Redis
// in any order.
type pipeline struct {
	lanes    [laneCount]lane
	distance distance
	stuck    atomic.Int32 // The senders that are blocked in the client after a timeout.
}

func (p *pipeline) init(n *Node) {
	for i := range p.lanes {
		p.lanes[i].init(n)
	}
}

func (p *pipeline) start() {
	for i := range p.lanes {
		l := &p.lanes[i]
		context.AfterFunc(l.node.ctx, l.stop)
		l.start()
	}
}

// enqueue takes the ops that one call has for this node. They stay together, so
// that they can share a round trip. It never waits: if there is no room, the ops
// are finished at once.
func (p *pipeline) enqueue(ops []*Op) { p.lanes[laneFor(ops)].enqueue(ops) }

// laneFor returns the lane of the heaviest op.
func laneFor(ops []*Op) int {
	chosen := controlLane
	for _, o := range ops {
		switch isLarge := o.knownBytes() >= largeOp; {
		case isLarge && o.Command.Writes:
			return largeWriteLane
		case isLarge:
			return largeReadLane
		case o.Command.Entries != nil || o.Command.Bytes > 0:
			chosen = smallLane
		}
	}
	return chosen
}
