package engine

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// Hit is a shortcut past lookUp for its usual outcome, a fresh copy in L1. It counts
// the read, and returns the copy and the time. It returns nil for any other read, and for one
// under a loader's context or WithStrict's, which one look finds.
func (c *Cache) Hit(ctx context.Context, id keys.Identity) (*local.Entry, mono.Time) {
	rd := &c.reader
	if !rd.mayTakeShortcut(ctx) {
		return nil, 0
	}
	now := mono.Now()
	e := rd.local.Servable(id, now)
	if e == nil {
		return nil, 0
	}
	if rd.counters.countHit(e.Absent()) {
		rd.sample(id.ID, now)
	}
	return e, now
}

func (rd *reader) mayTakeShortcut(ctx context.Context) bool {
	return !rd.strict.Load() && !load.IsMarked(ctx)
}

// BeginPart must come before each part's calls of Hit.
func (m *Many) BeginPart(ctx context.Context) {
	m.began, m.hasShortcut = mono.Now(), m.rd.mayTakeShortcut(ctx)
}

// Hit is Cache.Hit for a key of the current part. It leaves the counting to CountHit, since
// the caller may have had the key before.
func (m *Many) Hit(id keys.Identity) *local.Entry {
	if !m.hasShortcut {
		return nil
	}
	return m.rd.local.Servable(id, m.began)
}

// CountHit counts a read that Hit has answered with e.
func (m *Many) CountHit(id keys.ID, e *local.Entry) {
	if m.rd.counters.countHit(e.Absent()) {
		m.rd.sample(id, m.began)
	}
	m.trace.noteHit(e.Absent())
}

// sample counts a read towards the list of the most read keys.
func (rd *reader) sample(id keys.ID, now mono.Time) {
	rd.counters.mostRead.Observe(id.Hash, now, func(b []byte) []byte { return rd.keys.AppendText(b, id) })
}
