package adaptive

import "time"

const (
	// A round takes new calls for roundTime, but no fewer than minCalls and no more than maxCalls.
	roundTime = 50 * time.Millisecond
	minCalls  = 4
	maxCalls  = 256
)

// round is some calls that started one after another, under one limit. They are judged
// together when all have ended. Judging those that end first would favour the quick ones.
type round struct {
	calls   []*Call
	running int
	latest  []*Call // The latest calls since the round began, including those that came too late for it.
	queued  bool    // Some load had to wait for a slot.
}

// Call is a load that is being timed.
type Call struct {
	limit        *Limit
	round        *round // Nil if the call is in none.
	keys         int
	began, ended time.Time
	inFlight     int // When it began.
	discounted   bool
}

// Discount leaves the call out of the reckoning.
func (c *Call) Discount() { c.discounted = true }

// End says that the load has ended.
func (c *Call) End(now time.Time) {
	c.ended = now
	if c.round != nil {
		c.round.running--
	}
	c.limit.pauseAfter(c)
}

func (r *round) full(now time.Time) bool {
	return len(r.calls) >= maxCalls || (len(r.calls) >= minCalls && now.Sub(r.calls[0].began) >= roundTime)
}

func (r *round) add(c *Call) {
	if len(r.latest) == 2*maxCalls {
		r.latest = r.latest[1:]
	}
	r.latest = append(r.latest, c)
	if !r.full(c.began) {
		c.round, r.calls, r.running = r, append(r.calls, c), r.running+1
	}
}

// present returns the calls that show how things stand now, and their mean concurrency.
// That may have risen a long way since the round began.
func (r *round) present() (calls []*Call, concurrency float64) {
	calls = r.latest[len(r.latest)/2:]
	for _, c := range calls {
		concurrency += float64(c.inFlight)
	}
	return calls, concurrency / float64(len(calls))
}

// sampleOf counts a call that is still running at its age, which is less than its latency.
func sampleOf(calls []*Call, now time.Time) sample {
	var s sample
	for _, c := range calls {
		ended := c.ended
		if ended.IsZero() {
			ended = now
		}
		if !c.discounted {
			s.add(ended.Sub(c.began).Seconds(), c.keys)
		}
	}
	return s
}
