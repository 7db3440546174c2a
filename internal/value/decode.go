package value

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"time"
	"unique"
	"unsafe"
)

var errMalformed = errors.New("value: the bytes are not an encoding of this type")

// Decode sets *into to the value that data encodes, or to zero if there is an error. The value
// does not refer to data. Its strings share one allocation.
func (p *Plan) Decode(data []byte, into any) error {
	at := p.address(into)
	p.variable(at).SetZero()
	if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
		return errMalformed
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	d := decoder{in: data[4:end], text: string(data[end:]), credit: end}
	d.decode(p, at)
	if d.failed || d.read < len(d.in) || d.textRead < len(d.text) {
		p.variable(at).SetZero()
		return errMalformed
	}
	return nil
}

// decoder reads zeros once it has failed, so only loops and allocations need to check.
type decoder struct {
	in       []byte
	read     int
	text     string
	textRead int
	failed   bool
	// credit is the input that no allocation has claimed yet. A length that is checked only
	// against what is left to read could claim the same bytes again at every depth.
	credit int
	depth  int
	zones  []*time.Location
	ended  []reference
}

// require fails unless ok, and reports whether all is still well.
func (d *decoder) require(ok bool) bool {
	if !ok {
		d.failed, d.read = true, len(d.in)
	}
	return !d.failed
}

// uint is small enough to be inlined.
func (d *decoder) uint() (n uint64) {
	for shift := uint(0); d.read < len(d.in); shift += 7 {
		b := d.in[d.read]
		d.read++
		n |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			return n
		}
	}
	d.failed = true
	return 0
}

func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }

// bytes returns the next n bytes, or none.
func (d *decoder) bytes(n uint64) []byte {
	if !d.require(n <= uint64(len(d.in)-d.read)) {
		return nil
	}
	d.read += int(n)
	return d.in[d.read-int(n) : d.read]
}

// decode fills in the zero value at base.
func (d *decoder) decode(whole *Plan, base unsafe.Pointer) {
	for i := range whole.steps {
		p, at := whole.steps[i].plan, unsafe.Add(base, whole.steps[i].offset)
		switch p.kind {
		case kindBlank, kindStruct:
		case kindBool:
			n := d.uint()
			*(*bool)(at) = d.require(n <= 1) && n == 1
		case kindUint, kindWord:
			d.require(p.kind == kindUint || d.uint() == uint64(p.size))
			n := d.uint()
			d.require(n>>(8*p.size) == 0)
			storeUint(at, p.size, n)
		case kindInt:
			n, unused := unzigzag(d.uint()), (64-8*p.size)&63
			d.require(n<<unused>>unused == n)
			storeUint(at, p.size, uint64(n))
		case kindFloat32:
			if b := d.bytes(4); len(b) == 4 {
				*(*uint32)(at) = binary.LittleEndian.Uint32(b)
			}
		case kindFloat64:
			if b := d.bytes(8); len(b) == 8 {
				*(*uint64)(at) = binary.LittleEndian.Uint64(b)
			}
		case kindString:
			if n := d.uint(); n > 0 && d.require(n <= uint64(len(d.text)-d.textRead)) {
				*(*string)(at) = d.text[d.textRead:][:n]
				d.textRead += int(n)
			}
		case kindTime:
			seconds, nanoseconds, zone := unzigzag(d.uint()), d.uint(), d.zone()
			if d.require(nanoseconds < 1e9 && zone != nil) {
				*(*time.Time)(at) = time.Unix(seconds, int64(nanoseconds)).In(zone)
			}
		case kindZone:
			*(**time.Location)(at) = d.zone()
		case kindAddr:
			d.require((*netip.Addr)(at).UnmarshalBinary(d.bytes(d.uint())) == nil)
		case kindHandle:
			if n := d.uint(); n > 0 {
				*(*unique.Handle[string])(at) = unique.Make(string(d.bytes(n - 1)))
			}
		case kindArray:
			d.elements(p.elem, at, p.len)
		case kindPointer, kindSlice, kindMap:
			d.reference(p, at)
		case kindInterface:
			d.dynamic(p, at)
		case kindOpaque:
			d.require(d.uint() == isNil)
		}
	}
}

func (d *decoder) elements(p *Plan, array unsafe.Pointer, n int) {
	if p.isOwnEncoding() {
		size := n * int(p.size)
		copy(bytesAt(array, size), d.bytes(uint64(size)))
		return
	}
	for i := 0; i < n && !d.failed; i++ {
		d.decode(p, p.index(array, i))
	}
}

func (d *decoder) reference(p *Plan, at unsafe.Pointer) {
	switch head := d.uint(); head {
	case isNil:
	case isRepeat:
		if number := d.uint(); d.require(number < uint64(len(d.ended)) && d.ended[number].plan == p) {
			d.ended[number].store(at)
		}
	default:
		n, each := head-firstLength, uint64(max(p.entryBytes(), 1))
		if d.require(d.depth < maxDepth && n <= uint64(d.credit) && n*each <= uint64(d.credit) && (n == 1 || p.kind != kindPointer)) {
			d.credit -= int(n * each)
			d.target(p.newReference(int(n)), at)
		}
	}
}

func (d *decoder) target(r reference, at unsafe.Pointer) {
	p := r.plan
	r.store(at)
	if p.entryBytes() == 0 {
		d.bytes(uint64(r.len))
	}
	d.depth++
	switch p.kind {
	case kindMap:
		d.entries(r)
	case kindPointer:
		d.decode(p.elem, r.to)
	default:
		d.elements(p.elem, r.to, r.len)
	}
	d.depth--
	if p.tracks(r.len) {
		d.ended = append(slices.Grow(d.ended, 4), r)
	}
}

func (d *decoder) entries(r reference) {
	p := r.plan
	key, elem := p.key.borrow(), p.elem.borrow()
	for i := 0; i < r.len && !d.failed; i++ {
		p.key.setZero(key)
		p.elem.setZero(elem)
		d.decode(p.key, key)
		d.decode(p.elem, elem)
		if d.require(!p.key.NeedsCopy() || isHashable(p.key, key)) {
			r.setEntry(key, elem)
		}
	}
	p.key.giveBack(key)
	p.elem.giveBack(elem)
}

// isHashable is false for a key with a slice or a map in an interface.
func isHashable(p *Plan, key unsafe.Pointer) (ok bool) {
	defer func() { _ = recover() }()
	v := p.variable(key).Interface()
	_ = map[any]bool{}[v]
	return true
}

func (d *decoder) dynamic(p *Plan, at unsafe.Pointer) {
	number := d.uint()
	list, _ := dynamicTypes()
	if number == isNil || !d.require(number < uint64(len(list)) && p.typ.NumMethod() == 0) {
		return
	}
	inner := list[number]
	held := (*words)(at)
	if inner.direct {
		d.decode(inner, unsafe.Pointer(&held.data))
	} else {
		held.data = inner.allocate()
		d.decode(inner, held.data)
	}
	held.typ = inner.typeWord
}
