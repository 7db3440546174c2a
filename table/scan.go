package table

import (
	"database/sql"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// reading is how one column gets into one field. Package database/sql converts all that it can.
type reading struct {
	field
	from *column
	// decode is for the other types, whose column is read as bytes. It is given the field's address.
	decode func(data []byte, to any) error
	// sql reads the column, whose name goes in the place of %s. An array comes as JSON, which any driver can pass on.
	sql string
}

func readingOf(f field, c *column) (reading, error) {
	r := reading{field: f, from: c, sql: "%s"}
	t := deref(f.typ)
	switch isComposite := t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Slice || t.Kind() == reflect.Array; {
	case c.kind == kindTime && !c.isArray && kindOf(t) == kindInteger && !implements[sql.Scanner](t):
		return r, r.misfit()
	case implements[sql.Scanner](t), isTime(t), !isComposite:
	case kindOf(t) == kindUUID:
		r.decode = decodeUUID
	case implements[encoding.TextUnmarshaler](t) && c.kind != kindJSON && !c.isArray:
		r.decode = func(data []byte, to any) error { return to.(encoding.TextUnmarshaler).UnmarshalText(data) }
	case isBytes(t):
		r.decode = decodeBytes
	case c.isArray && f.isList() && (implements[sql.Scanner](t.Elem()) || isBytes(t.Elem())):
		r.decode, r.sql = c.decodeElements, "to_json(%s::text[])"
	case c.isArray:
		r.decode, r.sql = json.Unmarshal, "to_json(%s)"
	case c.kind == kindJSON || c.kind == kindText || c.holdsAnything:
		r.decode = json.Unmarshal
	default:
		return r, fmt.Errorf("field %s is a %v, which cannot be read from column %q of type %s; give that type a Scan method", f.name, f.typ, c.name, c.typ)
	}
	return r, nil
}

// decodeElements is for the elements that JSON would not give back: bytes, and types that scan themselves.
func (c *column) decodeElements(data []byte, to any) (err error) {
	var texts []*string
	if err := json.Unmarshal(data, &texts); err != nil {
		return err
	}
	list := reflect.ValueOf(to).Elem()
	list.Set(reflect.MakeSlice(list.Type(), len(texts), len(texts)))
	for i := 0; i < len(texts) && err == nil; i++ {
		if texts[i] == nil {
			continue
		}
		data := []byte(*texts[i])
		if scanner, ok := reflect.TypeAssert[sql.Scanner](list.Index(i).Addr()); ok {
			err = scanner.Scan(*texts[i])
			continue
		}
		if c.base == "pg_catalog.bytea" {
			data, err = hex.DecodeString(strings.TrimPrefix(*texts[i], `\x`))
		}
		list.Index(i).SetBytes(data)
	}
	return err
}

func decodeBytes(data []byte, to any) error {
	reflect.ValueOf(to).Elem().SetBytes(data)
	return nil
}

func decodeUUID(data []byte, to any) error {
	id, ok := parseUUID(string(data))
	if !ok {
		return errNoUUID
	}
	reflect.Copy(reflect.ValueOf(to).Elem(), reflect.ValueOf(id[:]))
	return nil
}

// target returns what Scan is to fill, and then store moves it to the field. That goes through
// a pointer, so that a NULL leaves a plain field at zero, as GORM does.
func (r reading) target(field reflect.Value) any {
	switch {
	case r.decode != nil:
		return new([]byte)
	case implements[sql.Scanner](r.typ):
		return field.Addr().Interface()
	case deref(r.typ).Kind() == reflect.Bool && !implements[sql.Scanner](deref(r.typ)):
		return new(*bool) // Scan turns a number into no other boolean type.
	default:
		return reflect.New(reflect.PointerTo(deref(r.typ))).Interface()
	}
}

func (r reading) store(target any, field reflect.Value) error {
	scanned := reflect.ValueOf(target).Elem()
	switch {
	case implements[sql.Scanner](r.typ) || scanned.IsNil():
	case r.decode != nil:
		return r.decode(scanned.Bytes(), allocated(field).Addr().Interface())
	default:
		allocated(field).Set(scanned.Elem().Convert(deref(r.typ)))
	}
	return nil
}

// allocated returns v, or if that is a pointer, what it points to.
func allocated(v reflect.Value) reflect.Value {
	if v.Kind() != reflect.Pointer {
		return v
	}
	if v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	return v.Elem()
}

// scanRow reads a result whose first column is a number, and whose others are the readings'.
func scanRow(rows *sql.Rows, readings []reading, t reflect.Type) (number int, row reflect.Value, err error) {
	row = reflect.New(t).Elem()
	fields, targets := make([]reflect.Value, len(readings)), append(make([]any, 0, 1+len(readings)), &number)
	for i, r := range readings {
		fields[i] = row
		for _, at := range r.index {
			fields[i] = allocated(fields[i]).Field(at)
		}
		targets = append(targets, r.target(fields[i]))
	}
	if err := rows.Scan(targets...); err != nil {
		var at int
		if _, unknown := fmt.Sscanf(err.Error(), "sql: Scan error on column index %d", &at); unknown == nil && at > 0 {
			err = readings[at-1].misfit()
		}
		return 0, row, err
	}
	for i, r := range readings {
		if r.store(targets[i+1], fields[i]) != nil {
			return 0, row, r.misfit()
		}
	}
	return number, row, nil
}

var errMisfit = errors.New("does not fit")

// misfit stands in for an error that would quote the value.
func (r reading) misfit() error {
	hint := ""
	if r.from.kind == kindTime && (isTime(deref(r.typ)) || deref(r.typ) == reflect.TypeFor[sql.NullTime]()) {
		hint = "; MySQL's driver needs parseTime=true to give a time"
	}
	return fmt.Errorf("a value of column %q, of type %s, %w field %s, a %v%s", r.from.name, r.from.typ, errMisfit, r.name, r.typ, hint)
}
