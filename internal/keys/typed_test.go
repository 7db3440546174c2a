package keys_test

import (
	"reflect"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
)

// typed is a Format that takes its keys by value.
type typed[K comparable] struct{ *keys.Format }

func newTyped[K comparable]() (typed[K], error) {
	f, err := keys.NewFormat(reflect.TypeFor[K]())
	return typed[K]{f}, err
}

func (f typed[K]) ID(key K) (keys.ID, error) { return f.Format.ID(&key) }

// borrow is what a hit calls.
func (f typed[K]) borrow(key *K, buf *keys.Buffer) (keys.Identity, bool) {
	if f.NeedsBuffer() {
		return keys.Borrow(f.Format, key, buf)
	}
	return f.Plain(unsafe.Pointer(key))
}

func (f typed[K]) variant(key K) uint64 {
	id, _ := f.Identity(&key)
	return id.Variant
}

func (f typed[K]) stored(key K) uint64 {
	variant, _ := f.StoredVariant(&key)
	return variant
}

func (f typed[K]) own(key K, id keys.ID) (K, keys.ID) { return *f.Clone(&key).(*K), f.Own(id) }
