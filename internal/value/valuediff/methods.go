package valuediff

import (
	"database/sql/driver"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

// callEqual returns what the type's Equal method says. ok is false if the type
// has none that takes its own type, or if the method panics.
func callEqual(a, b reflect.Value) (equal, ok bool) {
	defer func() { _ = recover() }()
	method := a.Addr().MethodByName("Equal")
	if !method.IsValid() {
		return false, false
	}
	for _, arg := range []reflect.Value{b, b.Addr()} {
		if t := method.Type(); t.NumIn() == 1 && t.In(0) == arg.Type() && t.NumOut() == 1 && t.Out(0).Kind() == reflect.Bool {
			return method.Call([]reflect.Value{arg})[0].Bool(), true
		}
	}
	return false, false
}

// isSQLNull reports whether v has a Value method that gives NULL.
func isSQLNull(v reflect.Value) bool {
	defer func() { _ = recover() }()
	valuer, ok := reflect.TypeAssert[driver.Valuer](v.Addr())
	if !ok {
		return false
	}
	value, err := valuer.Value()
	return value == nil && err == nil
}

// marshal returns what v marshals itself to, as compact JSON. ok is false if v
// has no such method, or if the method fails or panics.
func marshal(v reflect.Value) (text string, ok bool) {
	defer func() { _ = recover() }()
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.CanAddr() || !jsonfield.MarshalsItself(v.Type()) {
		return "", false
	}
	b, err := json.Marshal(v.Addr().Interface())
	return string(b), err == nil
}

func marshalAlike(a, b reflect.Value) bool {
	x, okA := marshal(a)
	y, okB := marshal(b)
	return okA && okB && x == y
}

// promotedFrom returns the name of the embedded field whose marshaling method
// stands for the whole struct v. Reflection cannot tell a promoted method from a
// declared one, so it looks for a field that marshals to the same text.
func promotedFrom(v reflect.Value) (name string, ok bool) {
	for f := range v.Type().Fields() {
		if f.Anonymous && marshalAlike(v, fieldOf(v, f)) {
			return f.Name, true
		}
	}
	return "", false
}

// isOtherForm reports whether the structs a and b, which differ in the field f,
// are two forms of one value, as 150e-2 and 15e-1 are.
//
// That they marshal alike is not enough, since a method that leaves f out does
// that too. So the text must also depend on f: it must change when b is given
// the f of a.
func isOtherForm(a, b reflect.Value, f reflect.StructField) bool {
	if !marshalAlike(a, b) {
		return false
	}
	if _, promoted := promotedFrom(a); promoted {
		return false
	}
	// The text of a null does not depend on what is left in it, nor that of a zero on its exponent.
	text, _ := marshal(b)
	if (text == "null" && b.IsZero()) || (strings.Contains(text, "0") && strings.Trim(text, `"0.`) == "") {
		return true
	}
	mixed := addressable(b) // Another goroutine might hold a lock in a, but not in b.
	fieldOf(mixed, f).Set(fieldOf(a, f))
	return !marshalAlike(mixed, b)
}
