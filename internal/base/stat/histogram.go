package stat

import (
	"slices"
	"sync/atomic"
	"time"
)

// Histogram counts whole numbers in fixed buckets.
type Histogram struct {
	bounds []int64
	unit   float64 // How many observed units make a reported one.
	counts []atomic.Uint64
	sum    atomic.Int64
}

// Buckets is a Histogram's state at one moment.
type Buckets struct {
	Bounds []float64
	Counts []uint64
	Sum    float64
}

// NewLatency returns a histogram that observes nanoseconds and reports seconds.
func NewLatency() *Histogram {
	const µs, ms, s = int64(time.Microsecond), int64(time.Millisecond), int64(time.Second)
	return newHistogram(float64(s), 100*µs, 250*µs, 500*µs, ms, 2500*µs, 5*ms, 10*ms, 25*ms, 50*ms,
		100*ms, 250*ms, 500*ms, s, 2500*ms, 5*s, 10*s)
}

// NewSizes returns a histogram for the number of keys in a batch.
func NewSizes() *Histogram {
	return newHistogram(1, 1, 2, 5, 10, 25, 50, 100, 250, 500, 1000)
}

func newHistogram(unit float64, bounds ...int64) *Histogram {
	return &Histogram{bounds: bounds, unit: unit, counts: make([]atomic.Uint64, len(bounds)+1)}
}

// Observe counts v.
func (h *Histogram) Observe(v int64) {
	i, _ := slices.BinarySearch(h.bounds, v)
	h.counts[i].Add(1)
	h.sum.Add(v)
}

// Buckets returns what has been observed. The last count is for values above
// every bound.
func (h *Histogram) Buckets() Buckets {
	b := Buckets{Sum: float64(h.sum.Load()) / h.unit}
	for _, bound := range h.bounds {
		b.Bounds = append(b.Bounds, float64(bound)/h.unit)
	}
	for i := range h.counts {
		b.Counts = append(b.Counts, h.counts[i].Load())
	}
	return b
}
