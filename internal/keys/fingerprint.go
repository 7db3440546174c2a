package keys

import (
	"encoding/binary"
	"math"
	"reflect"
	"time"

	"github.com/tiercache/tiercache/internal/value"
)

// maxDepth is the most references that appendValue follows one after another.
const maxDepth = 8

// reach is how far into a key a walk is.
type reach struct {
	depth   int
	guarded bool // It is inside a struct with a lock, whose maps another goroutine may be changing.
}

func isLock(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic"
}

// appendValue appends an encoding of v's data that is the same on every
// platform. No encoding is the start of another for the same type.
//
// An address means nothing to another process, so a pointer stands for what it
// points to. Channels, functions and locks add nothing.
func appendValue(b []byte, v reflect.Value, r reach) []byte {
	switch t := v.Type(); {
	case v.CanInt():
		return binary.BigEndian.AppendUint64(b, uint64(v.Int()))
	case v.CanUint():
		return binary.BigEndian.AppendUint64(b, v.Uint())
	case v.CanFloat():
		return appendFloat(b, v.Float())
	case v.CanComplex():
		return appendFloat(appendFloat(b, real(v.Complex())), imag(v.Complex()))
	case t.Kind() == reflect.Bool:
		return appendBool(b, v.Bool())
	case t.Kind() == reflect.String:
		return appendSized(b, v.String())
	case standardType(t) != nil:
		return appendStandardValue(b, v)
	case t.Kind() == reflect.Array:
		return appendElements(b, v, r)
	case t.Kind() == reflect.Struct && !isLock(t):
		for i := range t.NumField() {
			r.guarded = r.guarded || isLock(v.Field(i).Type())
		}
		for i := range t.NumField() {
			b = appendValue(b, memberAt(v, i), r)
		}
		return b
	case t.Kind() != reflect.Map && r.depth < maxDepth:
		return appendReferenced(b, v, reach{r.depth + 1, r.guarded})
	case r.guarded:
		return b
	default: // The plan sorts maps and finds cycles. What it cannot store adds nothing.
		encoded, _ := value.PlanOfPart(t).Encode(nil, v.Addr().Interface())
		return appendSized(b, string(encoded))
	}
}

func appendReferenced(b []byte, v reflect.Value, r reach) []byte {
	switch v.Kind() {
	case reflect.Slice:
		return appendElements(binary.AppendUvarint(b, uint64(v.Len())), v, r)
	case reflect.Interface:
		if v.IsNil() {
			return appendSized(b, "")
		}
		return appendValue(appendSized(b, v.Elem().Type().String()), copyOf(v.Elem()), r)
	case reflect.Pointer:
		if v.IsNil() {
			return appendBool(b, false)
		}
		// A Location fills in its fields when it is first used, and time.Local's
		// differ between machines.
		if location, ok := reflect.TypeAssert[*time.Location](v); ok {
			return appendSized(appendBool(b, true), location.String())
		}
		return appendValue(appendBool(b, true), v.Elem(), r)
	default:
		return b
	}
}

func appendElements(b []byte, v reflect.Value, r reach) []byte {
	for i := range v.Len() {
		b = appendValue(b, v.Index(i), r)
	}
	return b
}

// appendStandardValue encodes a time as its instant and its zone's offset, which
// are what its text has.
func appendStandardValue(b []byte, v reflect.Value) []byte {
	k, at := standardKinds[standardType(v.Type())], v.Addr().UnsafePointer()
	if k != kindTime {
		text, _ := appendStandard(nil, k, at) // Only a time can fail.
		return appendSized(b, string(text))
	}
	t := (*time.Time)(at)
	_, offset := t.Zone()
	for _, n := range []int64{t.Unix(), int64(t.Nanosecond()), int64(offset)} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

func appendSized(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendBool(b []byte, value bool) []byte {
	if value {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendFloat(b []byte, f float64) []byte {
	if f == 0 {
		f = 0 // Negative zero is equal to zero, and has other bits.
	}
	return binary.BigEndian.AppendUint64(b, math.Float64bits(f))
}
