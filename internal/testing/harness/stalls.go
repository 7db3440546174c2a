package harness

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

const (
	stallTick = 10 * time.Millisecond
	// StallAfter is the longest gap between two answered pings that is not a stall.
	// It gives a ping less than half of the store's default Timeout.
	StallAfter = stallTick + 40*time.Millisecond
)

// Stalls records the times when the machine was so busy that even a healthy
// Redis could not be reached. Tests do not count those times against a time
// limit. It finds them by pinging a server of its own through a link. A timer
// would not do, because Go runs timers on time even while other goroutines
// starve.
type Stalls struct {
	mu      sync.Mutex
	last    time.Duration // When a ping was last answered.
	outages []Outage
}

// WatchStalls records stalls until the test ends.
func WatchStalls(tb testing.TB) *Stalls {
	client := redistest.NewLink(tb, redistest.Start(tb).Addr()).Client()
	s, done := &Stalls{last: Clock()}, make(chan struct{})
	tb.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx := tb.Context(); ctx.Err() == nil; time.Sleep(stallTick) {
			if client.Ping(ctx).Err() == nil {
				s.mu.Lock()
				s.outages = s.upToNow()
				s.last = Clock()
				s.mu.Unlock()
			}
		}
	}()
	return s
}

// upToNow returns the stalls so far, including one that has not ended. The
// caller holds the lock.
func (s *Stalls) upToNow() []Outage {
	now := Clock()
	if now-s.last <= StallAfter {
		return s.outages
	}
	name := fmt.Sprint("stalled for ", (now - s.last).Round(stallTick))
	return append(slices.Clip(s.outages), Outage{Fault: Fault{Name: name}, From: s.last, To: now})
}

// All returns the stalls so far, including one that has not ended.
func (s *Stalls) All() []Outage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.upToNow()
}

// During returns how long the machine was stalled between two times.
func (s *Stalls) During(from, to time.Duration) (sum time.Duration) {
	for _, o := range s.All() {
		sum += max(min(o.To, to)-max(o.From, from), 0)
	}
	return sum
}

// PingIsLate reports whether the machine is falling behind, even if not yet by
// enough to count as a stall.
func (s *Stalls) PingIsLate() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Clock()-s.last > StallAfter/2
}
