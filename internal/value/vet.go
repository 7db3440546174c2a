package value

import (
	"reflect"
	"unsafe"
)

// maxVetted is the most parts that a value may have, when shared ones are counted each time.
const maxVetted = 1 << 26

// Vet returns an [*Unstorable] if *v is not safe to give to another codec. Such a codec would
// follow a cycle until the stack overflows, which ends the process. *v should be a copy, so that
// a field tagged `cache:"-"` is zero unless it is in a part that copies share.
//
// Vet reads what the codec would: protobuf messages, and exported or embedded fields, unless
// the first of tagKeys that they have is "-".
func (p *Plan) Vet(v any, tagKeys ...string) error {
	w := vetter{tagKeys: tagKeys}
	if failure := w.vet(p, p.address(v), 0); failure != nil {
		return failure.finish()
	}
	return nil
}

type vetter struct {
	tagKeys []string
	parts   int
}

func (w *vetter) vet(p *Plan, at unsafe.Pointer, depth int) (failure *Unstorable) {
	w.parts++
	switch {
	case depth > maxDepth:
		return &Unstorable{Reason: "is part of a cycle, or is nested too deeply", endless: true}
	case w.parts > maxVetted:
		return tooLong()
	case p.kind == kindStruct:
		return w.fields(p, at, depth)
	case p.kind == kindInterface:
		if inner, content := p.content(at); inner != nil {
			return w.vet(inner, content, depth+1)
		}
	case p.kind == kindArray:
		return w.elements(p.elem, at, p.len, depth)
	case p.elem == nil || p.kind == kindZone || p.load(at).to == nil:
	case p.kind == kindSlice:
		return w.elements(p.elem, p.load(at).to, p.load(at).len, depth+1)
	case p.kind == kindMap:
		p.load(at).eachEntry(func(key, elem unsafe.Pointer) {
			if failure == nil {
				failure = w.elements(p.key, key, 1, depth+1)
			}
			if failure == nil {
				failure = w.elements(p.elem, elem, 1, depth+1)
			}
		})
	default:
		return w.vet(p.elem, p.load(at).to, depth+1)
	}
	return failure
}

func (w *vetter) elements(p *Plan, array unsafe.Pointer, n, depth int) *Unstorable {
	for i := 0; i < n && (p.refers || p.NeedsCopy()); i++ {
		if failure := w.vet(p, p.index(array, i), depth); failure != nil {
			return failure.within("[]", false)
		}
	}
	return nil
}

func (w *vetter) fields(p *Plan, at unsafe.Pointer, depth int) *Unstorable {
	for _, s := range p.copies {
		if s.plan.leftOut && !s.plan.variable(unsafe.Add(at, s.offset)).IsZero() {
			failure := &Unstorable{Reason: `is tagged cache:"-", but cannot be cleared, because copies share what holds it`}
			return failure.within(s.path, false)
		}
	}
	for i := range p.fields {
		f := &p.fields[i]
		if p.message || ((f.IsExported() || f.Anonymous) && !w.skips(f.Tag)) {
			if failure := w.vet(f.plan, unsafe.Add(at, f.Offset), depth); failure != nil {
				return failure.within("."+f.Name, false)
			}
		}
	}
	return nil
}

func (w *vetter) skips(tag reflect.StructTag) bool {
	for _, key := range w.tagKeys {
		if text := tag.Get(key); text != "" {
			return text == "-"
		}
	}
	return false
}
