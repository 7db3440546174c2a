package local

import (
	"reflect"
	"unsafe"

	"github.com/tiercache/tiercache/internal/value"
)

// record is how every Entry lies in memory: at the head of its value. L1 keeps the two in one
// allocation, so that a hit fetches them together.
type record[V any] struct {
	Entry Entry
	Value V
}

// ValueOf returns the value of an entry, which must come from the Values of the same type.
func ValueOf[V any](e *Entry) *V { return &(*record[V])(unsafe.Pointer(e)).Value }

// Values is all that the engine knows of a cache's value type. It passes a value as an any
// that holds a pointer to it.
type Values struct {
	Type, record reflect.Type
	Plan         *value.Plan
	// New returns an entry whose value is zero. There is no other way to make an Entry.
	New func() *Entry
	// Of is ValueOf.
	Of func(*Entry) any
}

// ValuesOf returns the Values for the type V.
func ValuesOf[V any]() Values {
	return Values{
		Type: reflect.TypeFor[V](), record: reflect.TypeFor[record[V]](), Plan: value.PlanOf(reflect.TypeFor[V]()),
		New: func() *Entry { return &new(record[V]).Entry },
		Of:  func(e *Entry) any { return ValueOf[V](e) },
	}
}
