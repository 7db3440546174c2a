package keys

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"reflect"
	"unsafe"
)

// Two keys can have one text, since a MarshalText may leave data out or run it together.
// They then share their invalidations, but never a value. Variants tell them apart.

// variant is Identity.Variant. It covers all that the user's methods were given, whatever
// they made of it, so a hit need not ask whether they lost anything.
func (f *Format) variant(key, onHeap unsafe.Pointer) uint64 {
	var null uint64
	if f.plan.isAmbiguousNull(key) {
		null = 1
	}
	if len(f.plan.marshaled) == 0 {
		return null
	}
	data := make([]byte, 0, 64)
	for _, part := range f.plan.marshaled {
		data = appendValue(data, part.in(onHeap), reach{})
	}
	return maphash.Bytes(f.seed, data) ^ null
}

func (p *plan) isAmbiguousNull(key unsafe.Pointer) bool {
	return p.nullIsAmbiguous && !p.parts[0].valid(key)
}

// StoredVariant is the variant of key's entry in Redis, and is the same in every process and
// on every platform. It is zero if UnmarshalText gives the key back, which only one key of each
// text can claim. Otherwise the problem is a sentence about the key's type, and what to change.
func (f *Format) StoredVariant(key any) (variant uint64, problem string) {
	at := addressOf(key)
	var data []byte
	if f.plan.isAmbiguousNull(at) {
		data = []byte(nullText)
	}
	for i, part := range f.plan.marshaled {
		own := appendValue(nil, part.in(at), reach{})
		if back, ok := roundTrip(part.in(at)); !ok || !bytes.Equal(own, appendValue(nil, back, reach{})) {
			data = append(binary.AppendUvarint(data, uint64(i)), own...)
			problem = fmt.Sprintf(lossyKeyProblem, f.plan.typ, part.typ)
		}
	}
	if len(data) == 0 {
		return 0, ""
	}
	sum := sha256.Sum256(data)
	return max(binary.BigEndian.Uint64(sum[:]), 1), problem
}

const lossyKeyProblem = "Keys of type %v may share a text, because the UnmarshalText of %v does not give back all that its MarshalText was given. " +
	"Such keys get their own values, but they evict and invalidate each other. If they mean the same, set Normalize. " +
	"Otherwise remove both methods (if they come from an embedded field, give that field a name), and the cache will write every field itself."

// roundTrip returns what v's text is read as.
func roundTrip(v reflect.Value) (back reflect.Value, ok bool) {
	back = reflect.New(v.Type()).Elem()
	text, ok := tryMarshal(v)
	return back, ok && tryUnmarshal(back, text)
}
