package local

import (
	"github.com/tiercache/tiercache/internal/base/mono"
)

// Entry is a decoded value or an absence. It does not change once it is shared. Its value
// follows it in memory: see Values.
type Entry struct {
	// The fields that a hit looks at come first, so that they share a cache line.

	// FreshUntil is when the entry expires.
	FreshUntil mono.Time
	// TrustedUntil is when Redis must be asked again, in case this process has
	// missed an invalidation without noticing.
	TrustedUntil mono.Time
	// Tick is that of the Moment before the entry was asked for.
	Tick uint64
	// Ties is nil if the entry has neither tags nor inputs.
	Ties *Ties
	// Variant is that of the key which the entry answers. Keys with one ID share a
	// place in L1, but never an entry.
	Variant uint64
	// Digest stands for the value, its type and its Version. It stays the same if the
	// value is loaded again unchanged.
	Digest uint64

	// LoadedAt is when the entry's load began.
	LoadedAt mono.Time
	// Deadline is a limit that no stale window passes.
	Deadline mono.Time
}

// These digests stand for no payload. Any other is odd.
const (
	AbsenceDigest    = 0
	UnstorableDigest = 2
)

// Absent reports whether e says that there is no such row.
func (e *Entry) Absent() bool { return e.Digest == AbsenceDigest }

// EndBy gives e a deadline, unless it has an earlier one.
func (e *Entry) EndBy(deadline mono.Time) {
	e.FreshUntil, e.Deadline = min(e.FreshUntil, deadline), min(e.Deadline, deadline)
}

// Cacheable reports whether e may be kept at all. An entry that may not is still
// given to the callers who were waiting for its load.
func (e *Entry) Cacheable() bool {
	return e.Deadline > e.LoadedAt && (!e.Absent() || e.FreshUntil > e.LoadedAt)
}

// Moment is what a read notes before it asks Redis or the loader. The answer may
// not reflect what was invalidated after that.
type Moment struct {
	At mono.Time
	// Tick orders the moment among Clears, invalidated tags and gaps in the feed.
	Tick uint64
}
