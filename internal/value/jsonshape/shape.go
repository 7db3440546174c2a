// Package jsonshape describes what encoding/json writes for a type. Earlier releases stored
// values as JSON with a hash of that shape, and their entries are hits while it is the same.
package jsonshape

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/value"
)

// Shape is what is known about the JSON of a type.
type Shape struct {
	// Hash is above [RawHash] and fits in 24 bits. It depends on the names, options and kinds
	// of the fields at every depth, and not on their order.
	Hash uint32
	// Complete says that JSON leaves out no field of the type. What a marshaling method leaves
	// out is seen only if the method is that of an embedded field, or the field is tagged "-".
	Complete bool
	// Omits says that some field is not written when it is empty.
	Omits bool
}

// kind is the sort of JSON that a type is written as. The values go into hashes
// that releases share, so they must not change.
type kind byte

const (
	kindBool    kind = 'b'
	kindInteger kind = 'i'
	kindFloat   kind = 'f'
	kindString  kind = 's'
	kindBytes   kind = 'y'
	kindAny     kind = '?'
	kindPointer kind = '*'
	kindSlice   kind = 'l'
	kindArray   kind = 'a'
	kindMap     kind = 'm'
	kindStruct  kind = 'o'
	kindCustom  kind = 'c' // The type marshals itself.
)

// node is the shape of one type. The nodes of a recursive type form a cycle.
type node struct {
	kind   kind
	elem   *node   // Of a pointer, slice, array or map.
	length int     // Of an array.
	fields []field // A struct that marshals itself has them too, because its method often writes them.
}

// Of returns the shape of t.
func Of(t reflect.Type) Shape {
	nodes := nodesByType{}
	root := nodes.of(t)

	// The count ends the loop for a type that holds only itself, such as "type T []T".
	inner := t
	for i := 0; nodes[inner].elem != nil && i < hashDepth; i++ {
		inner = inner.Elem()
	}
	var name string
	if n := nodes[inner]; len(n.fields) == 0 && n.kind == kindCustom {
		// Only its name tells a time.Time from a netip.Addr. Type arguments are
		// cut off because they contain package paths.
		name, _, _ = strings.Cut(inner.Name(), "[")
	}
	s := Shape{Hash: hashOf(root, nodes, name), Complete: true}
	for t, n := range nodes {
		s.Complete = s.Complete && (t.Kind() != reflect.Struct || n.writesAll(t, nil))
		s.Omits = s.Omits || slices.ContainsFunc(n.fields, func(f field) bool { return f.omitEmpty || f.omitZero || f.behindPointer })
	}
	return s
}

// writesAll reports whether each field of the struct t, which is embedded at index, is written.
func (n *node) writesAll(t reflect.Type, index []int) bool {
	for sf := range t.Fields() {
		at := slices.Concat(index, sf.Index)
		switch {
		case !value.IsData(t, sf) || sf.Type.Size() == 0 || sf.Name == "unknownFields" || sf.Name == "extensionFields" || strings.HasPrefix(sf.Name, "XXX_"):
		case n.kind == kindCustom:
			if sf.Tag.Get("json") == "-" || (sf.Anonymous && value.MarshalsItself(pointee(sf.Type)) && t.NumField() > 1) {
				return false
			}
		case inlined(sf) && !skipped(sf):
			if len(at) > hashDepth || !n.writesAll(pointee(sf.Type), at) {
				return false
			}
		case !slices.ContainsFunc(n.fields, func(f field) bool { return slices.Equal(f.index, at) }):
			return false
		}
	}
	return true
}

type nodesByType map[reflect.Type]*node

func (nodes nodesByType) of(t reflect.Type) *node {
	if n := nodes[t]; n != nil {
		return n
	}
	n := &node{kind: kindOf(t)}
	nodes[t] = n
	switch {
	case n.kind == kindArray:
		n.elem, n.length = nodes.of(t.Elem()), t.Len()
	case n.kind == kindPointer, n.kind == kindSlice, n.kind == kindMap:
		n.elem = nodes.of(t.Elem())
	case t.Kind() == reflect.Struct:
		n.fields = fieldsOf(t)
		for i := range n.fields {
			n.fields[i].node = nodes.of(n.fields[i].typ)
		}
	}
	return n
}

func kindOf(t reflect.Type) kind {
	switch k := t.Kind(); {
	case value.MarshalsItself(t):
		return kindCustom
	case reflect.Int <= k && k <= reflect.Uintptr:
		return kindInteger
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !value.MarshalsItself(t.Elem()):
		return kindBytes
	default:
		return cmp.Or(kinds[k], kindAny)
	}
}

var kinds = map[reflect.Kind]kind{
	reflect.Bool: kindBool, reflect.Float32: kindFloat, reflect.Float64: kindFloat, reflect.String: kindString, reflect.Pointer: kindPointer,
	reflect.Slice: kindSlice, reflect.Array: kindArray, reflect.Map: kindMap, reflect.Struct: kindStruct,
}
