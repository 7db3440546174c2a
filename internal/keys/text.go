package keys

import (
	"encoding"
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unsafe"
)

// The text of a struct or an array is the text of its parts, joined by colons.
// No part has a colon of its own, and no escaped part starts with nullText, so
// the text can be split in only one way. SQL can write each part with a cast or
// with replace().
const (
	separator = ':'
	nullText  = "%null"
	uuidLen   = 16
)

// appendParts appends the text of some parts of the key. If the plan calls
// methods, onHeap is a copy of the key for them to use. Neither b nor key may
// reach an interface from here, or the callers' would move to the heap.
func (p *plan) appendParts(b []byte, parts []part, key, onHeap unsafe.Pointer) ([]byte, error) {
	for i := range parts {
		if i > 0 {
			b = append(b, separator)
		}
		var err error
		if part := &parts[i]; part.kind == kindNullable {
			b, err = p.appendNullable(b, part, key, onHeap)
		} else {
			b, err = p.appendPart(b, part, key, onHeap)
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// appendNullable keeps any data that a NULL holds in its text, because a loader
// may read it. It does not call appendParts: the compiler assumes that the
// result of a recursive call escapes.
func (p *plan) appendNullable(b []byte, nullable *part, key, onHeap unsafe.Pointer) ([]byte, error) {
	if !nullable.valid(key) {
		b = append(b, nullText...)
		if !slices.ContainsFunc(nullable.payload, func(part part) bool { return !part.isZero(key, onHeap) }) {
			return b, nil
		}
		b = append(b, '=')
	}
	for i := range nullable.payload {
		if i > 0 {
			b = append(b, separator)
		}
		var err error
		b, err = p.appendPart(b, &nullable.payload[i], key, onHeap)
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (p *plan) appendPart(b []byte, part *part, key, onHeap unsafe.Pointer) ([]byte, error) {
	at := unsafe.Add(key, part.offset)
	switch part.kind {
	case kindSigned, kindUnsigned, kindBool, kindUUID, kindHex:
		return part.appendFixed(b, unsafe.Slice((*byte)(at), part.size)), nil
	case kindString:
		return p.appendString(b, *(*string)(at)), nil
	case kindMarshaler:
		text, err := part.in(onHeap).Addr().Interface().(encoding.TextMarshaler).MarshalText()
		return p.appendString(b, unsafe.String(unsafe.SliceData(text), len(text))), err
	default:
		var scratch [64]byte
		text, err := appendStandard(scratch[:0], part.kind, at)
		return p.appendString(b, unsafe.String(unsafe.SliceData(text), len(text))), err
	}
}

// appendFixed appends the text of a number, a bool or an array of bytes, given its memory.
func (p *part) appendFixed(b, memory []byte) []byte {
	if p.kind == kindUUID {
		return appendUUID(b, (*[uuidLen]byte)(memory))
	}
	if p.kind == kindHex {
		return hex.AppendEncode(b, memory)
	}
	var aligned uint64
	at := unsafe.Pointer(&aligned)
	copy((*[8]byte)(at)[:], memory)
	if p.kind == kindSigned {
		return strconv.AppendInt(b, int64(widen(at, p.size, true)), 10)
	}
	return strconv.AppendUint(b, widen(at, p.size, false), 10)
}

// appendString does not escape a key's only part, so that struct{ Name string }
// and sql.NullString have the text of the column that they stand for.
func (p *plan) appendString(b []byte, s string) []byte {
	if !p.escapes {
		return append(b, s...)
	}
	start := 0
	for i := range len(s) {
		switch s[i] {
		case '%':
			b = append(append(b, s[start:i]...), "%25"...)
			start = i + 1
		case separator:
			b = append(append(b, s[start:i]...), "%3A"...)
			start = i + 1
		}
	}
	return append(b, s[start:]...)
}

// appendStandard appends what MarshalText gives for one of standardKinds.
func appendStandard(b []byte, k kind, at unsafe.Pointer) ([]byte, error) {
	switch k {
	case kindTime:
		return (*time.Time)(at).AppendText(b)
	case kindAddr:
		return (*netip.Addr)(at).AppendText(b)
	case kindAddrPort:
		return (*netip.AddrPort)(at).AppendText(b)
	default:
		return (*netip.Prefix)(at).AppendText(b)
	}
}

func appendUUID(b []byte, id *[uuidLen]byte) []byte {
	b = append(hex.AppendEncode(b, id[:4]), '-')
	b = append(hex.AppendEncode(b, id[4:6]), '-')
	b = append(hex.AppendEncode(b, id[6:8]), '-')
	b = append(hex.AppendEncode(b, id[8:10]), '-')
	return hex.AppendEncode(b, id[10:])
}

// in returns this part of the key, which moves the key to the heap.
func (p *part) in(key unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.typ, unsafe.Add(key, p.offset)).Elem()
}

// valid reports whether this nullable part of the key is not NULL.
func (p *part) valid(key unsafe.Pointer) bool { return *(*bool)(unsafe.Add(key, p.validOffset)) }

func (p *part) isZero(key, onHeap unsafe.Pointer) bool {
	switch at := unsafe.Add(key, p.offset); p.kind {
	case kindString:
		return *(*string)(at) == ""
	case kindTime:
		_, offset := (*time.Time)(at).Zone()
		return (*time.Time)(at).IsZero() && offset == 0
	case kindAddr:
		return *(*netip.Addr)(at) == netip.Addr{}
	case kindAddrPort:
		return *(*netip.AddrPort)(at) == netip.AddrPort{}
	case kindPrefix:
		return *(*netip.Prefix)(at) == netip.Prefix{}
	case kindMarshaler:
		return p.in(onHeap).IsZero()
	default:
		return !slices.ContainsFunc(unsafe.Slice((*byte)(at), p.size), func(b byte) bool { return b != 0 })
	}
}
