package audit

import (
	"math/rand/v2"
	"sync/atomic"
)

// sampler keeps one of the reads of each period, and gives every read the same chance.
// Taking the first would only ever find the first key that a request reads.
//
// Each read draws a number, and the highest wins. Among n reads, about ln n are in the
// lead at some time, and only those do more than draw.
type sampler struct {
	highest atomic.Uint64
	leader  atomic.Pointer[Sample]
}

// Picks reports whether a read is to call Offer. It takes no lock.
func (s *sampler) Picks() bool {
	drawn, highest := rand.Uint64(), s.highest.Load()
	return drawn > highest && s.highest.CompareAndSwap(highest, drawn)
}

// Offer makes sample the one of this period, unless a later read is picked too.
func (s *sampler) Offer(sample *Sample) { s.leader.Store(sample) }

// take returns the sample of the period that has ended, or nil, and begins the next.
func (s *sampler) take() *Sample {
	sample := s.leader.Swap(nil)
	s.highest.Store(0)
	return sample
}
