package value

import (
	"encoding/binary"
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

// words is the layout of an interface.
type words struct{ typ, data unsafe.Pointer }

func wordsOf(v any) words { return *(*words)(unsafe.Pointer(&v)) }

func (w words) value() reflect.Value { return reflect.ValueOf(*(*any)(unsafe.Pointer(&w))) }

// sliceHeader is the layout of a slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// address returns the pointer in v. The check is what makes the rest of the package safe.
func (p *Plan) address(v any) unsafe.Pointer {
	w := wordsOf(v)
	if w.typ != p.pointerWord || w.data == nil {
		panic("value: the plan for " + p.typ.String() + " needs a pointer to that type")
	}
	return w.data
}

// variable is reflect.NewAt(p.typ, at).Elem(), without the search for the pointer's type.
func (p *Plan) variable(at unsafe.Pointer) reflect.Value {
	return words{p.pointerWord, at}.value().Elem()
}

// index returns the address of element i in an array of p's type.
func (p *Plan) index(array unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(array, uintptr(i)*p.size)
}

// allocate returns a new zero variable of p's type. The usual contents of an interface do without reflect.
func (p *Plan) allocate() unsafe.Pointer {
	switch p.kind {
	case kindString:
		return unsafe.Pointer(new(string))
	case kindInt, kindUint, kindFloat64:
		if p.size == 8 {
			return unsafe.Pointer(new(uint64))
		}
	default:
	}
	return reflect.New(p.typ).UnsafePointer()
}

// noElements is what every empty slice that is not nil points to.
var noElements [1]uint64

// makeSlice returns a slice of p's type with no spare capacity. Unlike reflect.MakeSlice, it
// does not allocate a header.
func (p *Plan) makeSlice(n int) sliceHeader {
	if n == 0 {
		return sliceHeader{data: unsafe.Pointer(&noElements)}
	}
	var s sliceHeader
	p.variable(unsafe.Pointer(&s)).Grow(n)
	return sliceHeader{s.data, n, n}
}

// makeArray returns a slice of n zero variables of p's type.
func (p *Plan) makeArray(n int) reflect.Value { return reflect.MakeSlice(reflect.SliceOf(p.typ), n, n) }

// borrow returns a zero variable of p's type, for use until giveBack.
func (p *Plan) borrow() unsafe.Pointer {
	if spare, ok := p.spares.Get().(unsafe.Pointer); ok {
		return spare
	}
	return p.allocate()
}

func (p *Plan) giveBack(spare unsafe.Pointer) {
	p.setZero(spare)
	p.spares.Put(spare)
}

func (p *Plan) setZero(at unsafe.Pointer) {
	switch p.kind {
	case kindString:
		*(*string)(at) = ""
	case kindInterface:
		*(*any)(at) = nil
	default:
		p.variable(at).SetZero()
	}
}

// reference is a pointer, a slice or a map, in a form that can be compared.
type reference struct {
	plan *Plan
	to   unsafe.Pointer // Nil for nil.
	len  int            // One for a pointer.
}

func (p *Plan) load(at unsafe.Pointer) reference {
	r := reference{p, *(*unsafe.Pointer)(at), 1}
	switch p.kind {
	case kindSlice:
		r.len = (*sliceHeader)(at).len
	case kindMap:
		r.len = r.asMap().Len()
	default:
	}
	return r
}

func (r reference) store(at unsafe.Pointer) {
	if r.plan.kind == kindSlice {
		*(*sliceHeader)(at) = sliceHeader{r.to, r.len, r.len}
	} else {
		*(*unsafe.Pointer)(at) = r.to
	}
}

// newReference returns a pointer to a zero value, a slice of n zero values, or a map with room for n.
func (p *Plan) newReference(n int) reference {
	switch p.kind {
	case kindSlice:
		return reference{p, p.makeSlice(n).data, n}
	case kindMap:
		if p.document {
			m := make(document, n)
			return reference{p, *(*unsafe.Pointer)(unsafe.Pointer(&m)), n}
		}
		return reference{p, reflect.MakeMapWithSize(p.typ, n).UnsafePointer(), n}
	default:
		return reference{p, p.elem.allocate(), n}
	}
}

func (r reference) asMap() reflect.Value { return words{r.plan.typeWord, r.to}.value() }

// document is the map that JSON columns are read into. It is common enough to do without reflect.
type document = map[string]any

func (r reference) asDocument() document { return *(*document)(unsafe.Pointer(&r.to)) }

// eachEntry calls visit with copies of each key and element of a map, which last until it returns.
func (r reference) eachEntry(visit func(key, elem unsafe.Pointer)) {
	p := r.plan
	key, elem := p.key.borrow(), p.elem.borrow()
	if p.document {
		for *(*string)(key), *(*any)(elem) = range r.asDocument() {
			visit(key, elem)
		}
	} else {
		k, e := p.key.variable(key), p.elem.variable(elem)
		var entry reflect.MapIter
		for entry.Reset(r.asMap()); entry.Next(); {
			k.SetIterKey(&entry)
			e.SetIterValue(&entry)
			visit(key, elem)
		}
	}
	p.key.giveBack(key)
	p.elem.giveBack(elem)
}

func (r reference) setEntry(key, elem unsafe.Pointer) {
	if r.plan.document {
		r.asDocument()[*(*string)(key)] = *(*any)(elem)
		return
	}
	r.asMap().SetMapIndex(r.plan.key.variable(key), r.plan.elem.variable(elem))
}

// clone returns a new variable that has been assigned the one at at.
func (p *Plan) clone(at unsafe.Pointer) unsafe.Pointer {
	fresh := p.allocate()
	p.variable(fresh).Set(p.variable(at))
	return fresh
}

// content returns the plan and the address of what the interface at at holds, or nil for nothing.
func (p *Plan) content(at unsafe.Pointer) (*Plan, unsafe.Pointer) {
	var held any
	if p.typ.NumMethod() == 0 {
		held = *(*any)(at)
	} else {
		held = *(*interface{ method() })(at) // All interfaces with methods have one layout.
	}
	if held == nil {
		return nil, nil
	}
	inner := planOfContent(wordsOf(held))
	if inner.direct {
		return inner, unsafe.Pointer(&(*words)(at).data)
	}
	return inner, (*words)(at).data
}

// contentPlans has the latest plan for each hash of a type, and is several times faster than plans.
var contentPlans [256]atomic.Pointer[Plan]

func planOfContent(w words) *Plan {
	slot := &contentPlans[uint64(uintptr(w.typ))*0x9e3779b97f4a7c15>>56]
	p := slot.Load()
	if p == nil || p.typeWord != w.typ {
		p = PlanOfPart(reflect.TypeOf(w.asType()))
		slot.Store(p)
	}
	return p
}

// asType returns an any of which only the type may be used.
func (w words) asType() any { return *(*any)(unsafe.Pointer(&words{typ: w.typ})) }

func loadUint(at unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(at))
	case 2:
		return uint64(*(*uint16)(at))
	case 4:
		return uint64(*(*uint32)(at))
	}
	return *(*uint64)(at)
}

func storeUint(at unsafe.Pointer, size uintptr, n uint64) {
	switch size {
	case 1:
		*(*uint8)(at) = uint8(n)
	case 2:
		*(*uint16)(at) = uint16(n)
	case 4:
		*(*uint32)(at) = uint32(n)
	default:
		*(*uint64)(at) = n
	}
}

// isByte reports whether an array of the type can be handled as bytes.
func (p *Plan) isByte() bool { return p.kind == kindUint && p.size == 1 }

var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// isOwnEncoding reports whether the memory of the type is also its encoding.
func (p *Plan) isOwnEncoding() bool {
	return p.isByte() || (littleEndian && (p.kind == kindFloat32 || p.kind == kindFloat64))
}

func bytesAt(at unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(at), n) }

// references maps what has been met to something about it. The first few cost no allocation.
type references struct {
	few   [4]struct{ from, to reference }
	count int
	many  map[reference]reference
}

func (m *references) get(from reference) (reference, bool) {
	for i := range m.few[:m.count] {
		if m.few[i].from == from {
			return m.few[i].to, true
		}
	}
	if m.many == nil {
		return reference{}, false
	}
	to, ok := m.many[from]
	return to, ok
}

func (m *references) add(from, to reference) {
	if m.count < len(m.few) {
		m.few[m.count].from, m.few[m.count].to = from, to
		m.count++
		return
	}
	if m.many == nil {
		m.many = spareMaps.Get().(map[reference]reference)
	}
	m.many[from] = to
}

var spareMaps = sync.Pool{New: func() any { return map[reference]reference{} }}

// release lets another walk use the memory. A large map is dropped, since it is slow to clear.
func (m *references) release() {
	if m.many != nil && len(m.many) <= 1024 {
		clear(m.many)
		spareMaps.Put(m.many)
	}
}
