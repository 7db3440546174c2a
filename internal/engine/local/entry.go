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
	// Tags is nil if the entry has none.
	Tags *TagSet
	// Variant is that of the key which the entry answers. Keys with one ID share a
	// place in L1, but never an entry.
	Variant uint64
	// Absent says that there is no such row.
	Absent bool

	// LoadedAt is when the entry's load began.
	LoadedAt mono.Time
	// Deadline is a limit that no stale window passes.
	Deadline mono.Time
}

// Cacheable reports whether e may be kept at all. An entry that may not is still
// given to the callers who were waiting for its load.
func (e *Entry) Cacheable() bool { return e.Deadline > e.LoadedAt }

// Moment is what a read notes before it asks Redis or the loader. The answer may
// not reflect what was invalidated after that.
type Moment struct {
	At mono.Time
	// Tick orders the moment among Clears, invalidated tags and gaps in the feed.
	Tick uint64
}
