package l2

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/recent"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// mirroredTags is how many of the latest invalidated tags a mirror keeps, at
	// least. It keeps at most twice as many.
	mirroredTags = 10_000
	// maxTagRecords is the most answers to lookups that a mirror keeps.
	maxTagRecords = 10_000
)

// mirror is this process's copy of a cache's generations.
//
// An entry carries the generation that was known when its load began. A Clear
// or a tag touches no entry: it takes a new generation, and so makes the older
// entries that it covers invalid. Every number here only rises, so replies and
// messages may be merged in any order.
//
// The mirror has only the latest tags, so that neither its size nor the time to
// fill it depends on the cache's history. The tags of an older entry are looked
// up in Redis.
type mirror struct {
	// These three are written under mu. An entry without tags is judged without it.
	latest atomic.Int64 // The highest generation known.
	floor  atomic.Int64 // Entries of an earlier generation are invalid.
	// completeFrom is the generation after which tags has every invalidation,
	// apart from those that are still on their way.
	completeFrom atomic.Int64
	// confirmed is the highest generation whose absence from the control key shows
	// that Redis has lost data. One that was only heard on an unbroken feed does
	// not: the server is the same, so the message was about another application's key.
	confirmed atomic.Int64

	mu      sync.RWMutex
	cleared int64 // The generation of the last Clear.
	tags    recent.Tags[int64]
	records map[uint64]tagRecord
}

// rejects reports whether an entry with this generation and these tags is known
// to be invalid. If not, it is valid provided that the mirror covers it.
func (m *mirror) rejects(generation int64, tags []uint64) bool {
	if generation < m.floor.Load() {
		return true
	}
	if len(tags) == 0 {
		return false
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.ContainsFunc(tags, func(tag uint64) bool { return generation < m.tags.Last(tag) })
}

// covers reports whether the mirror has every tag that came after generation.
// Call it after rejects, so that a tag which is forgotten in between counts here.
func (m *mirror) covers(generation int64) bool { return generation >= m.completeFrom.Load() }

// record returns the answer to an earlier lookup of tag, if the mirror has every
// tag that came after it. As with covers, call it after rejects.
func (m *mirror) record(tag uint64) (tagRecord, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	record, ok := m.records[tag]
	return record, ok && m.covers(record.asOf)
}

// keepRecord takes in the answer to a lookup.
func (m *mirror) keepRecord(tag uint64, record tagRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// Otherwise the entry that replaces a rejected one could be too old as well.
	raise(&m.latest, record.asOf)
	if m.records == nil || len(m.records) >= maxTagRecords {
		m.records = map[uint64]tagRecord{}
	}
	m.records[tag] = record
}

// missed notes that tags up to generation may have been invalidated unheard.
func (m *mirror) missed(generation int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	raise(&m.completeFrom, generation)
}

// merge takes in g, and then uses apply to tell the caches what was new. The
// lock covers both steps. So a caller that finds nothing new knows that the
// caches have already been told.
func (m *mirror) merge(g format.Generations, apply func(seam.Change)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	raise(&m.latest, g.Latest)
	raise(&m.floor, g.Floor)

	var newTags []uint64
	for tag, generation := range g.Tags {
		if m.tags.Add(tag, generation, mirroredTags) {
			newTags = append(newTags, tag)
		}
	}
	raise(&m.completeFrom, m.tags.ForgottenUpTo())
	if len(newTags) > 0 {
		apply(seam.Change{Tags: newTags})
	}
	if g.Cleared > m.cleared {
		m.cleared = g.Cleared
		apply(seam.Change{All: true})
	}
}

// confirm notes that the control key has had generation, or may have had it on
// a server that is gone.
func (m *mirror) confirm(generation int64) { raise(&m.confirmed, generation) }

// raise makes n at least to.
func raise(n *atomic.Int64, to int64) {
	for old := n.Load(); old < to && !n.CompareAndSwap(old, to); {
		old = n.Load()
	}
}
