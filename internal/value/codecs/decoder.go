package codecs

import (
	"encoding"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"

	goccy "github.com/goccy/go-json"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

// decodeFast is json.Unmarshal into a zero value whose type suitsFastDecoder.
func decodeFast(data []byte, into any) error {
	if goccy.Unmarshal(data, into) == nil {
		return nil
	}
	// encoding/json has the last word, so that a load fails with the errors that users know.
	reflect.ValueOf(into).Elem().SetZero()
	return json.Unmarshal(data, into)
}

// suitsFastDecoder reports whether goccy/go-json gives the same values of t as
// encoding/json. It is several times as fast, but differs on some rare types.
func suitsFastDecoder(t reflect.Type) bool { return typeCheck{}.suits(t) }

// typeCheck has the types whose parts have been looked at, or are being looked at.
type typeCheck map[reflect.Type]bool

func (seen typeCheck) suits(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		// encoding/json calls no methods through a named pointer type.
		return t.Name() == "" && seen.suits(t.Elem())
	}
	switch {
	case hasUnmarshalJSONFrom(t): // Whether it is called depends on the version of Go.
		return false
	case hasUnmarshalJSON(t):
		// goccy also calls one that takes a context, and one that an unnamed struct embeds.
		return decodesAs[json.Unmarshaler](t) && t.Name() != ""
	case decodesAs[encoding.TextUnmarshaler](t):
		return textSuits(t)
	case seen[t]:
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice, reflect.Array:
		return seen.suits(t.Elem())
	case reflect.Map:
		return suitsAsKey(t.Key()) && seen.suits(t.Elem())
	case reflect.Struct:
		return seen.fieldsSuit(t, map[reflect.Type]bool{}) && !hasNamesThatFold(t)
	case reflect.Interface:
		return t.NumMethod() == 0
	case reflect.Float32: // goccy rounds twice, and so misreads 7.038531e-26.
		return false
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return false
	default:
		return true
	}
}

// plainTag matches the tags that goccy and every version of Go read in the same way.
// They differ on what the option "string" accepts.
var plainTag = regexp.MustCompile(`^[\pL\p{Nd}_.:/@$#-]*(,(omitempty|omitzero))*$`)

// fieldsSuit looks at the fields of t and of the structs that it embeds, except those in flattened.
func (seen typeCheck) fieldsSuit(t reflect.Type, flattened map[reflect.Type]bool) bool {
	flattened[t] = true
	for f := range t.Fields() {
		if jsonfield.Skipped(f) {
			continue
		}
		tag, inner := f.Tag.Get("json"), f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embedsStruct := f.Anonymous && inner.Kind() == reflect.Struct
		var suits bool
		switch {
		case !f.IsExported() && inner != f.Type: // encoding/json refuses to set such a pointer.
			suits = false
		case embedsStruct && tag == "":
			suits = flattened[inner] || seen.fieldsSuit(inner, flattened)
		case embedsStruct:
			suits = f.IsExported() && tag[0] != ',' && seen.suits(f.Type)
		default:
			suits = seen.suits(f.Type)
		}
		if !suits || !plainTag.MatchString(tag) {
			return false
		}
	}
	return true
}

// hasNamesThatFold reports whether two of t's names in JSON differ only in case. Versions
// of Go differ on which of them gets a third spelling.
func hasNamesThatFold(t reflect.Type) bool {
	fields := jsonfield.Of(t)
	for i, f := range fields {
		if slices.ContainsFunc(fields[:i], func(other jsonfield.Field) bool { return strings.EqualFold(f.Name, other.Name) }) {
			return true
		}
	}
	return false
}

func suitsAsKey(t reflect.Type) bool {
	switch k := t.Kind(); {
	case hasUnmarshalJSON(t), hasUnmarshalJSONFrom(t): // For a key, goccy knows only UnmarshalText.
		return false
	case decodesAs[encoding.TextUnmarshaler](t):
		return textSuits(t)
	default:
		return k == reflect.String || (reflect.Int <= k && k <= reflect.Uintptr)
	}
}

// textSuits is suits for a type with UnmarshalText. That method should not keep its
// argument, but doing so is harmless with encoding/json. goccy passes a buffer that it
// uses again, in which the value would later find the bytes of another key.
func textSuits(t reflect.Type) bool {
	switch t.PkgPath() {
	case "net", "net/netip", "math/big": // These are known to copy.
		return true
	default:
		return t.Name() != "" && !canHoldSlice(t)
	}
}

func canHoldSlice(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return canHoldSlice(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if canHoldSlice(f.Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128 && t.Kind() != reflect.String
	}
}

// These two find a method of any signature. Each passes a constant, because any other
// name would make the linker keep every exported method in the program.

func hasUnmarshalJSON(t reflect.Type) bool {
	_, found := reflect.PointerTo(t).MethodByName("UnmarshalJSON")
	return found
}

func hasUnmarshalJSONFrom(t reflect.Type) bool {
	_, found := reflect.PointerTo(t).MethodByName("UnmarshalJSONFrom")
	return found
}
