package entries

import (
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/base/seam"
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
	classes := c.classes()
	switch {
	case c.Tags == nil:
	case value == nil:
		tags = c.tagsOfAbsence(key.Value, classes)
	default:
		tags = hashesOf(c.Tags(key.Value, value), classes)
	}
	if classes != nil {
		tags = append(tags, classes.OfKey(key.Text)...)
	}
	if utc, _ := keys.InUTC(key.Text); utc != key.Text {
		tags = append(tags, format.ZoneTag(utc))
	}
	if len(tags) > format.MaxTags {
		return []uint64{format.AnyTag}
	}
	return tags
}

func (c *Codec) classes() seam.Classes {
	if c.Classes == nil {
		return nil
	}
	return c.Classes()
}

// HasOtherSpellings reports whether the database may find a row of another spelling by a key's text.
func (c *Codec) HasOtherSpellings(key string) bool {
	classes := c.classes()
	return classes != nil && len(classes.OfKey(key)) > 0
}

// hashesOf returns the tags' hashes, and those of their classes unless classes is nil.
func hashesOf(tags []string, classes seam.Classes) []uint64 {
	hashes := format.Hashes(tags)
	if classes != nil {
		for _, tag := range tags {
			hashes = append(hashes, classes.OfTag(tag)...)
		}
	}
	return hashes
}

// tagsOfAbsence returns the tags that key would give an empty value. Unless some of those come
// from the key, nothing says which tags its row will have, and so any tag must end the absence.
func (c *Codec) tagsOfAbsence(key any, classes seam.Classes) (tags []uint64) {
	tags = []uint64{format.AnyTag}
	defer func() { _ = recover() }() // Tags may never have expected an empty value.
	empty := reflect.New(c.Values.Type)
	if t := c.Values.Type; t.Kind() == reflect.Pointer {
		empty.Elem().Set(reflect.New(t.Elem()))
	}
	own := c.Tags(key, empty.Interface())
	anyKeys := c.Tags(reflect.New(reflect.TypeOf(key).Elem()).Interface(), empty.Interface())
	if slices.Equal(own, anyKeys) {
		return tags
	}
	return hashesOf(own, classes)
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
