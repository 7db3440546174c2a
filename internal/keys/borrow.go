package keys

import (
	"hash/maphash"
	"iter"
	"unsafe"
)

// A hit in L1 must allocate nothing, so its key cannot be passed as an any. So Plain and
// Borrow are generic, and K must be the Format's type.

// Buffer holds the Data of a borrowed ID. If that is longer, it goes to the heap.
type Buffer [256]byte

// NeedsBuffer reports whether a hit has to call Borrow. If not, it need not spend time clearing a Buffer.
func (f *Format) NeedsBuffer() bool { return f.form >= formPacked }

// Plain is Borrow for a key that needs no Buffer. It takes the key's address.
func (f *Format) Plain(key unsafe.Pointer) (id Identity, valid bool) {
	switch f.form {
	case formString:
		id.Data = *(*string)(key)
	case formMemory:
		id.Data = unsafe.String((*byte)(key), f.size)
	default:
		id.Hash = f.scramble(widen(key, f.size, f.form == formSigned))
		return id, true
	}
	if len(id.Data) > MaxLen {
		return Identity{}, false
	}
	id.Hash = maphash.String(f.seed, id.Data)
	return id, true
}

// Borrow is Format.Identity for a caller that only looks the key up. The result is valid until key
// or buf changes. A key that is too long may pass, but then has an ID that no valid key has.
func Borrow[K comparable](f *Format, key *K, buf *Buffer) (id Identity, valid bool) {
	var onHeap unsafe.Pointer
	if len(f.plan.marshaled) > 0 { // Giving them the key itself would move it to the heap on every path.
		onHeap = unsafe.Pointer(new(*key))
	}
	return f.borrow(unsafe.Pointer(key), onHeap, buf)
}

func (f *Format) borrow(key, onHeap unsafe.Pointer, buf *Buffer) (id Identity, valid bool) {
	switch f.form {
	case formPacked:
		b, ok := f.plan.pack(buf[:0], key)
		return Identity{ID: f.idOf(unsafe.String(unsafe.SliceData(b), len(b)))}, ok
	case formText:
		b, err := f.plan.appendParts(buf[:0], f.plan.parts, key, onHeap)
		if err != nil || len(b) > MaxLen {
			return Identity{}, false
		}
		return Identity{f.idOf(unsafe.String(unsafe.SliceData(b), len(b))), f.variant(key, onHeap)}, true
	default:
		return f.Plain(key)
	}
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
