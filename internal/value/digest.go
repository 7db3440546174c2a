package value

import (
	"encoding/json"
	"hash/maphash"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unsafe"
)

const (
	digestBudget   = 8_000_000 // Each element and each pointer costs one.
	maxDigestDepth = 200
	maxPlaceDepth  = 16 // Deeper parts count as part of the place that they are in.
)

var seed = maphash.MakeSeed()

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// digest hashes a value in a way that does not depend on the order of its lists, and adds each
// part to the sums of its place.
type digest struct {
	side   int // Which of a place's two sums.
	budget int
	depth  int
	open   map[reference]bool
}

// digestOf leaves out the places that have been reported.
func digestOf(p *Plan, at unsafe.Pointer, root *place, side int) uint64 {
	d := digest{side: side, budget: digestBudget, open: map[reference]bool{}}
	return d.hash(p, at, root, 0)
}

// hash takes a nil place for parts that have no path. position sums up the indexes and keys on the way.
func (d *digest) hash(p *Plan, at unsafe.Pointer, here *place, position uint64) uint64 {
	if d.depth == maxDigestDepth || (here != nil && here.reported) {
		return 0
	}
	var own, inside uint64
	d.depth++
	if here != nil && (here.depth == maxPlaceDepth || p.isSealed()) {
		own = mix(d.parts(p, at, nil, 0))
	} else {
		own, inside = d.parts(p, at, here, position)
	}
	d.depth--
	if here != nil {
		here.anyOrder[d.side] += mix(own, 0)
		here.inOrder[d.side] += mix(own, position)
	}
	return mix(own, inside)
}

// isSealed reports whether the type is a struct whose fields mean nothing to its users.
func (p *Plan) isSealed() bool {
	return p.kind == kindStruct && p.typ.Name() != "" && !slices.ContainsFunc(p.fields, func(f field) bool { return f.IsExported() || f.Anonymous })
}

func (at *place) enter(owner *Plan, f *field) *place {
	if at == nil {
		return nil
	}
	return at.child(owner, f)
}

// parts returns one hash for the value itself, and one for what is inside it.
func (d *digest) parts(p *Plan, at unsafe.Pointer, here *place, position uint64) (own, inside uint64) {
	if p.isSealed() || (p.kind == kindSlice && p.elem.isByte()) {
		if text, ok := marshal(p, at); ok {
			return hashJSON(text), 0
		}
	}
	switch p.kind {
	case kindBlank:
	case kindBool, kindInt, kindUint, kindWord:
		own = loadUint(at, p.size)
	case kindFloat32:
		own = hashFloat(float64(*(*float32)(at)))
	case kindFloat64:
		own = hashFloat(*(*float64)(at))
	case kindString:
		own = maphash.String(seed, *(*string)(at))
	case kindTime:
		own = mix(uint64((*time.Time)(at).Unix()), uint64((*time.Time)(at).Nanosecond()))
	case kindZone:
		own = maphash.String(seed, (*(**time.Location)(at)).String())
	case kindAddr, kindHandle:
		own = maphash.Comparable(seed, p.variable(at).Interface())
	case kindOpaque:
		own = bit(*(*unsafe.Pointer)(at) != nil)
	case kindStruct:
		for i := range p.fields {
			f := &p.fields[i]
			inside = mix(inside, d.hash(f.plan, unsafe.Add(at, f.Offset), here.enter(p, f), position))
		}
	case kindInterface:
		if inner, content := p.content(at); inner != nil {
			own = maphash.Comparable(seed, inner)
			if p.owns(inner) && inner.plain() {
				inside = d.hash(inner, content, here, position)
			}
		}
	case kindArray:
		return d.elements(reference{p, at, p.len}, here, position)
	case kindSlice, kindMap:
		return d.elements(p.load(at), here, position)
	case kindPointer:
		r := p.load(at)
		own = bit(r.to != nil)
		if r.to != nil && d.budget > 0 && !d.open[r] {
			d.budget--
			d.open[r] = true
			inside = d.hash(p.elem, r.to, here, position)
			delete(d.open, r)
		}
	}
	return own, inside
}

// elements gives each element the same share of the budget, so that what is looked at does not
// depend on their order. It keeps half for the fields that follow.
func (d *digest) elements(r reference, here *place, position uint64) (own, inside uint64) {
	p, left := r.plan, d.budget
	switch {
	case p.kind != kindMap && p.elem.isByte():
		return maphash.Bytes(seed, bytesAt(r.to, r.len)), 0
	case r.len == 0 || r.len > left/2 || d.open[r]:
		return uint64(r.len), 0
	}
	d.open[r] = true
	defer delete(d.open, r)
	share, inner := left/2/r.len-1, here.enter(p, nil)
	visit := func(part *Plan, at unsafe.Pointer, in *place, index uint64) uint64 {
		d.budget = share
		h := d.hash(part, at, in, mix(position, index))
		left -= 1 + share - d.budget
		return h
	}
	if p.kind == kindMap {
		r.eachEntry(func(key, elem unsafe.Pointer) {
			k := visit(p.key, key, nil, 0)
			own += k
			inside += mix(k, visit(p.elem, elem, inner, k))
		})
	} else {
		own = uint64(r.len)
		for i := range r.len {
			inside += visit(p.elem, p.elem.index(r.to, i), inner, uint64(i))
		}
	}
	d.budget = left
	return own, inside
}

// hashFloat gives all NaNs one hash, and both zeros another.
func hashFloat(f float64) uint64 {
	if math.IsNaN(f) {
		return 0
	}
	return maphash.Comparable(seed, f)
}

// marshal returns the JSON of a value that marshals itself.
func marshal(p *Plan, at unsafe.Pointer) (text string, ok bool) {
	defer func() { _ = recover() }()
	if !MarshalsItself(p.typ) || (p.kind == kindSlice && p.load(at).len == 0) {
		return "", false
	}
	b, err := json.Marshal(p.variable(at).Addr().Interface())
	return string(b), err == nil
}

// hashJSON is the same for documents that differ only in the order of elements and members.
func hashJSON(text string) uint64 {
	var tree any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&tree) != nil {
		return maphash.String(seed, text)
	}
	return digestOf(PlanOf(reflect.TypeFor[any]()), unsafe.Pointer(&tree), nil, 0)
}
