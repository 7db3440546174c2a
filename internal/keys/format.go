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
	form form
	size uintptr
	seed maphash.Seed // Random, so that callers cannot choose colliding keys.
	salt uint64
	plan *plan
}

// form is what an ID holds.
type form uint8

const (
	formSigned   form = iota // Only a Hash, from which the number can be had again.
	formUnsigned             // The same.
	formString               // The key itself.
	formMemory               // The key's memory, which is its parts packed.
	formPacked               // The key's parts packed. This form and the next need a Buffer.
	formText                 // The key's text.
)

func formOf(p *plan) form {
	switch k := kindOf(p.typ); {
	case k == kindSigned:
		return formSigned
	case k == kindUnsigned:
		return formUnsigned
	case k == kindString:
		return formString
	case !isPackable(p.parts):
		return formText
	case isOwnPacking(p.parts, p.typ.Size()):
		return formMemory
	default:
		return formPacked
	}
}

// NewFormat returns the Format for t, or an error if t cannot be a key.
func NewFormat(t reflect.Type) (*Format, error) {
	p, err := newPlan(t)
	if err != nil {
		return nil, err
	}
	return &Format{form: formOf(p), size: t.Size(), seed: maphash.MakeSeed(), salt: rand.Uint64(), plan: p}, nil
}

// Type returns the type of the keys.
func (f *Format) Type() reflect.Type { return f.plan.typ }

func addressOf(key any) unsafe.Pointer { return reflect.ValueOf(key).UnsafePointer() }

// ID returns key's ID, or an error that wraps ErrInvalid. The ID of a string
// shares the string's memory: see Own. Any other ID has memory of its own.
func (f *Format) ID(key any) (ID, error) {
	switch at := addressOf(key); f.form {
	case formSigned, formUnsigned:
		return ID{Hash: f.scramble(widen(at, f.size, f.form == formSigned))}, nil
	case formString:
		return f.textID(*(*string)(at))
	case formText:
		return f.writtenID(key)
	default:
		var buf Buffer
		packed, ok := f.plan.pack(buf[:0], at)
		if !ok || mostTextPerByte*len(packed) > MaxLen {
			if _, err := f.writtenID(key); err != nil {
				return ID{}, err
			}
		}
		return f.idOf(string(packed)), nil
	}
}

// writtenID returns an ID that holds key's text.
func (f *Format) writtenID(key any) (ID, error) {
	var buf Buffer
	text, err := f.plan.appendParts(buf[:0], f.plan.parts, addressOf(key), addressOf(key))
	if err != nil {
		return ID{}, fmt.Errorf("%w: this %v has no text: %w", ErrInvalid, f.plan.typ, err)
	}
	return f.textID(string(text))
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
	if f.form == formString || f.form == formText {
		return id.Data
	}
	var buf [64]byte
	return string(f.AppendText(buf[:0], id))
}

// AppendText appends to b what Text returns.
func (f *Format) AppendText(b []byte, id ID) []byte {
	switch f.form {
	case formSigned:
		return strconv.AppendInt(b, int64(f.unscramble(id.Hash)), 10)
	case formUnsigned:
		return strconv.AppendUint(b, f.unscramble(id.Hash), 10)
	case formMemory, formPacked:
		return f.plan.appendUnpacked(b, id.Data)
	default:
		return append(b, id.Data...)
	}
}

// Parse returns the ID of the key with the given text, if there can be one.
func (f *Format) Parse(text string) (ID, bool) {
	switch f.form {
	case formSigned:
		n, err := strconv.ParseInt(text, 10, 64)
		return ID{Hash: f.scramble(uint64(n))}, err == nil
	case formUnsigned:
		n, err := strconv.ParseUint(text, 10, 64)
		return ID{Hash: f.scramble(n)}, err == nil
	case formMemory, formPacked:
		key, id := f.keyAndID(text)
		return id, key != nil
	default:
		id, err := f.textID(text)
		return id, err == nil
	}
}

func (f *Format) textID(text string) (ID, error) {
	if len(text) > MaxLen {
		return ID{}, Check(text)
	}
	return f.idOf(text), nil
}

func (f *Format) idOf(data string) ID { return ID{maphash.String(f.seed, data), data} }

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
