package drill

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/cmd/demo/internal/traffic"
)

// timelinePoints is about how many points a run is charted with.
const timelinePoints = 100

// Comparison is how both subjects fared in one scenario.
type Comparison struct {
	Drill            string
	Variant          string // Empty unless the drill has several scenarios.
	About            string
	Length           time.Duration
	Events           []Event
	Plain, Tiercache Result
	Targets          []Target
	Outcome          string // A sentence that says who won.
}

// Title names the drill and its variant.
func (c Comparison) Title() string {
	if c.Variant == "" {
		return c.Drill
	}
	return c.Drill + " (" + c.Variant + ")"
}

// Missed describes the targets that were.
func (c Comparison) Missed() []string {
	var missed []string
	for _, t := range c.Targets {
		if t.Verdict == Missed {
			missed = append(missed, t.String())
		}
	}
	return missed
}

// Event is something that was done to both subjects.
type Event struct {
	At    time.Duration
	Label string
}

// Result is what was measured of one subject.
type Result struct {
	Subject string
	traffic.Tally
	// PerSecond is the requests, over the time until the last one ended.
	PerSecond float64
	// Queries arrived at the database, asking for Keys orders. Peak is the most in any one second.
	Queries, Keys, Peak int
	Timeline            []Point
	Breakers            []Breakers // Empty for plain cache-aside, which has none.

	queries []time.Duration
}

// answeredAfter returns the share that was answered of the reads that were due after a time.
func (r Result) answeredAfter(at time.Duration) float64 {
	var late traffic.Tally
	for _, p := range r.Timeline {
		if p.At > at {
			late.Requests, late.Errors = late.Requests+p.Requests, late.Errors+p.Errors
		}
	}
	return late.Answered()
}

// Point describes the reads that were due since the last point.
type Point struct {
	At time.Duration
	traffic.Tally
	// Queries counts those of the second up to At.
	Queries int
}

// Breakers is the state of a cache's breakers at one moment.
type Breakers struct {
	At            time.Duration
	Redis, Loader breaker.State
}

// recording is a run's raw measurements.
type recording struct {
	plan     traffic.Plan
	samples  []traffic.Sample
	elapsed  time.Duration
	queries  []time.Duration
	keys     int
	breakers []Breakers
}

func (r recording) result(length time.Duration) Result {
	res := Result{
		Tally:     traffic.Sum(r.samples),
		PerSecond: float64(len(r.samples)) / max(r.elapsed, length).Seconds(),
		Queries:   len(r.queries), Keys: r.keys, Peak: peak(r.queries, time.Second),
		Breakers: r.breakers, queries: r.queries,
	}
	sent := 0
	for part := range slices.Chunk(r.samples, max(len(r.samples)/timelinePoints, 1)) {
		sent += len(part)
		at := r.plan.Due(sent)
		from, _ := slices.BinarySearch(r.queries, at-time.Second)
		to, _ := slices.BinarySearch(r.queries, at)
		res.Timeline = append(res.Timeline, Point{At: at, Tally: traffic.Sum(part), Queries: to - from})
	}
	return res
}

// peak returns the most times within one window, wherever that starts. Fixed
// windows would halve a spike that falls on a boundary.
func peak(times []time.Duration, window time.Duration) int {
	most, first := 0, 0
	for last, t := range times {
		for t-times[first] >= window {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}
