package keys

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// plan is what reflection found out about a key type, once, so that a hit needs
// no reflection. It does not change after newPlan.
type plan struct {
	typ     reflect.Type
	parts   []part
	written []part // The parts, with each nullable one replaced by what it holds.
	escapes bool   // The text has more than one part.
	// nullIsAmbiguous says that the key is one nullable string. That is not
	// escaped, so a valid key can have the text of NULL.
	nullIsAmbiguous bool
	marshaled       []part // The parts that are written by a MarshalText of the user's.
	references      references
}

// part is a field of a key, at any depth, or the whole key.
type part struct {
	kind         kind // Never kindStruct or kindArray, which are replaced by their fields.
	typ          reflect.Type
	offset, size uintptr // The offset is from the start of the key.

	// These are set for kindNullable.
	validOffset uintptr
	payload     []part
}

func newPlan(t reflect.Type) (*plan, error) {
	// Using the fields of such a type would ignore the text that its author
	// wrote, and adding UnmarshalText later would rename every entry.
	if k := kindOf(t); k > kindUnsigned && has[encoding.TextMarshaler](t) && !has[encoding.TextUnmarshaler](t) {
		return nil, fmt.Errorf("tiered: key type %v is not usable: it has MarshalText and no UnmarshalText; "+
			"add UnmarshalText to use that text, or remove MarshalText to use the fields", t)
	}
	parts, err := partsOf(t, 0, "")
	if err != nil {
		return nil, fmt.Errorf("tiered: key type %v is not usable: %w", t, err)
	}
	p := &plan{typ: t, parts: parts, references: referencesOf(t)}
	var written []part
	for _, part := range parts {
		if part.kind == kindNullable {
			written = append(written, part.payload...)
		} else {
			written = append(written, part)
		}
	}
	for _, part := range written {
		if part.kind == kindMarshaler {
			p.marshaled = append(p.marshaled, part)
		}
	}
	p.written, p.escapes = written, len(written) > 1
	if len(written) == 1 && parts[0].kind == kindNullable {
		p.nullIsAmbiguous = written[0].kind == kindString || written[0].kind == kindMarshaler
	}
	return p, nil
}

// partsOf lists the parts of a value of type t, which is at offset in the key.
// The name is its path from the key, such as ".Owner.ID".
func partsOf(t reflect.Type, offset uintptr, name string) ([]part, error) {
	whole := part{kind: kindOf(t), typ: t, offset: offset, size: t.Size()}
	switch whole.kind {
	case kindRefused:
		return nil, refusal(t, name)
	case kindStruct, kindArray:
		return memberParts(membersOf(t), offset, name)
	case kindNullable:
		return nullableParts(whole, name)
	default:
		return []part{whole}, nil
	}
}

func memberParts(members []member, offset uintptr, name string) ([]part, error) {
	var parts []part
	for _, m := range members {
		more, err := partsOf(m.typ, offset+m.offset, name+m.name)
		if err != nil {
			return nil, err
		}
		parts = append(parts, more...)
		if len(parts) > MaxLen {
			return nil, fmt.Errorf("it has more fields and elements than fit in %d bytes; use a hash of them", MaxLen)
		}
	}
	return parts, nil
}

func nullableParts(whole part, name string) ([]part, error) {
	members := membersOf(whole.typ)
	last := len(members) - 1
	payload, err := memberParts(members[:last], whole.offset, name)
	if err != nil {
		return nil, err
	}
	// One NULL inside another would have the same text, and so would a NULL
	// with nothing inside, so these are written as ordinary structs.
	if len(payload) == 0 || slices.ContainsFunc(payload, func(p part) bool { return p.kind == kindNullable }) {
		return memberParts(members, whole.offset, name)
	}
	whole.payload, whole.validOffset = payload, whole.offset+members[last].offset
	return []part{whole}, nil
}

func refusal(t reflect.Type, name string) error {
	subject := "it"
	if name != "" {
		subject = fmt.Sprintf("field %s (%v)", strings.TrimPrefix(name, "."), t)
	}
	switch t.Kind() {
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("%s is a floating-point number, which has no exact text; use an integer or a string", subject)
	case reflect.Pointer, reflect.UnsafePointer:
		return fmt.Errorf("%s is a pointer, which means nothing to another process; use the value, or sql.Null if it is optional, or else convert the key to a string", subject)
	case reflect.Interface:
		return fmt.Errorf("%s is an interface, which can hold anything; use a concrete type", subject)
	default:
		return fmt.Errorf("%s is a %v, which has no text; use strings, integers, bools, and structs or arrays of them", subject, t.Kind())
	}
}

// member is a field of a struct or an element of an array.
type member struct {
	name   string // Such as ".ID" or "[2]".
	typ    reflect.Type
	offset uintptr
}

// membersOf lists the members of t that == looks at and that hold data.
func membersOf(t reflect.Type) []member {
	if t.Size() == 0 {
		return nil
	}
	var members []member
	if t.Kind() == reflect.Array {
		for i := range t.Len() {
			members = append(members, member{name: fmt.Sprintf("[%d]", i), typ: t.Elem(), offset: uintptr(i) * t.Elem().Size()})
		}
		return members
	}
	for f := range t.Fields() {
		if f.Name != "_" && f.Type.Size() > 0 {
			members = append(members, member{name: "." + f.Name, typ: f.Type, offset: f.Offset})
		}
	}
	return members
}

// memberAt returns member i of v, which is addressable. The result can be read
// and set even if the field is not exported.
func memberAt(v reflect.Value, i int) reflect.Value {
	if v.Kind() == reflect.Array {
		return v.Index(i)
	}
	f := v.Field(i)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

// copyOf returns an addressable, shallow copy of v.
func copyOf(v reflect.Value) reflect.Value {
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}
