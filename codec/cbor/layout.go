package cbor

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// layout describes what is written for a type.
//
// The decoder leaves a field at zero if the writer did not have it. A cache must not
// serve that as the row's, so entries of another layout are misses. Releases compare
// hashes of the text, so its form must not change.
type layout struct {
	text    strings.Builder
	numbers map[reflect.Type]int // The named types that the text has described, in order.
}

func layoutOf(t reflect.Type) *layout {
	l := &layout{numbers: map[reflect.Type]int{}}
	l.add(t)
	return l
}

func (l *layout) add(t reflect.Type) {
	if marshalsItself(t) {
		// Only its name tells a time.Time from a netip.Addr. Type arguments are cut off
		// because they contain package paths.
		name, _, _ := strings.Cut(t.Name(), "[")
		l.text.WriteString(name + ":")
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Struct:
		l.addComposite(t)
	default:
		l.text.WriteString(t.Kind().String())
	}
}

func (l *layout) addComposite(t reflect.Type) {
	if number, described := l.numbers[t]; described {
		fmt.Fprintf(&l.text, "#%d", number)
		return
	}
	if t.Name() != "" {
		l.numbers[t] = len(l.numbers)
	}
	l.text.WriteString(t.Kind().String() + "(")
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			if isWritten(f) || (f.Name == "_" && f.Tag.Get("cbor") != "") { // That tag has the struct's options.
				fmt.Fprintf(&l.text, "%s %t %q ", f.Name, f.Anonymous, tagOf(f))
				l.add(f.Type)
				l.text.WriteString(";")
			}
		}
	case reflect.Map:
		l.add(t.Key())
		l.text.WriteString(",")
		l.add(t.Elem())
	case reflect.Array:
		fmt.Fprintf(&l.text, "%d,", t.Len())
		fallthrough
	default:
		l.add(t.Elem())
	}
	l.text.WriteString(")")
}

func tagOf(f reflect.StructField) string { return cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")) }

// isWritten reports whether the encoder looks at f. It looks into an embedded struct
// even if the name of its type is unexported.
func isWritten(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return (f.IsExported() || (f.Anonymous && t.Kind() == reflect.Struct)) && tagOf(f) != "-"
}

var marshalers = []reflect.Type{
	reflect.TypeFor[cbor.Marshaler](), reflect.TypeFor[encoding.BinaryMarshaler](), reflect.TypeFor[encoding.TextMarshaler](),
}

func marshalsItself(t reflect.Type) bool {
	return slices.ContainsFunc(marshalers, reflect.PointerTo(t).Implements)
}
