package table

import (
	"cmp"
	"database/sql/driver"
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

// kind is what a part of a key, or a column, holds.
type kind string

const (
	kindInteger kind = "integer"
	kindText    kind = "text"
	kindUUID    kind = "uuid"
	kindBool    kind = "boolean"
	// These are only for columns.
	kindEnum  kind = "enum"
	kindBytes kind = "16 bytes"
	kindTime  kind = "time"
	kindJSON  kind = "json"
)

type uuid = [16]byte

// keyType has a part for each column of a key.
type keyType []keyPart

type keyPart struct {
	name   string // That of its field, if it is one, or the column in that field's tag.
	kind   kind
	typ    reflect.Type
	offset uintptr
	// nullable says that a bool at validOffset is false if the part is NULL.
	nullable    bool
	validOffset uintptr
}

// keyTypeOf accepts only types whose text in the cache is what a trigger writes for their columns.
func keyTypeOf(t reflect.Type, by []string, m *mistakes) keyType {
	parts, err := partsOf(t, "", 0)
	if err != nil {
		m.add("the key %v %w", t, err)
		return nil
	}
	if len(parts) != len(by) {
		m.addIf(len(by) > 0, "the key %v has %d parts, and By has %d", t, len(parts), len(by))
		return nil
	}
	for i, part := range parts {
		isNamed := func(text string) bool {
			column, _, _ := parseBy(text)
			return part.name != "" && (alike(part.name, column) || alike(part.name+"id", column) || alike(part.name, column+"id"))
		}
		m.addIf(!isNamed(by[i]) && slices.ContainsFunc(by, isNamed), "the key's field %s stands for column %q; put By in the order of the fields", part.name, by[i])
		m.addIf(slices.Index(by, by[i]) < i, "By has %q twice", by[i])
	}
	return parts
}

func partsOf(t reflect.Type, name string, offset uintptr) (keyType, error) {
	part := keyPart{name: name, typ: t, offset: offset}
	if isNullable(t) {
		part.typ, part.nullable, part.validOffset = t.Field(0).Type, true, offset+t.Field(1).Offset
	}
	if part.kind = kindOf(part.typ); part.kind != "" {
		return keyType{part}, part.checkMethods(t)
	}
	if t.Kind() != reflect.Struct || part.nullable || implements[encoding.TextMarshaler](t) || implements[driver.Valuer](t) || isTime(t) {
		return nil, fmt.Errorf("is or has a %v; use integers, strings, booleans and UUIDs, which may be nullable, or a plain struct of those; a date is a string such as %q", t, time.DateOnly)
	}
	var parts keyType
	for f := range t.Fields() {
		if f.Name == "_" || f.Type.Size() == 0 {
			continue
		}
		more, err := partsOf(f.Type, cmp.Or(columnTag(f), f.Name), offset+f.Offset)
		if err != nil {
			return nil, err
		}
		parts = append(parts, more...)
	}
	return parts, nil
}

func kindOf(t reflect.Type) kind {
	switch zero := reflect.Zero(t); {
	case zero.CanInt() || zero.CanUint():
		return kindInteger
	case t.Kind() == reflect.String:
		return kindText
	case t.Kind() == reflect.Bool:
		return kindBool
	case t.Kind() == reflect.Array && t.ConvertibleTo(reflect.TypeFor[uuid]()):
		return kindUUID
	}
	return ""
}

// isNullable reports whether t is like sql.NullString.
func isNullable(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() == 2 && t.Field(1).Name == "Valid" &&
		t.Field(1).Type.Kind() == reflect.Bool && implements[driver.Valuer](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// checkMethods refuses a type whose methods make something else of its data than a query would be
// given. The part is t, or is inside t if it is nullable.
func (p keyPart) checkMethods(t reflect.Type) error {
	p.validOffset, p.offset = p.validOffset-p.offset, 0
	sample := reflect.New(t)
	want := map[kind]string{kindInteger: "1", kindText: "a", kindBool: "1", kindUUID: "0123abcd-4567-4890-8abc-def012345678"}[p.kind]
	if err := p.parse(sample.UnsafePointer(), want); err != nil {
		return err
	}
	for _, value := range []reflect.Value{sample, p.in(sample.UnsafePointer()).Addr()} {
		if marshaler, ok := reflect.TypeAssert[encoding.TextMarshaler](value); ok && value.Elem().Kind() != reflect.String {
			if text, _ := marshaler.MarshalText(); string(text) != want {
				return fmt.Errorf("is or has a %v, whose MarshalText gives a text that no trigger can write; convert it to a plain type", t)
			}
		}
	}
	if valuer, ok := reflect.TypeAssert[driver.Valuer](sample); ok && (p.kind == kindInteger || p.kind == kindText) {
		if value, err := valuer.Value(); err == nil && fmt.Sprint(value) != want && fmt.Sprintf("%s", value) != want {
			return fmt.Errorf("is or has a %v, whose Value method changes it; use what that returns as the key", t)
		}
	}
	return nil
}

func (k keyType) hasString() bool {
	return slices.ContainsFunc(k, func(p keyPart) bool { return p.kind == kindText })
}

// in returns this part of a key. It can be read and set even if its field is not exported.
func (p keyPart) in(key unsafe.Pointer) reflect.Value {
	return reflect.NewAt(p.typ, unsafe.Add(key, p.offset)).Elem()
}

func (p keyPart) valid(key unsafe.Pointer) *bool { return (*bool)(unsafe.Add(key, p.validOffset)) }

// parse sets this part of a key from its column's text.
func (p keyPart) parse(key unsafe.Pointer, text string) (err error) {
	if p.nullable {
		*p.valid(key) = true
	}
	switch to := p.in(key); p.kind {
	case kindText:
		to.SetString(text)
	case kindBool:
		to.SetBool(text == "1" || text == "true")
	case kindUUID:
		id, ok := parseUUID(text)
		if !ok {
			return errNoUUID
		}
		to.Set(reflect.ValueOf(id).Convert(p.typ))
	default:
		_, err = fmt.Sscanf(text, "%d", to.Addr().Interface())
	}
	return err
}

var errNoUUID = errors.New("the value is no UUID")

// parseUUID takes any letter case, with or without hyphens and braces, or else the bytes themselves.
func parseUUID(text string) (id uuid, ok bool) {
	if len(text) == len(id) {
		return uuid([]byte(text)), true
	}
	if len(text) > 2 && text[0] == '{' && text[len(text)-1] == '}' {
		text = text[1 : len(text)-1]
	}
	if digits := strings.ReplaceAll(text, "-", ""); len(digits) == 2*len(id) {
		_, err := hex.Decode(id[:], []byte(digits))
		return id, err == nil
	}
	return id, false
}

func formatUUID(id uuid) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// alike reports whether two names differ only in letter case and underscores.
func alike(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "_", ""), strings.ReplaceAll(b, "_", ""))
}
