package transport

import (
	"cmp"
	"sync/atomic"
	"time"
)

// A round trip that is too large for the Timeout would time out on every retry.
// This file has the limits that prevent that, and the three things that adapt them:
//
//   - A cache's EntrySizes says how many bytes a read is likely to bring.
//   - A lane's tripSizer says how many bytes the network carries in good time.
//   - What a write costs Redis cannot be seen in its reply, so whoever retries
//     writes keeps a RetrySizer, which finds a number of ops by trial.
const (
	// MaxTripOps is the most ops in one round trip.
	MaxTripOps = 1024
	// The most bytes of values in one round trip, sent and received, starts at
	// firstTripBytes and stays between the other two.
	minTripBytes   = 64 << 10
	firstTripBytes = 1 << 20
	maxTripBytes   = 2 << 20
	// unknownEntryBytes is the size assumed for an entry of a cache that has shown none.
	unknownEntryBytes = 64 << 10
	// shrinkFactor divides the size of a round trip that has timed out.
	shrinkFactor = 4
	// minOpsToShrink is the smallest round trip whose timeout is blamed on its replies.
	minOpsToShrink = 64
)

// EntrySizes estimates the size of one cache's entries, from those that are read
// and written. The zero value knows none yet. Concurrent updates may overwrite
// each other, which does an estimate no harm.
type EntrySizes struct {
	mean   atomic.Int64 // Zero until an entry has been seen.
	misses atomic.Int32 // Until then, the round trips that found nothing.
	// suspected is a size that would explain a recent timeout. It fades with each round trip.
	suspected atomic.Int64
}

// expected returns the size to allow for. While no entry has been seen, it
// starts high and falls with each round trip, since the cache may be empty.
func (s *EntrySizes) expected() int {
	size := s.mean.Load()
	if size == 0 {
		size = unknownEntryBytes >> (2 * s.misses.Load())
	}
	return int(max(size, s.suspected.Load()))
}

// observe takes in some entries, or a round trip that found none. The estimate
// rises at once and falls slowly, because one that is too low costs a timeout.
func (s *EntrySizes) observe(entries, bytes int) {
	if suspected := s.suspected.Load(); suspected > 0 {
		s.suspected.Store(7 * suspected / 8)
	}
	if entries > 0 {
		size := int64(bytes / entries)
		s.mean.Store(max(size, (7*s.mean.Load()+size)/8))
	} else if s.mean.Load() == 0 && s.expected() > 0 {
		s.misses.Add(1)
	}
}

// expectLargerReplies follows a round trip that got no reply in time. The reply may
// be too large ever to arrive and be measured, so the estimates are raised until
// only a fraction of those ops would fit. bytes is the size that was expected.
func expectLargerReplies(ops []*Op, bytes int) {
	if len(ops) < minOpsToShrink {
		return
	}
	size := int64(shrinkFactor * max(bytes, firstTripBytes) / len(ops))
	for _, o := range ops {
		if s := o.Command.Entries; s != nil && o.Command.Verb == Get {
			s.suspected.Store(max(s.suspected.Load(), size))
		}
	}
}

// expectedBytes returns how many bytes to allow for o in a round trip.
func (o *Op) expectedBytes() int {
	if s := o.Command.Entries; s != nil && o.Value == nil {
		return s.expected()
	}
	return len(o.Value) + o.Command.Bytes
}

// knownBytes is expectedBytes without its guesses. A guess is no reason to refuse
// a read, or to count it as large.
func (o *Op) knownBytes() int {
	if s := o.Command.Entries; s != nil && o.Value == nil {
		return int(s.mean.Load())
	}
	return len(o.Value) + o.Command.Bytes
}

// tripSizer finds how many bytes a lane's round trips can carry. It learns only
// from those that were at least half full. The zero value starts at firstTripBytes.
type tripSizer struct{ bytes int }

func (s *tripSizer) limit() int { return cmp.Or(s.bytes, firstTripBytes) }

// answered follows a round trip of so many bytes that ended in time. transfer is
// how much longer it took than a small one would have, and budget how much longer it may.
func (s *tripSizer) answered(bytes int, transfer, budget time.Duration) {
	limit := s.limit()
	if 2*bytes < limit {
		return
	}
	fits := float64(bytes) * float64(budget) / float64(max(transfer, 1))
	// One round trip moves the limit only a little, because it may have been unlucky.
	next := int(min(max(fits, float64(limit-limit/4)), float64(limit+limit/8)))
	s.bytes = min(max(next, minTripBytes), maxTripBytes)
}

// timedOut follows one that did not. Round trips that time out together lower
// the limit only once.
func (s *tripSizer) timedOut(bytes int) {
	if 2*bytes >= s.limit() {
		s.bytes = max(min(s.limit(), bytes/shrinkFactor), minTripBytes)
	}
}

// RetrySizer says how many ops to pass to one call of Run when working through
// a backlog. The zero value starts at MaxTripOps. It is for one goroutine.
type RetrySizer struct{ size int }

// Size returns how many ops to send next.
func (s *RetrySizer) Size() int { return cmp.Or(s.size, MaxTripOps) }

// TimedOut follows a call with so many ops that failed after a whole Timeout.
func (s *RetrySizer) TimedOut(ops int) { s.size = max(ops/shrinkFactor, 1) }

// Grow follows any other call, and raises the size by about an eighth.
func (s *RetrySizer) Grow() {
	size := s.Size()
	s.size = min(size+size/8+1, MaxTripOps)
}
