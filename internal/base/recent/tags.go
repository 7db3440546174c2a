// Package recent remembers when the latest tags were invalidated, in bounded
// memory and constant time for each.
package recent

// Tags maps the hashes of tags to when each was last invalidated. T counts
// upwards from 1: it is a generation or a tick. The zero value is empty. It is
// not safe for concurrent use.
type Tags[T int64 | uint64] struct {
	// Once newer is full it becomes older, and what older held is forgotten.
	newer, older map[uint64]T
	// These are the latest moments in newer, in older, and among what is forgotten.
	newerUpTo, olderUpTo, forgottenUpTo T
}

// Add notes that tag was invalidated at the given moment, and reports whether
// that is news. The table keeps at least the last limit tags, and at most twice that.
func (t *Tags[T]) Add(tag uint64, at T, limit int) bool {
	if at <= t.Last(tag) {
		return false
	}
	if len(t.newer) >= limit {
		clear(t.older)
		t.newer, t.older = t.older, t.newer
		t.newerUpTo, t.olderUpTo, t.forgottenUpTo = 0, t.newerUpTo, max(t.forgottenUpTo, t.olderUpTo)
	}
	if t.newer == nil {
		t.newer = map[uint64]T{}
	}
	t.newer[tag], t.newerUpTo = at, max(t.newerUpTo, at)
	return true
}

// Last returns when tag was last invalidated, or zero if that is not remembered.
func (t *Tags[T]) Last(tag uint64) T {
	if at, ok := t.newer[tag]; ok {
		return at
	}
	return t.older[tag]
}

// ForgottenUpTo returns the moment after which every added tag is remembered.
func (t *Tags[T]) ForgottenUpTo() T { return t.forgottenUpTo }

// Latest returns the latest moment that was added, or zero.
func (t *Tags[T]) Latest() T { return max(t.newerUpTo, t.olderUpTo, t.forgottenUpTo) }
