package value

import (
	"encoding/binary"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"
	"unsafe"
)

// A pointer, a slice or a map begins with one of these, or else with firstLength plus its length.
const (
	isNil       = iota
	isRepeat    // The number of an earlier one follows. They are numbered as they end.
	firstLength // A pointer has the length one.
)

// Encode appends the encoding of *v to dst. Equal values give equal bytes, if the same parts
// of them are shared. The error is an [*Unstorable].
//
// The encoding is four bytes for the length of the steps' output, that output, and the text
// of all the strings, which a decoder can then copy in one piece.
func (p *Plan) Encode(dst []byte, v any) ([]byte, error) {
	e := encoders.Get().(*encoder)
	defer e.release()
	if failure := e.encode(p, p.address(v)); failure != nil {
		return dst, failure.finish()
	}
	if len(e.out)+len(e.text) > maxBytes {
		return dst, tooLong()
	}
	dst = slices.Grow(dst, 4+len(e.out)+len(e.text))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(e.out)))
	return append(append(dst, e.out...), e.text...), nil
}

type encoder struct {
	out, text []byte
	zones     []writtenZone
	numbers   map[reference]int // It is -1 for one that has begun and not ended.
	ended     int
	depth     int
	inKey     bool
}

var encoders = sync.Pool{New: func() any { return &encoder{numbers: map[reference]int{}} }}

func (e *encoder) release() {
	if cap(e.out)+cap(e.text) <= 1<<20 && len(e.numbers) <= 1024 {
		clear(e.numbers)
		*e = encoder{out: e.out[:0], text: e.text[:0], zones: e.zones[:0], numbers: e.numbers}
		encoders.Put(e)
	}
}

func (e *encoder) uint(n uint64) { e.out = binary.AppendUvarint(e.out, n) }

func (e *encoder) encode(whole *Plan, base unsafe.Pointer) *Unstorable {
	for i := range whole.steps {
		s := &whole.steps[i]
		p, at := s.plan, unsafe.Add(base, s.offset)
		var failure *Unstorable
		switch p.kind {
		case kindBlank, kindStruct:
		case kindBool, kindUint:
			e.uint(loadUint(at, p.size))
		case kindWord:
			e.uint(uint64(p.size))
			e.uint(loadUint(at, p.size))
		case kindInt:
			unused := 64 - 8*p.size
			e.out = binary.AppendVarint(e.out, int64(loadUint(at, p.size)<<unused)>>unused)
		case kindFloat32:
			e.out = binary.LittleEndian.AppendUint32(e.out, *(*uint32)(at))
		case kindFloat64:
			e.out = binary.LittleEndian.AppendUint64(e.out, *(*uint64)(at))
		case kindString:
			e.uint(uint64(len(*(*string)(at))))
			e.text = append(e.text, *(*string)(at)...)
		case kindTime:
			t := (*time.Time)(at)
			e.out = binary.AppendVarint(e.out, t.Unix())
			e.uint(uint64(t.Nanosecond()))
			failure = e.zone(t.Location())
		case kindZone:
			failure = e.zone(*(**time.Location)(at))
		case kindAddr:
			addr, _ := (*netip.Addr)(at).MarshalBinary() // It never fails.
			e.uint(uint64(len(addr)))
			e.out = append(e.out, addr...)
		case kindHandle:
			if handle := *(*unique.Handle[string])(at); handle == (unique.Handle[string]{}) {
				e.uint(0)
			} else {
				e.uint(uint64(len(handle.Value())) + 1)
				e.out = append(e.out, handle.Value()...)
			}
		case kindArray:
			failure = e.elements(p.elem, at, p.len)
		case kindPointer, kindSlice, kindMap:
			failure = e.reference(p.load(at))
		case kindInterface:
			failure = e.dynamic(p, at)
		case kindOpaque:
			if *(*unsafe.Pointer)(at) != nil {
				failure = &Unstorable{Reason: opaqueReason(p.typ)}
			}
			e.uint(isNil)
		}
		if failure != nil && s.path != "" {
			failure = failure.within(s.path, whole.message)
		}
		if failure != nil {
			return failure
		}
	}
	return nil
}

func opaqueReason(t reflect.Type) string {
	switch {
	case t.Kind() == reflect.Func:
		return "holds a function"
	case t.Kind() == reflect.Chan:
		return "holds a channel"
	case t.Kind() == reflect.Pointer && holds(t.Elem(), isLock):
		return "points to a " + t.Elem().String() + ", which holds a lock"
	default:
		return "holds a " + t.String()
	}
}

func (e *encoder) elements(p *Plan, array unsafe.Pointer, n int) *Unstorable {
	if p.isOwnEncoding() {
		raw := bytesAt(array, n*int(p.size))
		if len(raw) > maxBytes {
			return tooLong().within("[]", false)
		}
		e.out = append(e.out, raw...)
		return nil
	}
	for i := range n {
		if failure := e.element(p, p.index(array, i)); failure != nil {
			return failure
		}
	}
	return nil
}

func (e *encoder) element(p *Plan, at unsafe.Pointer) *Unstorable {
	failure := e.encode(p, at)
	if failure == nil && len(e.out)+len(e.text) > maxBytes {
		failure = tooLong()
	}
	if failure != nil {
		return failure.within("[]", false)
	}
	return nil
}

func (e *encoder) reference(r reference) *Unstorable {
	switch {
	case r.to == nil:
		e.uint(isNil)
		return nil
	case e.inKey:
		return &Unstorable{Reason: "is a pointer in a map's key, which means nothing in another process"}
	case !r.plan.tracks(r.len):
		return e.target(r)
	}
	number, met := e.numbers[r]
	switch {
	case number < 0:
		return cycle()
	case met:
		e.uint(isRepeat)
		e.uint(uint64(number))
		return nil
	}
	e.numbers[r] = -1
	failure := e.target(r)
	e.numbers[r] = e.ended
	e.ended++
	return failure
}

func (e *encoder) target(r reference) (failure *Unstorable) {
	if e.depth == maxDepth {
		return tooDeep()
	}
	e.uint(firstLength + uint64(r.len))
	if r.plan.entryBytes() == 0 { // A decoder allocates only for what takes room in its input.
		if r.len > maxBytes {
			return tooLong()
		}
		e.out = append(e.out, make([]byte, r.len)...)
	}
	e.depth++
	switch r.plan.kind {
	case kindPointer:
		failure = e.encode(r.plan.elem, r.to)
	case kindSlice:
		failure = e.elements(r.plan.elem, r.to, r.len)
	default:
		failure = e.entries(r)
	}
	e.depth--
	return failure
}

// entryBytes is the least that each element of a pointer, a slice or a map takes.
func (p *Plan) entryBytes() int {
	if p.kind == kindMap {
		return p.key.minBytes + p.elem.minBytes
	}
	return p.elem.minBytes
}

// entries writes a map in the order of its keys.
func (e *encoder) entries(r reference) (failure *Unstorable) {
	type entry struct {
		order     string
		key, elem unsafe.Pointer
	}
	p, entries := r.plan, make([]entry, 0, r.len)
	keys, elems := p.key.makeArray(r.len), p.elem.makeArray(r.len)
	r.eachEntry(func(key, elem unsafe.Pointer) {
		k, v := keys.Index(len(entries)), elems.Index(len(entries))
		k.Set(p.key.variable(key))
		v.Set(p.elem.variable(elem))
		entries = append(entries, entry{key: unsafe.Pointer(k.UnsafeAddr()), elem: unsafe.Pointer(v.UnsafeAddr())})
	})
	for i := range entries {
		if entries[i].order, failure = orderOf(p.key, entries[i].key); failure != nil {
			return failure.within("[]", false)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.order, b.order) })
	for i, entry := range entries {
		if i > 0 && entry.order == entries[i-1].order {
			return &Unstorable{Reason: "is a map with keys that cannot be told apart once they are stored"}
		}
		if failure = e.element(p.key, entry.key); failure != nil {
			return failure
		}
		if failure = e.element(p.elem, entry.elem); failure != nil {
			return failure
		}
	}
	return nil
}

// orderOf returns text that depends on nothing but the key.
func orderOf(p *Plan, key unsafe.Pointer) (string, *Unstorable) {
	if p.kind == kindString {
		return *(*string)(key), nil
	}
	e := encoders.Get().(*encoder)
	defer e.release()
	e.inKey = true
	failure := e.encode(p, key)
	return string(e.out) + string(e.text), failure
}

func (e *encoder) dynamic(p *Plan, at unsafe.Pointer) *Unstorable {
	inner, content := p.content(at)
	if inner == nil {
		e.uint(isNil)
		return nil
	}
	_, numbers := dynamicTypes()
	if numbers[inner] == 0 || p.typ.NumMethod() > 0 {
		return &Unstorable{Reason: "is an interface that holds a " + inner.typ.String()}
	}
	e.uint(numbers[inner])
	return e.encode(inner, content)
}
