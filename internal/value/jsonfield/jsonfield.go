// Package jsonfield lists the fields of a struct that encoding/json writes.
// That package has these rules too, but does not export them.
package jsonfield

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Field is one member of the object that encoding/json writes for a struct.
type Field struct {
	Name      string // The member's name.
	GoName    string
	Type      reflect.Type
	Index     []int // As for reflect.Value.FieldByIndex.
	OmitEmpty bool
	OmitZero  bool
	Quoted    bool // It has the "string" option.

	// Pointer is the index of the innermost embedded pointer that leads to the
	// field, or nil. The field is not written while that pointer is nil.
	Pointer []int

	tagged bool
}

// Of returns the fields of the struct type t, in the order in which they are written.
func Of(t reflect.Type) []Field {
	byName := map[string][]Field{}
	for _, f := range candidates(t) {
		byName[f.Name] = append(byName[f.Name], f)
	}
	var fields []Field
	for _, rivals := range byName {
		slices.SortFunc(rivals, precedence)
		if len(rivals) == 1 || precedence(rivals[0], rivals[1]) != 0 { // After a tie, neither is written.
			fields = append(fields, rivals[0])
		}
	}
	slices.SortFunc(fields, func(a, b Field) int { return slices.Compare(a.Index, b.Index) })
	return fields
}

// precedence orders fields that have one name: the shallowest first, and then the tagged.
func precedence(a, b Field) int {
	switch {
	case len(a.Index) != len(b.Index) || a.tagged == b.tagged:
		return cmp.Compare(len(a.Index), len(b.Index))
	case a.tagged:
		return -1
	}
	return 1
}

// candidates returns the fields of t and of the structs that it embeds, including
// those that compete for a name.
func candidates(t reflect.Type) []Field {
	var fields []Field
	visited := map[reflect.Type]bool{}
	for level := []Field{{Type: t}}; len(level) > 0; {
		copies := map[reflect.Type]int{}
		for _, parent := range level {
			copies[parent.Type]++
		}
		var next []Field
		for _, parent := range level {
			if visited[parent.Type] {
				continue
			}
			visited[parent.Type] = true
			for sf := range parent.Type.Fields() {
				f := parse(sf, parent)
				switch {
				case Skipped(sf):
				case Inlined(sf):
					if f.Type.Kind() == reflect.Pointer {
						f.Type, f.Pointer = f.Type.Elem(), f.Index
					}
					next = append(next, f)
				case copies[parent.Type] > 1: // A struct that is embedded twice ties with itself.
					fields = append(fields, f, f)
				default:
					fields = append(fields, f)
				}
			}
		}
		level = next
	}
	return fields
}

func parse(sf reflect.StructField, parent Field) Field {
	name, options := splitTag(sf)
	return Field{
		Name: cmp.Or(name, sf.Name), GoName: sf.Name, Type: sf.Type, tagged: name != "",
		Index: slices.Concat(parent.Index, sf.Index), Pointer: parent.Pointer,
		OmitEmpty: slices.Contains(options, "omitempty"),
		OmitZero:  slices.Contains(options, "omitzero"),
		Quoted:    slices.Contains(options, "string"),
	}
}

// splitTag returns the name in the tag of sf, or "" if it has no valid one, and the options.
func splitTag(sf reflect.StructField) (name string, options []string) {
	parts := strings.Split(sf.Tag.Get("json"), ",")
	for _, r := range parts[0] {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r) {
			return nameWrittenFor(parts[0]), parts[1:]
		}
	}
	return parts[0], parts[1:]
}

// nameWrittenFor asks encoding/json what it makes of an invalid name. Go 1.26 ignores
// the name, and Go 1.27 keeps its valid beginning.
func nameWrittenFor(invalid string) string {
	const untagged = "TiercacheUntaggedField"
	tag := reflect.StructTag("json:" + strconv.Quote(invalid))
	probe := reflect.New(reflect.StructOf([]reflect.StructField{{Name: untagged, Type: reflect.TypeFor[int](), Tag: tag}}))
	var members map[string]int
	if text, err := json.Marshal(probe.Interface()); err == nil && json.Unmarshal(text, &members) == nil {
		for name := range members {
			if name != untagged {
				return name
			}
		}
	}
	return ""
}

// Skipped reports whether encoding/json ignores sf, because it is unexported or tagged "-".
func Skipped(sf reflect.StructField) bool {
	return sf.Tag.Get("json") == "-" || (!sf.IsExported() && !embedsStruct(sf))
}

// Inlined reports whether the fields of sf are written as if they were its parent's.
func Inlined(sf reflect.StructField) bool {
	name, _ := splitTag(sf)
	return name == "" && embedsStruct(sf)
}

func embedsStruct(sf reflect.StructField) bool {
	t := sf.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return sf.Anonymous && t.Kind() == reflect.Struct
}

// MarshalsItself reports whether t or *t has a MarshalJSON or MarshalText method,
// which encoding/json calls instead of looking at the contents.
func MarshalsItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
