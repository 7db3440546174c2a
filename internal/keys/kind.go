package keys

import (
	"bytes"
	"database/sql/driver"
	"encoding"
	"net/netip"
	"reflect"
	"time"
)

// kind is the way in which a key, or a field of one, is written.
type kind uint8

const (
	kindString kind = iota
	kindSigned
	kindUnsigned
	kindBool
	kindUUID
	kindHex // The kinds up to this one can be packed.
	kindTime
	kindAddr
	kindAddrPort
	kindPrefix
	kindMarshaler
	kindNullable
	kindStruct
	kindArray
	kindRefused
)

// standardKinds are the types whose fields say little about their meaning: two
// values may differ under == and mean the same, and most bit patterns are invalid.
var standardKinds = map[reflect.Type]kind{
	reflect.TypeFor[time.Time]():      kindTime,
	reflect.TypeFor[netip.Addr]():     kindAddr,
	reflect.TypeFor[netip.AddrPort](): kindAddrPort,
	reflect.TypeFor[netip.Prefix]():   kindPrefix,
}

// standardType returns the one of standardKinds that t is or is defined as, as
// in "type day time.Time". It returns nil if there is none.
func standardType(t reflect.Type) reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for standard := range standardKinds {
		if t.ConvertibleTo(standard) {
			return standard
		}
	}
	return nil
}

func kindOf(t reflect.Type) kind {
	if k, ok := standardKinds[t]; ok {
		return k
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return kindString
	case has[encoding.TextMarshaler](t) && has[encoding.TextUnmarshaler](t):
		if marshalsAsUUID(t) {
			return kindUUID
		}
		return kindMarshaler
	case zero.CanInt():
		return kindSigned
	case zero.CanUint():
		return kindUnsigned
	case t.Kind() == reflect.Bool:
		return kindBool
	case isByteArray(t) && t.Len() == uuidLen:
		return kindUUID
	case isByteArray(t):
		return kindHex
	case t.Kind() == reflect.Array:
		return kindArray
	case standardType(t) != nil:
		return standardKinds[standardType(t)]
	case isNullable(t):
		return kindNullable
	case t.Kind() == reflect.Struct:
		return kindStruct
	default:
		return kindRefused
	}
}

// has reports whether a variable of type t has the methods of interface I.
func has[I any](t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[I]()) }

func isByteArray(t reflect.Type) bool {
	return t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8
}

// isNullable reports whether t stands for a column that may be NULL, as
// sql.NullString does. Without the Value method, Valid is a field like any other.
func isNullable(t reflect.Type) bool {
	if t.Kind() != reflect.Struct || t.NumField() < 2 || !has[driver.Valuer](t) {
		return false
	}
	last := t.Field(t.NumField() - 1)
	return last.Name == "Valid" && last.Type.Kind() == reflect.Bool
}

// marshalsAsUUID reports whether t's MarshalText writes what appendUUID does,
// in which case a hit can skip the method and its allocation. Every byte is
// tried with every value, so a method that treats some version or the zero UUID
// differently is still called.
func marshalsAsUUID(t reflect.Type) bool {
	if !isByteArray(t) || t.Len() != uuidLen {
		return false
	}
	v := reflect.New(t).Elem()
	for _, step := range []int{0, 37} {
		for first := range 256 {
			var id [uuidLen]byte
			for i := range id {
				id[i] = byte(first + i*step)
			}
			copy(v.Bytes(), id[:])
			if text, ok := tryMarshal(v); !ok || !bytes.Equal([]byte(text), appendUUID(nil, &id)) {
				return false
			}
		}
	}
	return true
}
