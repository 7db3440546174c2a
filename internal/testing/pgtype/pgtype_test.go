package pgtype_test

import (
	"database/sql/driver"
	"encoding"
	"fmt"
	"reflect"
	"testing"

	pgx "github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/internal/testing/pgtype"
)

// describe gives what decides the text of a key of type t.
func describe(t reflect.Type) string {
	text := ""
	for _, method := range []reflect.Type{
		reflect.TypeFor[driver.Valuer](), reflect.TypeFor[encoding.TextMarshaler](),
		reflect.TypeFor[encoding.TextAppender](), reflect.TypeFor[encoding.TextUnmarshaler](),
	} {
		text += fmt.Sprint(t.Implements(method), reflect.PointerTo(t).Implements(method), " ")
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			text += fmt.Sprintf("%s %v %d {%s} ", field.Name, field.Type.Kind(), field.Type.Size(), describe(field.Type))
		}
	}
	return text
}

func TestTypesMatchThoseOfPgx(t *testing.T) {
	for ours, theirs := range map[any]any{
		pgtype.UUID{}: pgx.UUID{}, pgtype.Text{}: pgx.Text{}, pgtype.Int8{}: pgx.Int8{}, pgtype.Date{}: pgx.Date{},
	} {
		if got, want := describe(reflect.TypeOf(ours)), describe(reflect.TypeOf(theirs)); got != want {
			t.Errorf("%T is %s, want %s", ours, got, want)
		}
	}
}
