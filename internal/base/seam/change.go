package seam

import (
	"iter"
	"slices"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Change is what a write invalidates in one cache. It has the same form from the call
// that makes it to the listeners that apply it.
type Change struct {
	Keys []string // Their texts.
	Tags []uint64 // Their hashes.
	All  bool     // It makes the other two needless.
}

// Len returns how many keys and tags ch has, or 1 if it invalidates everything.
func (ch Change) Len() int {
	if ch.All {
		return 1
	}
	return len(ch.Keys) + len(ch.Tags)
}

// Add adds to ch what other invalidates.
func (ch *Change) Add(other Change) {
	ch.Keys, ch.Tags, ch.All = append(ch.Keys, other.Keys...), append(ch.Tags, other.Tags...), ch.All || other.All
}

// Parts splits ch into changes whose Len is at most size.
func (ch Change) Parts(size int) iter.Seq[Change] {
	return func(yield func(Change) bool) {
		if ch.All {
			yield(Change{All: true})
			return
		}
		for keys := range slices.Chunk(ch.Keys, size) {
			if !yield(Change{Keys: keys}) {
				return
			}
		}
		for tags := range slices.Chunk(ch.Tags, size) {
			if !yield(Change{Tags: tags}) {
				return
			}
		}
	}
}

// InEveryZone returns ch with what it takes to reach its keys' times in the other zones: each
// text in UTC, and the tag that an entry has if its own text is in another zone.
func (ch Change) InEveryZone() Change {
	ch.Keys, ch.Tags = slices.Clip(ch.Keys), slices.Clip(ch.Tags)
	for _, text := range ch.Keys {
		utc, hasTime := keys.InUTC(text)
		if hasTime {
			ch.Tags = append(ch.Tags, format.ZoneTag(utc))
		}
		if utc != text {
			ch.Keys = append(ch.Keys, utc)
		}
	}
	return ch
}
