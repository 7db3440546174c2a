package keys

import "reflect"

// Dynamic is Format for a type that is made at run time. Its keys are addressable.
type Dynamic struct{ plan *plan }

func NewDynamic(t reflect.Type) (Dynamic, error) {
	p, err := newPlan(t)
	return Dynamic{p}, err
}

func (d Dynamic) Identify(key reflect.Value) (text string, variant uint64, err error) {
	p := key.Addr().UnsafePointer()
	b, err := d.plan.appendParts(nil, d.plan.parts, p, p)
	return string(b), d.plan.variant(p, p), err
}

func (d Dynamic) Own(key reflect.Value) reflect.Value {
	owned := copyOf(key)
	d.plan.references.own(owned.Addr().UnsafePointer())
	return owned
}

func (f *Format) HasVariants() bool { return len(f.plan.lossy) > 0 || f.plan.nullIsAmbiguous }

var MemberAt = memberAt
