package engine

import (
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/stat"
)

// These number the counts in readCounters.frequent.
const (
	shortcutHits = iota
	shortcutAbsences
	otherReads // They are counted there only to pick samples among them.
)

// readCounters counts reads by how they ended. The comments of ReadStats say what each means.
type readCounters struct {
	frequent stat.Counters

	answers [SourceLoader + 1]struct{ fresh, stale, notFound atomic.Uint64 }

	filtered, substituted, overloaded, failed, canceled, peekMisses atomic.Uint64

	mostRead *stat.Top
}

func (n *readCounters) init() { n.mostRead = stat.NewTop() }

// countHit reports whether the read is a sample for mostRead.
func (n *readCounters) countHit(absent bool) (sample bool) {
	count := shortcutHits
	if absent {
		count = shortcutAbsences
	}
	return n.frequent.Inc(count)
}

func (n *readCounters) countAnswer(source Source, stale, absent bool) {
	switch a := &n.answers[source]; {
	case absent:
		a.notFound.Add(1)
	case stale:
		a.stale.Add(1)
	default:
		a.fresh.Add(1)
	}
}

func (n *readCounters) snapshot() ReadStats {
	answers := func(source Source) Answers {
		a := &n.answers[source]
		return Answers{Fresh: a.fresh.Load(), Stale: a.stale.Load(), NotFound: a.notFound.Load()}
	}
	s := ReadStats{
		L1: answers(SourceL1), L2: answers(SourceL2), Loader: answers(SourceLoader),
		Filtered: n.filtered.Load(), Substituted: n.substituted.Load(), Overloaded: n.overloaded.Load(),
		Canceled: n.canceled.Load(), Failed: n.failed.Load(), PeekMisses: n.peekMisses.Load(),
	}
	s.L1.Fresh += n.frequent.Load(shortcutHits)
	s.L1.NotFound += n.frequent.Load(shortcutAbsences)
	return s
}
