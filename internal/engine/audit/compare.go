package audit

import (
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/value"
)

// places are parts of an answer. Each is a path of Go field names, such as "Items[].Price",
// or one of the two below. They hold no part of a value, so they are safe to log.
type places []string

const (
	existence  = "?" // Whether there is a row at all.
	wholeValue = ""
)

// compare returns the places at which two answers differ.
//
// Both have been through the codec, so what that loses is missing from both. Their bytes
// are not compared, because a codec may write a map in any order. Nor does the order of a list
// count. A query without ORDER BY may give one order for hours and then another, and so
// repeating the load would not show that the order means nothing.
func compare(a, b *Answer) places {
	switch {
	case a.Absent != b.Absent:
		return places{existence}
	case a.Absent:
		return nil
	}
	var found places
	for _, d := range value.PlanOf(reflect.TypeOf(a.Value).Elem()).Compare(a.Value, b.Value) {
		found = append(found, d.Path)
	}
	return found
}

// cover reports whether place is one of p, or lies inside one of them.
func (p places) cover(place string) bool {
	return slices.ContainsFunc(p, func(outer string) bool {
		if outer == existence || place == existence {
			return outer == existence
		}
		return value.Covers(outer, place)
	})
}

// outside returns those of p that others do not cover.
func (p places) outside(others places) places {
	return slices.DeleteFunc(slices.Clone(p), others.cover)
}

// describe words how a cached answer that is wrong at p differs from the loader's.
func (p places) describe(cachedAbsence bool) string {
	switch {
	case cachedAbsence:
		return "the row exists, but was cached as not found"
	case p.cover(existence):
		return "the row no longer exists"
	default:
		return "the value differs" + p.where()
	}
}

// where returns words such as " at Price, Stock", or none for the value as a whole.
func (p places) where() string {
	const shown = 8
	switch {
	case p.cover(wholeValue):
		return ""
	case len(p) > shown:
		return " at " + strings.Join(p[:shown], ", ") + " and more"
	default:
		return " at " + strings.Join(p, ", ")
	}
}
