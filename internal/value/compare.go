package value

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// maxDifferences is the most places that are reported.
const maxDifferences = 32

// Difference is a place at which two values differ. It holds names and types only, so it is
// safe to log.
type Difference struct {
	// Path is made of Go field names, with [] for an element of a slice, an array or a map,
	// as in "Items[].Day". It is empty for the value as a whole.
	Path string
	Type reflect.Type
	// Cause is the likely reason, if the second value is what a codec with the rules of
	// encoding/json made of the first. It may be empty.
	Cause string
}

// String says what a codec has changed, and why.
func (d Difference) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s, of type %v, is not the same after the codec has encoded and decoded it. %s", describePlace("The value", d.Path), d.Type, d.Cause))
}

// Compare returns the places at which *a and *b differ, none of which lies inside another.
//
// It overlooks what programs seldom mind: the order of a list, nil against empty, a time's zone,
// and the form of a value that has no exported field and marshals itself, such as a big.Float.
// It calls those marshaling methods, and recovers if they panic. What lies beyond a few million
// parts or 200 references is taken to be equal.
func (p *Plan) Compare(a, b any) []Difference {
	root := &place{plan: p}
	same := func() bool { return digestOf(p, p.address(a), root, 0) == digestOf(p, p.address(b), root, 1) }
	if same() {
		return nil
	}
	// A list in another order seems to differ in every field. So each place is first judged by
	// its parts in all the elements together.
	found := root.report(nil, "", func(at *place) bool { return at.anyOrder[0] != at.anyOrder[1] })
	// The other places have the same parts as before, and yet those may be in other elements.
	if !same() {
		found = root.report(found, "", func(at *place) bool { return at.inOrder[0] != at.inOrder[1] })
	}
	return found
}

// Covers reports whether path is outer, or lies inside it.
func Covers(outer, path string) bool {
	rest, inside := strings.CutPrefix(path, outer)
	return inside && (outer == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
}

// place sums up the parts of two values that have one path, without what is inside those parts.
type place struct {
	plan   *Plan
	name   string // Such as ".Price" or "[]".
	cause  string // If the struct that has this field keeps it from a codec.
	depth  int
	inner  []*place
	byName map[string]*place

	anyOrder, inOrder [2]uint64
	reported          bool
}

// child returns the place of a field of the struct owner, or that of the elements if f is nil.
func (at *place) child(owner *Plan, f *field) *place {
	name, p := "[]", owner.elem
	if f != nil {
		name, p = f.Name, f.plan
	}
	if at.byName[name] == nil {
		c := &place{plan: p, name: name, cause: at.cause, depth: at.depth + 1}
		if f != nil {
			c.name, c.cause = "."+name, cmp.Or(at.cause, hiddenBecause(owner, f))
		}
		if at.byName == nil {
			at.byName = map[string]*place{}
		}
		at.byName[name], at.inner = c, append(at.inner, c)
	}
	return at.byName[name]
}

func (at *place) report(found []Difference, path string, differs func(*place) bool) []Difference {
	path += at.name
	switch {
	case at.reported || len(found) == maxDifferences:
	case differs(at):
		at.reported = true
		d := Difference{strings.TrimPrefix(path, "."), at.plan.typ, cmp.Or(at.cause, changedBecause(at.plan))}
		found = append(slices.DeleteFunc(found, func(known Difference) bool { return Covers(d.Path, known.Path) }), d)
	default:
		for _, inner := range at.inner {
			found = inner.report(found, path, differs)
		}
	}
	return found
}

func hiddenBecause(owner *Plan, f *field) string {
	switch {
	case f.Tag.Get("json") == "-":
		return `The field is tagged json:"-".`
	case MarshalsItself(owner.typ):
		return "Its struct has a marshaling method, perhaps from an embedded field, which does not keep it."
	case !f.IsExported() && !f.Anonymous:
		return "The field is not exported."
	}
	return ""
}

func changedBecause(p *Plan) string {
	switch {
	case MarshalsItself(p.typ):
		return "The marshaling methods of the type do not keep it."
	case p.kind == kindPointer && p.elem.kind != kindPointer:
		return changedBecause(p.elem)
	case p.kind == kindInterface:
		return "An interface does not keep the type of what it holds. With JSON, every number comes back as a float64."
	case p.kind == kindTime:
		return "A type that is defined from time.Time does not inherit its methods."
	case p.kind == kindString:
		return "JSON replaces bytes that are not valid UTF-8."
	case p.isSealed():
		return "The type has only unexported fields."
	}
	return ""
}

// MarshalsItself reports whether encoding/json calls a method of t or *t, and does not look at its contents.
func MarshalsItself(t reflect.Type) bool {
	t = reflect.PointerTo(t)
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}
