package transport

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	errShed      skipped = "more reads are queued than can be sent within the timeout"
	errAbandoned skipped = "the caller has stopped waiting"
)

const (
	// maxQueued is the most ops that may wait in a lane.
	maxQueued = 1 << 18
	// warnAgainAfter is the shortest time between two warnings that a lane sheds reads.
	warnAgainAfter = time.Minute
)

// lane is a queue of ops, with the senders that make its round trips. A free
// sender leaves with whatever is queued, so batches form only under load.
//
// What may join the queue is decided in refusalLocked, and when it leaves in take.
type lane struct {
	node *Node

	mu      sync.Mutex
	work    sync.Cond // Signalled when a sender may have something to take.
	queue   queue
	sizer   tripSizer
	stopped bool

	senders    int           // Not counting those that are stuck.
	connecting int           // How many of them are still waiting for a connection.
	inFlight   int           // How many of them are on a round trip.
	pacing     bool          // One of them is waiting for the time to leave.
	leftAt     mono.Time     // When the last round trip began.
	tripTime   time.Duration // How long round trips have taken lately.
	// turnTime is how long a goroutine has lately waited for a processor, while the queue was long.
	turnTime   time.Duration
	timingTurn bool
	// lastAnswered is when the latest round trip that Redis has answered began.
	lastAnswered mono.Time
	timingOut    bool // Redis has answered none since the last timeout.
	nextWarning  mono.Time
}

func (l *lane) init(n *Node) {
	l.node = n
	l.work.L = &l.mu
}

func (l *lane) start() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addSendersLocked(minSenders, l.runSender)
}

// addSendersLocked starts goroutines until the lane has so many senders.
func (l *lane) addSendersLocked(want int, run func()) {
	for l.senders < want && l.node.common.Tasks.Go(run) {
		l.senders++
	}
}

func (l *lane) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.queue.failAll(errRetired)
	l.work.Broadcast()
}

func (l *lane) enqueue(ops []*Op) {
	l.mu.Lock()
	err := l.refusalLocked(ops)
	if err == nil {
		l.queue.push(ops, l.sizer.limit())
		l.followDistanceLocked()
	}
	warn := errors.Is(err, errShed) && l.mayWarnLocked()
	l.mu.Unlock()

	if err == nil {
		l.work.Signal()
		return
	}
	if warn {
		l.node.common.Logger.Warn("tiercache: more is read from Redis than it can send within the Timeout, so some reads skip it",
			"node", l.node.addr, "large_values", l == &l.node.pipeline.lanes[largeReadLane])
	}
	failAll(ops, err)
}

// refusalLocked returns why ops may not join the queue, or nil.
func (l *lane) refusalLocked(ops []*Op) error {
	switch {
	case l.stopped:
		return errRetired
	case l.queue.ops+len(ops) > maxQueued:
		return errQueueFull
	case isRead(ops[0].Command) && l.isBehindLocked():
		// Only reads are shed. A write has to be made anyway, and the limiter
		// already bounds the leases.
		return errShed
	}
	return nil
}

func isRead(c *Command) bool { return c.Verb == Get || (c.Bytes > 0 && !c.Writes) }

// isBehindLocked reports whether a call that came now would wait for more than a Timeout
// before it was sent, and Redis or the network is to blame. If this process is short of CPU,
// a load would be no quicker.
func (l *lane) isBehindLocked() bool {
	rounds := l.queuedRoundsLocked()
	return rounds >= 1 && rounds*float64(l.tripTime) > float64(l.node.common.Timeout) && !l.lacksCPULocked()
}

// lacksCPULocked reports whether the queue is long, and waits for a processor could account for its round trips' time.
func (l *lane) lacksCPULocked() bool {
	return l.queuedRoundsLocked() >= 1 && graceTurns*l.turnTime > max(l.tripTime, l.node.common.Timeout/10)
}

// queuedRoundsLocked returns how many round trips each sender has ahead of it.
func (l *lane) queuedRoundsLocked() float64 {
	return l.queue.trips / float64(max(l.senders, minSenders))
}

// timeTurn measures one pass through the scheduler's queue.
func (l *lane) timeTurn() {
	began := mono.Now()
	runtime.Gosched()
	took := mono.Now().Sub(began)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turnTime, l.timingTurn = max(took, l.turnTime-l.turnTime/8), false
}

func (l *lane) mayWarnLocked() bool {
	now := mono.Now()
	if now < l.nextWarning {
		return false
	}
	l.nextWarning = now.Add(warnAgainAfter)
	return true
}

// followDistanceLocked adds senders if ops have to wait for one, and Redis is far
// enough for more to help.
func (l *lane) followDistanceLocked() {
	if l.inFlight < l.senders || l.timingOut {
		return
	}
	if before, want := l.senders, l.node.wantedSenders(); before < want {
		l.addSendersLocked(want, l.connectAndRunSender)
		l.connecting += l.senders - before
	}
}

// take waits for ops, and appends one round trip's worth to dst. It returns none
// if the sender is to exit, because the lane has stopped or needs fewer senders.
func (l *lane) take(dst []*Op) (ops []*Op, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(dst) == 0 {
		if l.stopped || (l.senders-l.connecting > minSenders && l.senders > l.node.wantedSenders()) {
			l.senders--
			l.work.Signal() // This sender may have been woken for an op.
			return nil, 0
		}
		if l.awaitTurnLocked() {
			dst, bytes = l.queue.take(dst, l.sizer.limit())
		}
	}
	l.inFlight++
	if !l.timingTurn && l.queuedRoundsLocked() >= 0.5 {
		l.timingTurn = l.node.common.Tasks.Go(l.timeTurn)
	}
	if len(l.queue.calls) > 0 {
		l.followDistanceLocked()
		l.work.Signal() // Another sender can take the rest.
	}
	return dst, bytes
}

// awaitTurnLocked reports whether a round trip should begin now. If not, it
// returns false once that may have changed.
func (l *lane) awaitTurnLocked() bool {
	hasFullTrip := l.queue.trips >= 1
	if len(l.queue.calls) == 0 || (l.pacing && !hasFullTrip) {
		l.work.Wait()
		return false
	}
	gap := l.node.pipeline.distance.gap()
	if gap == 0 {
		return true
	}
	now := mono.Now()
	if wait := l.leftAt.Add(gap).Sub(now); wait > 0 && l.inFlight > 0 && !hasFullTrip {
		l.pacing = true
		l.mu.Unlock()
		time.Sleep(wait)
		l.mu.Lock()
		l.pacing = false
		return false
	}
	l.leftAt = now
	return true
}

// tripEnded takes in a round trip of so many bytes that did not time out.
func (l *lane) tripEnded(began mono.Time, took time.Duration, bytes int, answered bool) {
	distance := &l.node.pipeline.distance
	if answered && bytes < largeOp {
		distance.observe(began, took)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	if !answered {
		return
	}
	l.lastAnswered, l.timingOut = max(l.lastAnswered, began), false
	if took > l.node.common.Timeout { // The watchdog has found this process to be the slow one.
		return
	}
	l.tripTime += (took - l.tripTime) / 4
	// The transfer may take half of what is left of the Timeout after the shortest round trip.
	least := distance.roundTrip()
	l.sizer.answered(bytes, took-least, (l.node.common.Timeout-least)/2)
}

// tripTimedOut gives up on the sender of a round trip of so many bytes.
func (l *lane) tripTimedOut(began mono.Time, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight--
	l.senders--
	l.sizer.timedOut(bytes)
	if l.lastAnswered <= began && !l.lacksCPULocked() {
		// The queued ops have been waiting for this node too. Sending them now
		// could cost their callers a second Timeout.
		l.timingOut = true
		l.queue.failAll(errTimeout)
	}
	// No watchdog guards a sender that is connecting, so the queue must not depend on one.
	l.addSendersLocked(minSenders+l.connecting, l.runSender)
}
