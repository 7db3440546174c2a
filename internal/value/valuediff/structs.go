package valuediff

import (
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

var timeType = reflect.TypeFor[time.Time]()

// structInfo is what the comparison needs to know about a struct type.
type structInfo struct {
	fields   []reflect.StructField // Those that are compared.
	opaque   bool                  // It has no exported field, so fields has the unexported ones.
	isTime   bool                  // It is time.Time, or is defined from it.
	hasValid bool                  // It has a field Valid, as sql.NullString does.
}

var structInfos sync.Map // From reflect.Type to *structInfo.

func infoOf(t reflect.Type) *structInfo {
	if info, ok := structInfos.Load(t); ok {
		return info.(*structInfo)
	}
	info := &structInfo{opaque: !hasExportedField(t), isTime: t.ConvertibleTo(timeType)}
	for f := range t.Fields() {
		if !isBookkeeping(t, f) && (info.opaque || f.IsExported() || embedsData(f)) {
			info.fields = append(info.fields, f)
		}
		if f.Name == "Valid" && f.Type.Kind() == reflect.Bool {
			info.hasValid = true
		}
	}
	structInfos.Store(t, info)
	return info
}

func hasExportedField(t reflect.Type) bool {
	return slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool {
		return f.IsExported() && !isBookkeeping(t, f)
	})
}

// embedsData reports whether f embeds a struct that callers can see into, even
// if the name of its type is unexported.
func embedsData(f reflect.StructField) bool {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return f.Anonymous && t.Kind() == reflect.Struct && (hasExportedField(t) || jsonfield.MarshalsItself(t) || t.ConvertibleTo(timeType))
}

// isBookkeeping reports whether a field of t is no part of the value: padding, a
// lock, or the internal state of a protobuf message.
func isBookkeeping(t reflect.Type, f reflect.StructField) bool {
	held := f.Type
	if held.Kind() == reflect.Pointer {
		held = held.Elem()
	}
	if f.Name == "_" || strings.HasPrefix(f.Name, "XXX_") || (held.PkgPath() == "sync" && held.Name() != "Map") {
		return true
	}
	_, isMessage := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return isMessage && (f.Name == "state" || f.Name == "sizeCache")
}

// fieldOf returns a field of v that can be used like an exported one.
func fieldOf(v reflect.Value, f reflect.StructField) reflect.Value {
	field := v.Field(f.Index[0])
	if f.IsExported() {
		return field
	}
	return reflect.NewAt(f.Type, field.Addr().UnsafePointer()).Elem()
}

func (c *comparer) compareStructs(a, b reflect.Value) findings {
	info := infoOf(a.Type())
	switch {
	case info.isTime:
		return compareTimes(a, b)
	case info.opaque:
		return c.compareOpaque(a, b, info)
	case info.hasValid && isSQLNull(a) && isSQLNull(b):
		return nil // Whatever is left in the other fields means nothing.
	}
	return c.compareFields(a, b, info)
}

func compareTimes(a, b reflect.Value) findings {
	x, _ := reflect.TypeAssert[time.Time](a.Convert(timeType))
	y, _ := reflect.TypeAssert[time.Time](b.Convert(timeType))
	switch {
	case x.Equal(y):
		return nil
	case a.Type() == timeType:
		return differs(a, Changed)
	case jsonfield.MarshalsItself(a.Type()):
		return differs(a, OwnMethod)
	}
	return differs(a, LostMethods)
}

// compareOpaque compares structs that have no exported field. The path of a
// difference ends at the struct.
func (c *comparer) compareOpaque(a, b reflect.Value, info *structInfo) findings {
	cause := UnexportedState
	if jsonfield.MarshalsItself(a.Type()) {
		cause = OwnMethod
	}
	if equal, ok := callEqual(a, b); ok {
		return unless(equal, a, cause)
	}
	if text, ok := marshal(a); ok {
		other, _ := marshal(b)
		return unless(text == other, a, cause)
	}
	for _, f := range info.fields {
		if c.compare(fieldOf(a, f), fieldOf(b, f)) != nil {
			return differs(a, cause)
		}
	}
	return nil
}

// compareFields compares structs by their exported fields. It does not ask an
// Equal method, which may well compare nothing but IDs.
func (c *comparer) compareFields(a, b reflect.Value, info *structInfo) findings {
	var found findings
	for _, f := range info.fields {
		if inField := c.compare(fieldOf(a, f), fieldOf(b, f)); inField != nil && !isOtherForm(a, b, f) {
			for _, d := range inField {
				explain(d, a, f)
			}
			found = found.with(inField)
		}
	}
	return found
}

// explain adds the field f of the struct a to the path of d. If the struct never
// gave that field to the codec, then that is the cause, whatever was found inside.
func explain(d *finding, a reflect.Value, f reflect.StructField) {
	inlined := jsonfield.Inlined(f)
	if !inlined {
		d.index = nil
	}
	atEmbedded := inlined && d.index == nil
	d.index = slices.Concat(f.Index, d.index)

	promoter, promoted := promotedFrom(a)
	switch {
	case promoted && promoter != f.Name:
		d.Difference = Difference{Type: f.Type, Cause: PromotedMethod}
	case f.Tag.Get("json") == "-":
		d.Difference = Difference{Type: f.Type, Cause: SkippedField}
	case jsonfield.MarshalsItself(a.Type()) || atEmbedded || d.Cause == SkippedField || d.Cause == PromotedMethod:
	case !isWritten(a.Type(), d.index):
		d.Cause = NameConflict
	}
	d.Path = "." + f.Name + d.Path
}

// isWritten reports whether encoding/json writes the field of t at index, or a part of it.
func isWritten(t reflect.Type, index []int) bool {
	return slices.ContainsFunc(jsonfield.Of(t), func(f jsonfield.Field) bool {
		return len(f.Index) >= len(index) && slices.Equal(f.Index[:len(index)], index)
	})
}
