package keys

import (
	"hash/maphash"
	"iter"
	"unsafe"
)

// A hit in L1 must allocate nothing, so its key cannot be passed as an any. So Plain and
// Borrow are generic, and K must be the Format's type.

// Buffer holds the text of a borrowed ID. A longer text goes to the heap.
type Buffer [256]byte

// NeedsBuffer reports whether a hit has to call Borrow. It is false for strings and
// integers, whose callers need not spend time clearing a Buffer.
func (f *Format) NeedsBuffer() bool { return f.kind > kindUnsigned }

// Plain is Borrow for a key that needs no Buffer. It takes the key's address.
func (f *Format) Plain(key unsafe.Pointer) (id Identity, valid bool) {
	if f.kind != kindString {
		id.Hash = f.scramble(widen(key, f.size, f.kind == kindSigned))
		return id, true
	}
	if id.Text = *(*string)(key); len(id.Text) > MaxLen {
		return Identity{}, false
	}
	id.Hash = maphash.String(f.seed, id.Text)
	return id, true
}

// Borrow is Format.Identity for a caller that only looks the key up. The result is valid
// until buf is used again.
func Borrow[K comparable](f *Format, key K, buf *Buffer) (id Identity, valid bool) {
	var onHeap unsafe.Pointer
	if len(f.plan.marshaled) > 0 { // Giving them the key itself would move it to the heap on every path.
		onHeap = unsafe.Pointer(new(key))
	}
	return f.borrow(unsafe.Pointer(&key), onHeap, buf)
}

func (f *Format) borrow(key, onHeap unsafe.Pointer, buf *Buffer) (id Identity, valid bool) {
	b, err := f.plan.appendParts(buf[:0], f.plan.parts, key, onHeap)
	if err != nil || len(b) > MaxLen {
		return Identity{}, false
	}
	text := unsafe.String(unsafe.SliceData(b), len(b))
	return Identity{ID{maphash.String(f.seed, text), text}, f.variant(key, onHeap)}, true
}

// Pointers yields a pointer to each of list's keys, which is valid until the next.
func Pointers[K comparable](list iter.Seq2[K, error]) iter.Seq2[any, error] {
	return func(yield func(any, error) bool) {
		current := new(K)
		for key, err := range list {
			if *current = key; !yield(current, err) {
				return
			}
		}
	}
}
