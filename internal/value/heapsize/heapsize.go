// Package heapsize estimates the memory that a value refers to. The length of
// its encoding would be a poor guide: "1," in JSON is 8 bytes in a []int, and
// about 50 in a map.
package heapsize

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"
)

// Of returns the bytes reachable from *v, not counting *v itself.
func Of(v any) int64 {
	var w walker
	return w.beyond(reflect.ValueOf(v).Elem())
}

// suspectDepth is how deep a value must nest before cycles are looked for.
// Decoded values are nearly always shallow trees, which then cost no allocation.
const suspectDepth = 6

// isShared reports whether a struct of type t refers only to the descriptors of a protocol
// buffer. The whole program shares those, and other goroutines may be changing them.
func isShared(t reflect.Type) bool {
	return t.Name() == "MessageState" && t.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

type walker struct {
	depth int
	seen  map[unsafe.Pointer]bool
}

func (w *walker) beyond(v reflect.Value) int64 {
	switch v.Kind() {
	case reflect.String:
		return Allocated(int64(v.Len()))
	case reflect.Struct:
		if isShared(v.Type()) {
			return 0
		}
		var n int64
		for i := range v.NumField() { //nolint:modernize // Value.Fields allocates, and this runs at every fill.
			n += w.beyond(v.Field(i))
		}
		return n
	case reflect.Array:
		return w.elements(v)
	case reflect.Interface:
		if v.IsNil() {
			return 0
		}
		return w.boxed(v.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return w.follow(v)
	default:
		return 0
	}
}

func (w *walker) follow(v reflect.Value) int64 {
	if v.IsNil() {
		return 0
	}
	if v.Type() == reflect.TypeFor[*time.Location]() {
		return w.zone((*time.Location)(v.UnsafePointer()))
	}
	if w.depth == suspectDepth && w.seen == nil {
		w.seen = map[unsafe.Pointer]bool{}
	}
	if w.seen != nil {
		if w.seen[v.UnsafePointer()] {
			return 0
		}
		w.seen[v.UnsafePointer()] = true
	}
	w.depth++
	defer func() { w.depth-- }()

	switch t := v.Type(); v.Kind() {
	case reflect.Pointer:
		return w.boxed(v.Elem())
	case reflect.Slice:
		return Allocated(int64(v.Cap())*int64(t.Elem().Size())) + w.elements(v)
	default:
		n := mapSize(t, v.Len())
		for key, value := range v.Seq2() {
			n += w.beyond(key) + w.beyond(value)
		}
		return n
	}
}

// mapSize returns the bytes of a map, without what its keys and values refer to. A map has a
// header, and slots in powers of two, at most 7/8 full once there are more than eight.
func mapSize(t reflect.Type, length int) int64 {
	slots := int64(8)
	if length > 8 {
		slots = 1 << bits.Len(uint(length*8/7))
	}
	var slot, align, outside int64
	for _, part := range [...]reflect.Type{t.Key(), t.Elem()} {
		if part.Size() > maxInSlot {
			outside += Allocated(int64(part.Size()))
			part = reflect.TypeFor[unsafe.Pointer]()
		}
		slot += max(int64(part.Size()), 1) // Even an empty value is padded.
		align = max(align, int64(part.Align()))
	}
	slot = (slot + align - 1) / align * align
	return 48 + Allocated(slots*(1+slot)) + int64(length)*outside
}

// maxInSlot is the size of the largest key or value that a map does not allocate separately.
const maxInSlot = 128

// boxed returns the size of v in an allocation of its own.
func (w *walker) boxed(v reflect.Value) int64 {
	return Allocated(int64(v.Type().Size())) + w.beyond(v)
}

func (w *walker) elements(v reflect.Value) int64 {
	if v.Type().Elem().Kind() <= reflect.Complex128 { // Numbers refer to nothing.
		return 0
	}
	var n int64
	for i := range v.Len() {
		n += w.beyond(v.Index(i))
	}
	return n
}

// Allocated returns the bytes that an allocation of n bytes takes.
func Allocated(n int64) int64 {
	if n > maxSizeClass {
		return (n + pageSize - 1) &^ (pageSize - 1)
	}
	classes := sizeClasses()
	at, _ := slices.BinarySearch(classes, n)
	return classes[at]
}

const (
	maxSizeClass = 32 << 10
	pageSize     = 8 << 10
)

// sizeClasses asks the allocator for the sizes to which it rounds up.
var sizeClasses = sync.OnceValue(func() []int64 {
	classes := []int64{0}
	for size := 0; size < maxSizeClass; {
		size = cap(slices.Grow([]byte(nil), size+1))
		classes = append(classes, int64(size))
	}
	return classes
})
