package local

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/tiercache/tiercache/internal/base/recent"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// recentTags is how many invalidated tags are remembered, at least, for the
	// sake of answers that are on their way to L1. A tagged answer that is
	// overtaken by more than these may be left out of L1.
	recentTags = 50_000
	// bytesPerTag is about what each tag of a copy takes, if no other copy has
	// that tag: its hash, its watchedTag, and what the table and the runtime
	// keep for that.
	bytesPerTag = 176
	// bytesPerTies is the size of a Ties.
	bytesPerTies = 112
)

// invalidationLog records the events that affect copies without naming their
// keys: a Clear, an invalidated tag, and a gap in the feed.
//
// Each event advances the tick and takes constant time. A copy carries the tick
// from before it was asked for, so a read can tell which events came after it.
// Ticks belong to this process. They work before Redis has heard of a write, and
// without Redis.
//
// A tag is remembered for as long as some copy carries it, and otherwise only
// briefly. So no number of other tags evicts a copy, and the memory follows the
// size of L1 and not the number of invalidations.
type invalidationLog struct {
	trustedFrom atomic.Uint64 // The tick of the last Clear or gap.
	lastTag     atomic.Uint64 // The tick at which a tag was last invalidated.
	lastClear   atomic.Uint64 // The tick of the last Clear.
	tick        atomic.Uint64

	mu     sync.RWMutex // It guards what follows, and is held to write the above.
	recent recent.Tags[uint64]
	// watched has the tags of the copies. The pointers are weak because a copy
	// leaves L1 in many ways, and may be in use after it has left.
	watched map[uint64]weak.Pointer[watchedTag]
}

// watchedTag is shared by all the copies that have a tag.
type watchedTag struct {
	// invalidated is a tick after which the tag has not been invalidated.
	invalidated atomic.Uint64
	// The runtime packs smaller objects together, and frees them only together.
	_ uint64
}

// TagSet is the tags of a copy.
type TagSet struct {
	hashes []uint64
	// watched has an element for each hash. It may be read once isWatched is set.
	watched   []*watchedTag
	isWatched atomic.Bool
	// No tag in the set was invalidated between the copy's tick and checkedUpTo.
	// That spares most reads a look at each tag.
	checkedUpTo atomic.Uint64
}

func (l *invalidationLog) addGap() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trustedFrom.Store(l.tick.Add(1))
}

func (l *invalidationLog) addClear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.tick.Add(1)
	l.lastClear.Store(now)
	l.trustedFrom.Store(now)
}

func (l *invalidationLog) addTags(tags []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.tick.Add(1)
	for _, tag := range append(slices.Clip(tags), format.AnyTag) {
		l.recent.Add(tag, now, recentTags)
		if w := l.watched[tag].Value(); w != nil {
			w.invalidated.Store(now)
		}
	}
	// This comes last, so a reader that sees it also sees the tags above.
	l.lastTag.Store(now)
}

// watch has the log remember tags for as long as the set is in use. It is called
// before their copy enters L1.
func (l *invalidationLog) watch(tags *TagSet) {
	if tags.isWatched.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if tags.isWatched.Load() {
		return
	}
	if l.watched == nil {
		l.watched = map[uint64]weak.Pointer[watchedTag]{}
	}
	tags.watched = make([]*watchedTag, len(tags.hashes))
	for i, tag := range tags.hashes {
		w := l.watched[tag].Value()
		if w == nil {
			w = new(watchedTag)
			w.invalidated.Store(l.lastInvalidationLocked(tag))
			l.watched[tag] = weak.Make(w)
			runtime.AddCleanup(w, l.unwatch, tag)
		}
		tags.watched[i] = w
	}
	tags.isWatched.Store(true)
}

// unwatch runs after the last copy with tag has been collected. A new copy may
// have the same tag by then.
func (l *invalidationLog) unwatch(tag uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched[tag].Value() == nil {
		delete(l.watched, tag)
	}
}

// lastInvalidationLocked returns a tick after which tag has not been invalidated.
func (l *invalidationLog) lastInvalidationLocked(tag uint64) uint64 {
	return max(l.recent.Last(tag), l.recent.ForgottenUpTo())
}

// hasTagSince reports whether one of tags may have been invalidated after tick.
func (l *invalidationLog) hasTagSince(tick uint64, tags *TagSet) bool {
	tick = max(tick, tags.checkedUpTo.Load())
	lastTag := l.lastTag.Load()
	if tick >= lastTag {
		return false
	}
	if !tags.isWatched.Load() {
		l.mu.RLock()
		defer l.mu.RUnlock()
		return slices.ContainsFunc(tags.hashes, func(tag uint64) bool { return tick < l.lastInvalidationLocked(tag) })
	}
	if slices.ContainsFunc(tags.watched, func(w *watchedTag) bool { return tick < w.invalidated.Load() }) {
		return true
	}
	tags.checkedUpTo.Store(lastTag)
	return false
}
