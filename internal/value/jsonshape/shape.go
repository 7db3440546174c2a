// Package jsonshape tells whether JSON that was written for one Go type has
// everything that another type needs. encoding/json leaves a field at zero when
// the payload lacks it, so without this check a process would take the entries
// of an older release, or of an unrelated cache, for rows full of zeros.
//
// A writer stores [Shape.Hash] beside each payload. A reader with the same hash
// checks nothing, and any other reader calls [Shape.Missing].
package jsonshape

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

// Shape describes what encoding/json writes for a type. It is safe for concurrent use.
type Shape struct {
	root *node
	hash uint32

	// record is the struct that the root is, or that it holds through pointers,
	// slices, arrays and maps. It is nil if there is none, or if it has no fields.
	record     *node
	recordPath string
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
	elem   *node // Of a pointer, slice, array or map.
	length int   // Of an array.

	// A struct that marshals itself has fields too, because its method often
	// writes them. All of those are omittable.
	fields []field
	byName map[string]int
}

type field struct {
	jsonfield.Field
	node *node
	key  string // The name as it is written, with its quotes and the colon.
	id   uint64 // It is the same for fields whose absence means the same.

	// omittable says that a value of the field can make the writer leave it out.
	omittable bool
	// neighbors are the fields behind the same embedded pointer. If one of them
	// is written, then the pointer is not nil.
	neighbors []int
}

// Of returns the shape of t.
func Of(t reflect.Type) *Shape {
	nodes := nodesByType{}
	s := &Shape{root: nodes.of(t)}

	// The count ends the loop for a type that holds only itself, such as "type T []T".
	inner, path := t, ""
	for i := 0; nodes[inner].elem != nil && i < hashDepth; i++ {
		if inner.Kind() != reflect.Pointer {
			path += "[]"
		}
		inner = inner.Elem()
	}
	var name string
	if n := nodes[inner]; len(n.fields) > 0 {
		s.record, s.recordPath = n, path
	} else if n.kind == kindCustom {
		// Only its name tells a time.Time from a netip.Addr. Type arguments are
		// cut off because they contain package paths.
		name, _, _ = strings.Cut(inner.Name(), "[")
	}
	s.hash = hashOf(s.root, nodes, name)
	return s
}

type nodesByType map[reflect.Type]*node

func (nodes nodesByType) of(t reflect.Type) *node {
	if n := nodes[t]; n != nil {
		return n
	}
	n := &node{kind: kindOf(t)}
	nodes[t] = n
	switch n.kind {
	case kindArray:
		n.elem, n.length = nodes.of(t.Elem()), t.Len()
	case kindPointer, kindSlice, kindMap:
		n.elem = nodes.of(t.Elem())
	default:
		if t.Kind() == reflect.Struct {
			nodes.addFields(n, jsonfield.Of(t))
		}
	}
	return n
}

func (nodes nodesByType) addFields(n *node, fields []jsonfield.Field) {
	n.byName = make(map[string]int, len(fields))
	for i, from := range fields {
		f := field{Field: from, node: nodes.of(from.Type)}
		quoted, _ := json.Marshal(f.Name) // A string cannot fail.
		f.key = string(quoted) + ":"
		f.id = xxhash.Sum64String(string(f.node.kind) + strings.ToLower(f.Name))
		f.omittable = n.kind == kindCustom || f.OmitZero || (f.OmitEmpty && canBeEmpty(f.Type))
		for j, other := range fields {
			if len(f.Pointer) > 0 && len(other.Index) > len(f.Pointer) && slices.Equal(other.Index[:len(f.Pointer)], f.Pointer) {
				f.neighbors = append(f.neighbors, j)
			}
		}
		n.fields = append(n.fields, f)
		n.byName[f.Name] = i
	}
}

// canBeEmpty reports whether "omitempty" has any effect on a field of type t.
func canBeEmpty(t reflect.Type) bool {
	return t.Kind() != reflect.Struct && (t.Kind() != reflect.Array || t.Len() == 0)
}

func kindOf(t reflect.Type) kind {
	if jsonfield.MarshalsItself(t) {
		return kindCustom
	}
	switch t.Kind() {
	case reflect.Bool:
		return kindBool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64,
		reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		return kindInteger
	case reflect.Float32, reflect.Float64:
		return kindFloat
	case reflect.String:
		return kindString
	case reflect.Pointer:
		return kindPointer
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 && !jsonfield.MarshalsItself(t.Elem()) {
			return kindBytes
		}
		return kindSlice
	case reflect.Array:
		return kindArray
	case reflect.Map:
		return kindMap
	case reflect.Struct:
		return kindStruct
	default:
		return kindAny
	}
}

// nullable reports whether a value of this kind may be written as null.
func (k kind) nullable() bool {
	switch k {
	case kindBool, kindInteger, kindFloat, kindString, kindArray, kindStruct:
		return false
	default:
		return true
	}
}
