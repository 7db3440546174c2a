// Package valuediff finds what a codec's round trip has changed in a value, and where
// a cached value differs from the loader's.
//
// reflect.DeepEqual would object to much that no program minds, such as a nil
// slice that comes back empty, or the same instant in another zone. The rules here are:
//
//   - Booleans, numbers and strings are compared by value. NaN equals NaN.
//   - Slices and maps are compared by their contents, so nil equals empty. A byte
//     slice that marshals itself, such as net.IP, is compared by what it marshals to.
//   - An interface must come back with the same type in it.
//   - A struct with exported fields is compared by those alone. If it marshals
//     itself, it may have several forms of one value, such as 1.50 and 1.5.
//   - A struct without any is compared by its Equal method, or else by what it
//     marshals to, or else by its unexported fields.
package valuediff

import (
	"bytes"
	"cmp"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tiercache/tiercache/internal/value/jsonfield"
)

// What lies beyond these limits is taken to be equal.
const (
	maxSteps = 100_000 // Each value that is looked at is a step, and so is a whole string.
	maxDepth = 200
	maxFound = 32 // No struct or collection reports more places than this.
)

// Find returns the differences between a value and what a codec made of it, one for
// each path. It goes on after the first, which the user may well know of and accept.
//
// It writes to neither value, but may call their Equal, Value, MarshalJSON and
// MarshalText methods, and recovers if those panic. No other goroutine may be
// using decoded yet. Find looks at 100,000 parts of the value at most.
func Find(loaded, decoded any) []Difference {
	c := comparer{steps: maxSteps, open: map[pointerPair]bool{}}
	var differences []Difference
	for _, d := range c.compare(reflect.ValueOf(loaded).Elem(), reflect.ValueOf(decoded).Elem()) {
		d.Path = strings.TrimPrefix(d.Path, ".")
		differences = append(differences, d.Difference)
	}
	return differences
}

// comparer walks two values of one type. The loaded one is always a, and the
// decoded one b. Both are addressable, so that methods on pointers can be called.
type comparer struct {
	steps int // How many are left.
	depth int
	open  map[pointerPair]bool // The pointers that lead to the current place.
}

type pointerPair struct {
	a, b uintptr
	t    reflect.Type
}

// finding is a Difference on its way out of the walk, which adds to its path at each level.
type finding struct {
	Difference
	// index leads from the struct that was left last, through the structs that
	// it embeds, to the field that differs.
	index []int
}

// findings is nil for values that are equal.
type findings []*finding

// with adds those of more that are at a new path.
func (found findings) with(more findings) findings {
	for _, d := range more {
		if len(found) < maxFound && !slices.ContainsFunc(found, func(known *finding) bool { return known.Path == d.Path }) {
			found = append(found, d)
		}
	}
	return found
}

func differs(a reflect.Value, cause Cause) findings {
	return findings{{Difference: Difference{Type: a.Type(), Cause: cause}}}
}

func unless(equal bool, a reflect.Value, cause Cause) findings {
	if equal {
		return nil
	}
	return differs(a, cause)
}

func (c *comparer) compare(a, b reflect.Value) findings {
	c.steps--
	if c.steps < 0 || c.depth == maxDepth {
		return nil
	}
	c.depth++
	found := c.compareByKind(a, b)
	c.depth--
	for _, d := range found {
		if d.Cause == Changed && jsonfield.MarshalsItself(a.Type()) {
			d.Cause = OwnMethod
		}
	}
	return found
}

func (c *comparer) compareByKind(a, b reflect.Value) findings {
	switch a.Kind() {
	case reflect.Struct:
		return c.compareStructs(a, b)
	case reflect.Pointer:
		return c.comparePointers(a, b)
	case reflect.Interface:
		return c.compareInterfaces(a, b)
	case reflect.Map:
		return c.compareMaps(a, b)
	case reflect.Slice, reflect.Array:
		if a.Type().Elem().Kind() == reflect.Uint8 {
			return compareBytes(a, b)
		}
		return c.compareElements(a, b)
	case reflect.String:
		if a.String() == b.String() {
			return nil
		}
		if !utf8.ValidString(a.String()) {
			return differs(a, InvalidUTF8)
		}
		return differs(a, Changed)
	case reflect.Float32, reflect.Float64:
		return unless(cmp.Compare(a.Float(), b.Float()) == 0, a, Changed)
	case reflect.Complex64, reflect.Complex128:
		x, y := a.Complex(), b.Complex()
		return unless(cmp.Compare(real(x), real(y)) == 0 && cmp.Compare(imag(x), imag(y)) == 0, a, Changed)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return unless(a.IsNil() == b.IsNil(), a, Changed)
	default:
		return unless(a.Equal(b), a, Changed)
	}
}

func compareBytes(a, b reflect.Value) findings {
	if a.Len() == 0 && string(b.Bytes()) == "null" {
		return differs(a, BecameNull)
	}
	return unless(bytes.Equal(a.Bytes(), b.Bytes()) || (a.Kind() == reflect.Slice && marshalAlike(a, b)), a, Changed)
}

func (c *comparer) comparePointers(a, b reflect.Value) findings {
	pair := pointerPair{a.Pointer(), b.Pointer(), a.Type()}
	switch {
	case pair.a == pair.b || c.open[pair]:
		return nil
	case a.IsNil():
		return differs(a, Changed)
	case b.IsNil() && a.Elem().IsZero():
		return differs(a, NilPointer)
	case b.IsNil():
		return differs(a, Changed)
	}
	c.open[pair] = true
	defer delete(c.open, pair)
	return c.compare(a.Elem(), b.Elem())
}

func (c *comparer) compareInterfaces(a, b reflect.Value) findings {
	if a.IsNil() {
		return unless(b.IsNil(), a, Changed)
	}
	a, b = a.Elem(), b.Elem()
	switch {
	case !b.IsValid():
		return differs(a, DynamicType)
	case a.Type() == b.Type():
		return c.compare(addressable(a), addressable(b))
	case !isNumber(a) || !isNumber(b):
		return differs(a, DynamicType)
	case lostDigits(a, b):
		return differs(a, LostDigits)
	}
	return differs(a, NumberType)
}

func isNumber(v reflect.Value) bool { return v.CanInt() || v.CanUint() || v.CanFloat() }

// lostDigits reports whether a is an integer and b is a float that is too short for it.
func lostDigits(a, b reflect.Value) bool {
	var n big.Float
	if a.CanInt() {
		n.SetInt64(a.Int())
	} else if a.CanUint() {
		n.SetUint64(a.Uint())
	}
	_, accuracy := n.Float64()
	return b.CanFloat() && accuracy != big.Exact
}

// addressable returns a copy of v, which came out of a map or an interface.
func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
