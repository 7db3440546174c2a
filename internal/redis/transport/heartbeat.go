package transport

import (
	"context"
	"time"
)

// heartbeatInterval is the longest that a feed goes without a heartbeat.
const heartbeatInterval = 250 * time.Millisecond

// heartbeat is one PING on a feed's own connection, or one echo. Its answer comes
// behind every message that was published before it.
type heartbeat struct {
	done     chan struct{}
	answered bool // Set before done is closed.
}

func newHeartbeat() *heartbeat { return &heartbeat{done: make(chan struct{})} }

// wait reports whether the heartbeat was answered within Timeout, and before ctx ended.
func (h *heartbeat) wait(ctx context.Context) bool {
	select {
	case <-h.done:
		return h.answered
	case <-ctx.Done():
		return false
	}
}

func (h *heartbeat) finish(answered bool) {
	h.answered = answered
	close(h.done)
}

// requestHeartbeat returns a heartbeat that will be sent after this call began.
// It reports false if the feed is late, since the caller would wait in vain.
func (f *feed) requestHeartbeat() (*heartbeat, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.late.Load() {
		return nil, false
	}
	if f.nextHeartbeat == nil {
		f.nextHeartbeat = newHeartbeat()
		f.heartbeatWanted.Raise()
	}
	return f.nextHeartbeat, true
}

// takeHeartbeat returns the requested heartbeat, or else one that nobody waits for.
func (f *feed) takeHeartbeat() *heartbeat {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.nextHeartbeat
	f.nextHeartbeat = nil
	if h == nil {
		return newHeartbeat()
	}
	return h
}

// markLate refuses further requests, and then fails the one that is waiting. In
// this order, none is left without an outcome.
func (f *feed) markLate() {
	f.late.Store(true)
	f.takeHeartbeat().finish(false)
}

// sendHeartbeats runs until the feed ends, and then closes it. Only one
// heartbeat is in flight at a time, so all who ask meanwhile share the next.
func (f *feed) sendHeartbeats() {
	var inFlight *heartbeat
	// A late heartbeat does not end the feed: no message is lost while the
	// connection stands. It only stops readers from relying on the feed.
	watchdog := newWatchdog(f.node.common.Timeout, func() {
		f.markLate()
		inFlight.finish(false)
	})
	ticker := time.NewTicker(heartbeatInterval)
	defer func() {
		ticker.Stop()
		watchdog.close()
		f.stop()
		f.markLate()
		f.close()
	}()
	for {
		select {
		case <-f.heartbeatWanted:
		case <-ticker.C:
		case <-f.ctx.Done():
			return
		}
		inFlight = f.takeHeartbeat()
		watchdog.start()
		answered := f.ping()
		if watchdog.stop() {
			inFlight.finish(answered)
		}
		if !answered {
			return
		}
		if f.late.Swap(false) {
			f.node.common.Events.MayHaveRecovered()
		}
	}
}

// ping waits for the answer for as long as the feed lasts.
func (f *feed) ping() bool {
	var err error
	var lost <-chan time.Time
	if f.uncounted {
		// If the pool has moved to another server, the feed may still get messages, but no echo.
		err, lost = f.sendEcho(), time.After(f.maxSilence())
	} else {
		err = f.sub.Ping(f.ctx)
	}
	if err != nil {
		f.fail(err)
		return false
	}
	select {
	case <-f.pong:
		return true
	case <-lost:
		f.fail(errNoEcho)
		return false
	case <-f.ctx.Done():
		return false
	}
}
