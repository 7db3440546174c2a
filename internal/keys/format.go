package keys

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"reflect"
	"strconv"
	"unsafe"
)

// Format converts the keys of one type. It is safe for concurrent use. Its methods take
// a key as a pointer to it.
//
// Strings, integers and types with their own text follow the rule of
// encoding/json's map keys. Other structs and arrays are written field by field.
type Format struct {
	kind kind
	size uintptr
	seed maphash.Seed // Random, so that callers cannot choose colliding keys.
	salt uint64
	plan *plan
}

// NewFormat returns the Format for t, or an error if t cannot be a key.
func NewFormat(t reflect.Type) (*Format, error) {
	p, err := newPlan(t)
	return &Format{kind: kindOf(t), size: t.Size(), seed: maphash.MakeSeed(), salt: rand.Uint64(), plan: p}, err
}

// Type returns the type of the keys.
func (f *Format) Type() reflect.Type { return f.plan.typ }

func addressOf(key any) unsafe.Pointer { return reflect.ValueOf(key).UnsafePointer() }

// ID returns key's ID, or an error that wraps ErrInvalid. The ID of a string
// shares the string's memory: see Own. Any other ID has memory of its own.
func (f *Format) ID(key any) (ID, error) {
	switch at := addressOf(key); f.kind {
	case kindSigned, kindUnsigned:
		return ID{Hash: f.scramble(widen(at, f.size, f.kind == kindSigned))}, nil
	case kindString:
		return f.textID(*(*string)(at))
	default:
		var buf Buffer
		text, err := f.plan.appendParts(buf[:0], f.plan.parts, at, at)
		if err != nil {
			return ID{}, fmt.Errorf("%w: this %v has no text: %w", ErrInvalid, f.plan.typ, err)
		}
		return f.textID(string(text))
	}
}

// Identity returns key's ID together with its variant.
func (f *Format) Identity(key any) (Identity, error) {
	id, err := f.ID(key)
	if err != nil {
		return Identity{}, err
	}
	return Identity{id, f.variant(addressOf(key), addressOf(key))}, nil
}

// Text returns the text of the key with that ID.
func (f *Format) Text(id ID) string {
	if f.kind != kindSigned && f.kind != kindUnsigned {
		return id.Text
	}
	var buf [20]byte
	return string(f.AppendText(buf[:0], id))
}

// AppendText appends to b what Text returns.
func (f *Format) AppendText(b []byte, id ID) []byte {
	switch f.kind {
	case kindSigned:
		return strconv.AppendInt(b, int64(f.unscramble(id.Hash)), 10)
	case kindUnsigned:
		return strconv.AppendUint(b, f.unscramble(id.Hash), 10)
	default:
		return append(b, id.Text...)
	}
}

// Parse returns the ID of the key with the given text, if there can be one.
func (f *Format) Parse(text string) (ID, bool) {
	switch f.kind {
	case kindSigned:
		n, err := strconv.ParseInt(text, 10, 64)
		return ID{Hash: f.scramble(uint64(n))}, err == nil
	case kindUnsigned:
		n, err := strconv.ParseUint(text, 10, 64)
		return ID{Hash: f.scramble(n)}, err == nil
	default:
		id, err := f.textID(text)
		return id, err == nil
	}
}

func (f *Format) textID(text string) (ID, error) {
	if len(text) > MaxLen {
		return ID{}, Check(text)
	}
	return ID{Hash: maphash.String(f.seed, text), Text: text}, nil
}

// widen reads the integer of the given size at p.
func widen(p unsafe.Pointer, size uintptr, signed bool) uint64 {
	var n uint64
	switch size {
	case 1:
		n = uint64(*(*uint8)(p))
	case 2:
		n = uint64(*(*uint16)(p))
	case 4:
		n = uint64(*(*uint32)(p))
	default:
		return *(*uint64)(p)
	}
	if signed {
		unused := 64 - 8*size
		n = uint64(int64(n<<unused) >> unused)
	}
	return n
}

// scramble is SplitMix64's finalizer, each step of which is reversible.
func (f *Format) scramble(n uint64) uint64 {
	n ^= f.salt
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

// unscramble is the reverse of scramble.
func (f *Format) unscramble(n uint64) uint64 {
	n = (n ^ n>>31 ^ n>>62) * 0x319642b2d24d8ec3
	n = (n ^ n>>27 ^ n>>54) * 0x96de1b173f119089
	return n ^ n>>30 ^ n>>60 ^ f.salt
}
