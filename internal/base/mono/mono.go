// Package mono reads the monotonic clock as a single word, at half the cost of
// time.Now, with arithmetic that saturates so that any duration is usable.
package mono

import (
	"math"
	"time"
)

// Time is an instant in this process. Zero has no special meaning, and inside
// a testing/synctest bubble every instant is negative.
type Time int64

const (
	// Never is later than every other instant.
	Never Time = math.MaxInt64
	// LongAgo is earlier than every other instant.
	LongAgo Time = math.MinInt64
)

var origin = time.Now()

// Now returns the current instant.
func Now() Time { return Time(time.Since(origin)) }

// Add returns t+d, or the nearest instant that exists.
func (t Time) Add(d time.Duration) Time {
	sum := t + Time(d)
	switch {
	case d > 0 && sum < t:
		return Never
	case d < 0 && sum > t:
		return LongAgo
	}
	return sum
}

// Sub returns t-u, or the nearest duration that exists.
func (t Time) Sub(u Time) time.Duration {
	d := time.Duration(t - u)
	switch {
	case t > u && d < 0:
		return math.MaxInt64
	case t < u && d > 0:
		return math.MinInt64
	}
	return d
}
