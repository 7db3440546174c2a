package jsonshape

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// field is one member of the object that encoding/json writes for a struct. That package has
// the rules in this file too, but does not export them.
type field struct {
	name  string
	typ   reflect.Type
	index []int // As for reflect.Value.FieldByIndex.
	node  *node

	tagged, omitEmpty, omitZero, quoted bool
	behindPointer                       bool // It is not written while an embedded pointer is nil.
}

// fieldsOf returns the fields of the struct type t, in the order in which they are written.
func fieldsOf(t reflect.Type) []field {
	byName := map[string][]field{}
	for _, f := range candidates(t) {
		byName[f.name] = append(byName[f.name], f)
	}
	var fields []field
	for _, rivals := range byName {
		slices.SortFunc(rivals, precedence)
		if len(rivals) == 1 || precedence(rivals[0], rivals[1]) != 0 { // After a tie, neither is written.
			fields = append(fields, rivals[0])
		}
	}
	slices.SortFunc(fields, func(a, b field) int { return slices.Compare(a.index, b.index) })
	return fields
}

// precedence orders fields that have one name: the shallowest first, and then the tagged.
func precedence(a, b field) int {
	switch {
	case len(a.index) != len(b.index) || a.tagged == b.tagged:
		return cmp.Compare(len(a.index), len(b.index))
	case a.tagged:
		return -1
	}
	return 1
}

// candidates returns the fields of t and of the structs that it embeds, including
// those that compete for a name.
func candidates(t reflect.Type) []field {
	var fields []field
	visited := map[reflect.Type]bool{}
	for level := []field{{typ: t}}; len(level) > 0; {
		copies := map[reflect.Type]int{}
		for _, parent := range level {
			copies[parent.typ]++
		}
		var next []field
		for _, parent := range level {
			if visited[parent.typ] {
				continue
			}
			visited[parent.typ] = true
			for sf := range parent.typ.Fields() {
				f := parse(sf, parent)
				switch {
				case skipped(sf):
				case inlined(sf):
					if f.typ.Kind() == reflect.Pointer {
						f.typ, f.behindPointer = f.typ.Elem(), true
					}
					next = append(next, f)
				case copies[parent.typ] > 1: // A struct that is embedded twice ties with itself.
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

func parse(sf reflect.StructField, parent field) field {
	name, options := splitTag(sf)
	return field{
		name: cmp.Or(name, sf.Name), typ: sf.Type, tagged: name != "",
		index: slices.Concat(parent.index, sf.Index), behindPointer: parent.behindPointer,
		omitEmpty: slices.Contains(options, "omitempty"),
		omitZero:  slices.Contains(options, "omitzero"),
		quoted:    slices.Contains(options, "string"),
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

// skipped reports whether encoding/json ignores sf, because it is unexported or tagged "-".
func skipped(sf reflect.StructField) bool {
	return sf.Tag.Get("json") == "-" || (!sf.IsExported() && !embedsStruct(sf))
}

// inlined reports whether the fields of sf are written as if they were its parent's.
func inlined(sf reflect.StructField) bool {
	name, _ := splitTag(sf)
	return name == "" && embedsStruct(sf)
}

func embedsStruct(sf reflect.StructField) bool {
	return sf.Anonymous && pointee(sf.Type).Kind() == reflect.Struct
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
