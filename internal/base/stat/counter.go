// Package stat measures a cache without slowing it down.
package stat

import (
	"sync/atomic"
	"unsafe"
)

const (
	cellBits = 6
	golden   = 0x9e3779b97f4a7c15 // 2^64/φ: multiplying by it spreads neighbours apart.
)

// Counters is eight exact counts, numbered from zero, that many cores can raise without
// sharing a cache line. The zero value is ready to use.
type Counters struct {
	cells [1 << cellBits][8]atomic.Uint64 // A cell is as long as a cache line.
}

// SampleEvery is how many calls of Inc there are, on average, to each sample.
const SampleEvery = 1 << 6

// Inc adds one to a count, and reports whether this call is a sample.
func (c *Counters) Inc(count int) (sample bool) {
	// Goroutines have separate stacks, so a local's address tells them apart.
	var local byte
	cell := uint64(uintptr(unsafe.Pointer(&local))>>10) * golden >> (64 - cellBits)
	// No two calls have the same number. Otherwise cells that are used evenly would all
	// take their samples at the same moments, and tell no more than one cell does.
	n := (c.cells[cell][count].Add(1)<<cellBits | cell) * golden
	// Mixing twice keeps traffic that repeats a pattern out of step with the samples.
	return (n^n>>32)*golden < 1<<64/SampleEvery
}

// Load returns a count.
func (c *Counters) Load(count int) uint64 {
	var sum uint64
	for i := range c.cells {
		sum += c.cells[i][count].Load()
	}
	return sum
}
