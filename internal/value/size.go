package value

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"
)

// Size estimates the bytes of heap that *v refers to, not counting *v itself or what a copy
// would share. The length of an encoding would be a poor guide: a small number takes one byte
// there, eight in a []int, and about 50 in a map.
func (p *Plan) Size(v any) int64 {
	var s sizer
	s.measure(p, p.address(v))
	for len(s.postponed) > 0 {
		last := len(s.postponed) - 1
		r := s.postponed[last]
		s.postponed = s.postponed[:last]
		s.target(r)
	}
	s.seen.release()
	return s.total + Allocated(s.textLen)
}

type sizer struct {
	total     int64
	seen      references
	depth     int
	postponed []reference
	// Strings that follow each other in memory, as decoded ones do, count as one allocation.
	textEnd uintptr
	textLen int64
}

func (s *sizer) measure(whole *Plan, base unsafe.Pointer) {
	for i := range whole.steps {
		p, at := whole.steps[i].plan, unsafe.Add(base, whole.steps[i].offset)
		switch p.kind {
		case kindString:
			s.string(*(*string)(at))
		case kindTime:
			s.zone((*time.Time)(at).Location())
		case kindZone:
			s.zone(*(**time.Location)(at))
		case kindArray:
			s.elements(p.elem, at, p.len)
		case kindPointer:
			s.reference(p.load(at), Allocated(int64(p.elem.size)))
		case kindSlice:
			s.reference(p.load(at), Allocated(int64((*sliceHeader)(at).cap)*int64(p.elem.size)))
		case kindMap:
			r := p.load(at)
			s.reference(r, mapSize(p.typ, r.len))
		case kindInterface:
			s.dynamic(p, at)
		default:
		}
	}
}

func (s *sizer) string(text string) {
	if text == "" {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.StringData(text)))
	if start != s.textEnd {
		s.total += Allocated(s.textLen)
		s.textLen = 0
	}
	s.textEnd = start + uintptr(len(text))
	s.textLen += int64(len(text))
}

func (s *sizer) elements(p *Plan, array unsafe.Pointer, n int) {
	for i := 0; p.refers && i < n; i++ {
		s.measure(p, p.index(array, i))
	}
}

func (s *sizer) dynamic(p *Plan, at unsafe.Pointer) {
	switch inner, content := p.content(at); {
	case !p.owns(inner):
	case inner.direct:
		s.measure(inner, content)
	case inner.NeedsCopy() && inner.kind != kindSlice: // See copier.dynamic.
		s.reference(reference{inner, content, 1}, Allocated(int64(inner.size)))
	default:
		s.total += Allocated(int64(inner.size))
		s.measure(inner, content)
	}
}

func (s *sizer) reference(r reference, bytes int64) {
	if r.to == nil {
		return
	}
	if r.plan.tracks(r.len) {
		if _, ok := s.seen.get(r); ok {
			return
		}
		s.seen.add(r, r)
	}
	s.total += bytes
	s.target(r)
}

func (s *sizer) target(r reference) {
	if s.depth == postponeAt {
		s.postponed = append(s.postponed, r)
		return
	}
	s.depth++
	switch p := r.plan; p.kind {
	case kindPointer, kindSlice:
		s.elements(p.elem, r.to, r.len)
	case kindMap:
		if p.key.refers || p.elem.refers {
			r.eachEntry(func(key, elem unsafe.Pointer) {
				s.measure(p.key, key)
				s.measure(p.elem, elem)
			})
		}
	default:
		s.measure(p, r.to)
	}
	s.depth--
}

// zone counts a zone that was made for one value, and not one that the program shares.
// time.LoadLocation and time.FixedZone make a new one at each call, so only a zone that comes
// again is shared.
func (s *sizer) zone(zone *time.Location) {
	if zone == nil || zone == time.Local || zone == time.UTC {
		return
	}
	type identity struct {
		name   string
		offset int
	}
	_, offset := time.Unix(0, 0).In(zone).Zone()
	id := identity{zone.String(), offset}
	if latest, _ := latestZones.Load(id); latest != zone {
		latestZones.remember(id, zone)
		s.total += Allocated(int64(unsafe.Sizeof(*zone)))
		s.measure(PlanOfPart(reflect.TypeFor[time.Location]()), unsafe.Pointer(zone))
	}
}

// mapSize returns the bytes of a map, without what its keys and values refer to. A map has a
// header, and slots in powers of two, at most 7/8 full once there are more than eight.
func mapSize(t reflect.Type, length int) int64 {
	slots := int64(8)
	if length > 8 {
		slots = 1 << bits.Len(uint(length*8/7))
	}
	var slot, align, outside int64
	for _, part := range [...]reflect.Type{t.Key(), t.Elem()} {
		if part.Size() > maxInSlot {
			outside += Allocated(int64(part.Size()))
			part = reflect.TypeFor[unsafe.Pointer]()
		}
		slot += max(int64(part.Size()), 1) // Even an empty value is padded.
		align = max(align, int64(part.Align()))
	}
	slot = (slot + align - 1) / align * align
	return 48 + Allocated(slots*(1+slot)) + int64(length)*outside
}

// maxInSlot is the size of the largest key or value that a map does not allocate separately.
const maxInSlot = 128

// Allocated returns the bytes that an allocation of n bytes takes.
func Allocated(n int64) int64 {
	if n > maxSizeClass {
		return (n + pageSize - 1) &^ (pageSize - 1)
	}
	classes := sizeClasses()
	at, _ := slices.BinarySearch(classes, n)
	return classes[at]
}

const (
	maxSizeClass = 32 << 10
	pageSize     = 8 << 10
)

// sizeClasses asks the allocator for the sizes to which it rounds up.
var sizeClasses = sync.OnceValue(func() []int64 {
	classes := []int64{0}
	for size := 0; size < maxSizeClass; {
		size = cap(slices.Grow([]byte(nil), size+1))
		classes = append(classes, int64(size))
	}
	return classes
})
