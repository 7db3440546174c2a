package transport

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// When every sender is busy, an op waits for a round trip to end. Close to Redis
// that is soon, and more senders would only make the batches smaller. Further
// away a lane has more senders, and they leave at even intervals. If they left
// together, the next op would still wait a whole round trip.
const (
	minSenders = 2
	maxSenders = 6
	// distancePerSender is how much longer a round trip must be to earn another sender.
	distancePerSender = 500 * time.Microsecond
	// minGap is the shortest interval that Go's timers can keep.
	minGap = time.Millisecond
	// maxGap bounds how long a sender sleeps, and so how late it notices Close.
	maxGap = 50 * time.Millisecond
	// distanceSpan is for how long round trips are collected before older ones are forgotten.
	distanceSpan = time.Second
)

// distance is the shortest recent round trip to a node that carried little. The
// monitor's probe makes one every second. Unlike a mean, the shortest does not
// rise when Redis or this process is busy, when more senders would do harm.
type distance struct {
	shortest atomic.Int64 // Of the current span and the one before.

	mu       sync.Mutex
	spanEnds mono.Time
	inSpan   time.Duration // The shortest in the current span.
}

func (d *distance) observe(at mono.Time, took time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	shortest := d.roundTrip()
	if at >= d.spanEnds {
		shortest = cmp.Or(d.inSpan, math.MaxInt64)
		d.spanEnds, d.inSpan = at.Add(distanceSpan), took
	}
	d.inSpan = min(d.inSpan, took)
	d.shortest.Store(int64(min(shortest, took)))
}

// roundTrip returns zero until one has been observed.
func (d *distance) roundTrip() time.Duration { return time.Duration(d.shortest.Load()) }

// gap returns the least time between two round trips of a lane, unless the second
// is full. It leaves one sender spare, for round trips that take longer.
func (d *distance) gap() time.Duration {
	gap := d.roundTrip() / (maxSenders - 1)
	if gap < minGap {
		return 0
	}
	return min(gap, maxGap)
}

// wantedSenders returns how many senders a busy lane should have. One lane takes
// at most half of the client's connections.
func (n *Node) wantedSenders() int {
	opt := n.userClient.Options()
	connections := opt.PoolSize + max(cmp.Or(opt.PipelinePoolSize, redis.DefaultPipelinePoolSize), 0)
	extra := int(min(n.pipeline.distance.roundTrip()/distancePerSender, maxSenders-minSenders))
	return max(min(minSenders+extra, connections/2), minSenders)
}
