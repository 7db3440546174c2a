package table

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/tiercache/tiercache/outbox"
)

// match ties one part of a key to its column.
type match struct {
	part          keyPart
	column        *column
	dialect       outbox.Dialect
	table, quoted string // The names of the table and the column, in SQL.
	each          bool   // The part stands for each element of an array.
	fold          bool
	// ignoresCase and loose say what the column's own = does: it ignores letter case, or any difference at all.
	ignoresCase, loose bool
}

// fittingColumns has the kinds of column that a part of each kind can stand for.
var fittingColumns = map[kind][]kind{
	kindInteger: {kindInteger},
	kindText:    {kindText, kindEnum, kindUUID},
	kindUUID:    {kindUUID, kindText, kindBytes},
	kindBool:    {kindBool, kindInteger},
}

func (m *match) check(found *mistakes) {
	c := m.column
	switch isJSON := m.each && !c.isArray; {
	case c.isDay && !m.each && m.part.kind == kindText:
	case isJSON && m.dialect == outbox.Postgres:
		found.add("column %q has the type %s, and on PostgreSQL a key can stand only for the elements of an array", c.name, c.typ)
	case isJSON && (m.part.kind == kindBool || c.kind != kindJSON && c.kind != kindText), !isJSON && !slices.Contains(fittingColumns[m.part.kind], c.kind):
		found.add("column %q has the type %s, for which a key of type %v cannot stand", c.name, c.typ, m.part.typ)
	case c.ignoresCase && !m.fold:
		found.add("column %q ignores letter case, so it needs a string key and Fold", c.name)
	case c.isArray && c.loose:
		found.add("column %q is an array whose collation finds an element by several spellings", c.name)
	case c.virtual && m.dialect == outbox.Postgres:
		found.add("column %q is virtual, and so NULL in a trigger; make it STORED", c.name)
	}
}

// subject is what a part is compared with. It is the plain column where that will do, since that has the index.
func (m *match) subject() string {
	if m.fold && !m.ignoresCase {
		return "lower(" + m.quoted + ")"
	}
	return m.quoted
}

// keyExpr returns the SQL with which a trigger writes this part, or nothing if the outbox can take the column as it is.
func (m *match) keyExpr() string {
	switch c := "{" + m.column.name + "}"; {
	case m.fold && m.each && m.dialect == outbox.MySQL:
		return "lower(CONVERT(" + c + " USING utf8mb4) COLLATE utf8mb4_bin)"
	case m.fold:
		return "lower(" + c + ")"
	case m.part.kind == kindBool:
		return "CASE WHEN " + c + " THEN '1' WHEN NOT " + c + " THEN '0' END"
	case m.column.isDay && m.dialect == outbox.Postgres: // Its own text depends on the writer's DateStyle.
		return "to_char(" + c + "::timestamp, 'YYYY-MM-DD')"
	case m.column.isDay:
		return "CAST(" + c + " AS char)"
	case m.column.kind == kindBytes:
		return "lower(insert(insert(insert(insert(hex(" + c + "), 9, 0, '-'), 14, 0, '-'), 19, 0, '-'), 24, 0, '-'))"
	case m.column.padded, m.column.kind == kindUUID && m.part.kind == kindText: // These keys are respelled.
		return c
	}
	return ""
}

// argument returns this part of a key as a query takes it, or nil if no row can have it.
func (m *match) argument(key unsafe.Pointer) any {
	if m.part.nullable && !*m.part.valid(key) {
		return nil
	}
	switch v := m.part.in(key); {
	case m.part.kind == kindText:
		return m.text(v.String())
	case m.part.kind == kindUUID && m.column.kind == kindBytes:
		return slices.Clone(v.Bytes())
	case m.part.kind == kindUUID:
		return formatUUID(uuid(v.Bytes()))
	case m.part.kind == kindBool && m.column.kind == kindBool:
		return v.Bool()
	case m.part.kind == kindBool:
		return map[bool]int64{true: 1}[v.Bool()]
	default:
		return m.integer(v)
	}
}

func (m *match) text(text string) any {
	c := m.column
	switch {
	case c.kind == kindUUID && !isCanonicalUUID(text), c.isDay && !isDay(text):
	case m.dialect == outbox.Postgres && strings.Contains(text, "\x00"):
	case (m.dialect == outbox.Postgres || c.charset != "") && !utf8.ValidString(text):
	default:
		return text
	}
	return nil
}

func isDay(text string) bool {
	day, err := time.Parse(time.DateOnly, text)
	return err == nil && day.Year() > 0
}

// asKey returns SQL for the column's value as a key has it.
func (m *match) asKey() string {
	if m.column.isDay {
		return strings.ReplaceAll(m.keyExpr(), "{"+m.column.name+"}", m.quoted)
	}
	return m.quoted
}

func (m *match) integer(v reflect.Value) any {
	isUnsigned := m.dialect == outbox.MySQL && strings.Contains(m.column.typ, "unsigned")
	if v.CanUint() && v.Uint() > math.MaxInt64 {
		if isUnsigned || m.each && !m.column.isArray {
			return strconv.FormatUint(v.Uint(), 10) // Not every driver takes such a number.
		}
		return nil
	}
	n := v.Convert(reflect.TypeFor[int64]()).Int()
	if bits := m.column.bits; isUnsigned && n < 0 || bits > 0 && n>>(bits-1) != n>>63 {
		return nil
	}
	return n
}
