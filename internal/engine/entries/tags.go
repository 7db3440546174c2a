package entries

import (
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Key is the key of an entry.
type Key struct {
	Value   any
	Text    string
	Variant uint64 // That of its keys.Identity.
}

// tagsOf returns the tags of key's value, or of its absence if value is nil.
func (c *Codec) tagsOf(key Key, value any) (tags []uint64) {
	switch {
	case c.Tags == nil:
	case value == nil:
		tags = c.tagsOfAbsence(key.Value)
	default:
		tags = format.Hashes(c.Tags(key.Value, value))
	}
	if utc, _ := keys.InUTC(key.Text); utc != key.Text {
		tags = append(tags, format.ZoneTag(utc))
	}
	if len(tags) > format.MaxTags {
		return []uint64{format.AnyTag}
	}
	return tags
}

// tagsOfAbsence returns the tags that key would give an empty value. Unless some of those come
// from the key, nothing says which tags its row will have, and so any tag must end the absence.
func (c *Codec) tagsOfAbsence(key any) (tags []uint64) {
	tags = []uint64{format.AnyTag}
	defer func() { _ = recover() }() // Tags may never have expected an empty value.
	empty := reflect.New(c.Values.Type)
	if t := c.Values.Type; t.Kind() == reflect.Pointer {
		empty.Elem().Set(reflect.New(t.Elem()))
	}
	own := format.Hashes(c.Tags(key, empty.Interface()))
	anyKeys := format.Hashes(c.Tags(reflect.New(reflect.TypeOf(key).Elem()).Interface(), empty.Interface()))
	if slices.Equal(own, anyKeys) {
		return tags
	}
	return own
}

// addMissing appends to stored the tags that it lacks, and reports whether there were any.
func addMissing(stored *[]uint64, tags []uint64) (added bool) {
	if len(tags) == 0 || slices.Equal(*stored, tags) {
		return false
	}
	known := slices.Sorted(slices.Values(*stored))
	for _, tag := range tags {
		if _, found := slices.BinarySearch(known, tag); !found {
			*stored = append(*stored, tag)
		}
	}
	return len(*stored) > len(known)
}
