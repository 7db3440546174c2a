package table

import (
	"cmp"
	"database/sql"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
)

// rowType says which columns a Go type is made of.
type rowType struct {
	typ    reflect.Type
	fields []field
	isGORM bool
}

type field struct {
	name  string
	typ   reflect.Type
	index []int // It is empty if the row is this one column.
	// column comes from a tag if tagged is set, and otherwise from the name.
	column   string
	tagged   bool
	isColumn bool // A tag shows that it is no association.
	// alive is set for GORM's DeletedAt. It is what follows the column in the condition for a row that is not deleted.
	alive string
}

func rowTypeOf(t reflect.Type, columns []string, m *mistakes) rowType {
	r := rowType{typ: t}
	switch {
	case len(columns) == 1 && !isRecord(t):
		r.fields = []field{{name: "value", typ: t, column: columns[0], tagged: true}}
	case !isRecord(t):
		m.add("%v is no struct, so Columns must name its one column", t)
	case len(columns) > 0:
		m.add("Columns is set, but the fields of %v say which columns are read", t)
	default:
		r.addFields(deref(t), nil, "", nil)
		m.addIf(len(r.fields) == 0, "%v has no exported field", t)
	}
	return r
}

// addFields adds those of t, which is embedded in the types of outer.
func (r *rowType) addFields(t reflect.Type, index []int, prefix string, outer []reflect.Type) {
	if slices.Contains(outer, t) {
		return
	}
	for f := range t.Fields() {
		tag, _, _ := strings.Cut(f.Tag.Get("db"), ",")
		gorm := gormSettings(f.Tag.Get("gorm"))
		r.isGORM = r.isGORM || len(gorm) > 0
		ignored, isIgnored := gorm["-"]
		_, isEmbedded := gorm["embedded"]
		at := append(slices.Clone(index), f.Index...)
		switch {
		case tag == "-", f.Tag.Get("cache") == "-", isIgnored && ignored != "migration", gorm["->"] == "false":
		case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct || !isRecord(f.Type)):
		case isRecord(f.Type) && (isEmbedded || f.Anonymous && (tag == "" || !f.IsExported())):
			r.addFields(deref(f.Type), at, prefix+gorm["embeddedprefix"], append(outer, t))
		default:
			tag = columnTag(f)
			r.fields = append(r.fields, field{
				name: f.Name, typ: f.Type, index: at, column: prefix + cmp.Or(tag, snakeCase(f.Name)), tagged: tag != "",
				isColumn: tag != "" || gorm["serializer"] != "" || gorm["type"] != "",
				alive:    softDeletes[deref(f.Type).PkgPath()+"."+deref(f.Type).Name()],
			})
		}
	}
}

func columnTag(f reflect.StructField) string {
	tag, _, _ := strings.Cut(f.Tag.Get("db"), ",")
	return cmp.Or(tag, gormSettings(f.Tag.Get("gorm"))["column"])
}

// jsonTags lists those inside t. They decide what is read from a column of JSON, and the cache cannot see them change.
func jsonTags(t reflect.Type, seen map[reflect.Type]bool) (tags []string) {
	if seen[t] {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return jsonTags(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if tag := f.Tag.Get("json"); tag != "" {
				tags = append(tags, f.Name, tag)
			}
			tags = append(tags, jsonTags(f.Type, seen)...)
		}
	default:
	}
	return tags
}

// softDeletes knows GORM's types by their names, so that it need not be linked.
var softDeletes = map[string]string{"gorm.io/gorm.DeletedAt": "IS NULL", "gorm.io/plugin/soft_delete.DeletedAt": "= 0"}

func gormSettings(tag string) map[string]string {
	settings := map[string]string{}
	for setting := range strings.SplitSeq(tag, ";") {
		if name, value, _ := strings.Cut(setting, ":"); name != "" {
			settings[strings.ToLower(strings.TrimSpace(name))] = value
		}
	}
	return settings
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)

func snakeCase(name string) string {
	return strings.ToLower(wordStart.ReplaceAllString(name, "${1}${3}_${2}${4}"))
}

// isAssociation reports whether f may hold the rows of another table, which GORM fills only when asked.
func (r rowType) isAssociation(f field) bool {
	t := deref(f.typ)
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return r.isGORM && !f.isColumn && isRecord(t)
}

// isList reports whether f holds the elements of an array.
func (f field) isList() bool {
	t := deref(f.typ)
	return t.Kind() == reflect.Slice && !isBytes(t)
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// isRecord reports whether t is a struct, or points to one, that is not the value of a single column.
func isRecord(t reflect.Type) bool {
	t = deref(t)
	return t.Kind() == reflect.Struct && !isTime(t) && !implements[sql.Scanner](t) && t.PkgPath() != "net/netip"
}

func isTime(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]())
}

func deref(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
