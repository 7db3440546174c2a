// Package json stores a cache's values as JSON, with encoding/json, for those who want to read
// the entries in Redis. Unlike the default codec, it is not exact.
package json

import (
	"reflect"

	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/tiered"
)

// New returns the codec for V. Unexported fields and those tagged `json:"-"` come back zero, and
// a number in an interface comes back as a float64. The cache warns of a value that changes.
//
// An entry is a miss if the fields of V or their tags, at any depth, were not the same for its writer.
func New[V any]() tiered.Codec[V] {
	return &codecs.Described[V]{Erased: codecs.StandardJSON(reflect.TypeFor[V]())}
}
