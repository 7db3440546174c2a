package transport

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// maxStuck is the most senders of a node that may stay blocked in the client
// after their callers have been told that they timed out, before no more round
// trips are begun. It leaves room for every lane to replace all of its senders
// once, so that one short stall fails only the round trips that it overlaps.
const maxStuck = laneCount * (maxSenders + minSenders)

// runSender makes round trips until one of them times out, or the lane has no
// more use for it.
//
// go-redis does not interrupt a socket when a context ends, so a sender cannot
// be called back from a frozen server. Instead the watchdog finishes its ops
// and has the lane replace it. The stuck one exits when its call returns.
func (l *lane) runSender() {
	n, stuck := l.node, &l.node.pipeline.stuck
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	var ops []*Op
	var bytes int
	var began mono.Time
	watchdog := newWatchdog(n.common.Timeout, func() {
		cancel()
		stuck.Add(1)
		expectLargerReplies(ops, bytes)
		n.recordTrip(errTimeout, n.common.Timeout, len(ops))
		l.tripTimedOut(began, bytes)
		failAll(ops, errTimeout)
	})
	defer watchdog.close()

	for {
		clear(ops)
		ops, bytes = l.take(ops[:0])
		if len(ops) == 0 {
			return
		}
		if stuck.Load() >= maxStuck {
			n.recordTrip(errTimeout, 0, len(ops))
			l.tripEnded(0, 0, 0, false)
			failAll(ops, errTimeout)
			continue
		}
		t := newTrip(n, ops)
		began = mono.Now()
		watchdog.start()
		t.exchange(ctx)
		t.measureReplies() // Even a reply that came too late shows how large entries are.
		if !watchdog.stop() {
			// The ops have gone back to their callers, and must not be touched.
			stuck.Add(-1)
			return
		}
		took := mono.Now().Sub(began)
		n.recordTrip(t.settle(), took, len(ops))
		l.tripEnded(began, took, bytes, t.identityErr == nil)
		for _, o := range ops {
			o.finish()
		}
	}
}

// connectAndRunSender is for a sender that is added while the others are using
// their connections. At a distance, a new connection's handshake could take most
// of a Timeout, so no op is made to wait for it.
func (l *lane) connectAndRunSender() {
	l.node.execAndDiscard(redis.NewStatusCmd(l.node.ctx, "ping"))
	l.mu.Lock()
	l.connecting--
	l.mu.Unlock()
	l.runSender()
}
