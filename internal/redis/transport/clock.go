package transport

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// ClockSlack is how far apart two servers' clocks may be and still count as
// agreeing. An entry stamped by a clock that is further ahead has an unknown age.
const ClockSlack = time.Second

// clockReading bounds the skew of a server's clock: its time minus ours, in µs.
// The exact skew is unknown, since the server read its clock at some moment
// during a round trip.
type clockReading struct {
	minSkew, maxSkew int64
	asked            mono.Time
	told             int64 // The server's time, in µs.
}

// readClock takes the time that a server told between asked and answered.
func readClock(told time.Time, asked, answered mono.Time) clockReading {
	const rounding = 2 // Each of the two clocks is cut to whole µs.
	return clockReading{
		minSkew: told.UnixMicro() - int64(answered)/1e3 - rounding,
		maxSkew: told.UnixMicro() - int64(asked)/1e3 + rounding,
		asked:   asked,
		told:    told.UnixMicro(),
	}
}

// nodeClock follows the clocks that have stamped a node's entries: that of its
// server, and those of the servers that had its slots before. If the present
// clock is behind one of them, entries look younger than they are, and would
// outlive their TTL.
type nodeClock struct {
	mu    sync.Mutex
	known bool
	skew  int64 // One of those clocks was at least this far ahead of ours, in µs.
}

// fellBack takes in a reading, and reports whether it is behind those clocks.
func (c *nodeClock) fellBack(r clockReading) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	fell := c.known && r.maxSkew < c.skew-ClockSlack.Microseconds()
	c.known, c.skew = true, r.minSkew
	return fell
}

// latest returns the latest time, in µs, that any of those clocks can have shown
// by now, given a reading that fellBack has not taken in yet. A clock that is
// more than ClockSlack ahead is left to fellBack.
func (c *nodeClock) latest(r clockReading) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ahead := c.skew - r.maxSkew; c.known && ahead > 0 && ahead <= ClockSlack.Microseconds() {
		return r.told + ahead
	}
	return r.told
}

// inherit notes that entries have come from another node. Only the goroutine
// that follows the cluster calls it, so holding both locks cannot deadlock.
func (c *nodeClock) inherit(from *nodeClock) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.known && (!c.known || from.skew > c.skew) {
		c.known, c.skew = true, from.skew
	}
}
