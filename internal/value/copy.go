package value

import (
	"cmp"
	"reflect"
	"unsafe"
)

// Copy returns a deep copy of *src. It allocates only the parts of the copy.
func Copy[V any](p *Plan, src *V) V {
	dst := *src
	p.detach(&dst)
	return dst
}

// Copy sets *dst to a deep copy of *src. It works on every value, including those that
// cannot be stored. No slice in the copy has spare capacity.
func (p *Plan) Copy(dst, src any) {
	p.variable(p.address(dst)).Set(p.variable(p.address(src)))
	p.detach(dst)
}

// detach replaces all that *v refers to with copies.
func (p *Plan) detach(v any) {
	var c copier
	c.detach(p, p.address(v))
	for len(c.postponed) > 0 {
		last := len(c.postponed) - 1
		job := c.postponed[last]
		c.postponed = c.postponed[:last]
		c.fill(job.from, job.to)
	}
	c.inKey = true
	for _, e := range c.entries {
		c.detach(e.into.plan.key, e.key)
		e.into.setEntry(e.key, e.elem)
	}
	c.copies.release()
}

// postponeAt is the depth at which a walk leaves the rest for later, to bound its stack.
const postponeAt = 100

type copier struct {
	copies    references
	depth     int
	postponed []struct{ from, to reference }
	// A pointer in a map's key stands for its target. It must follow the target if another part
	// of the value has that copied, and otherwise stay as it is. So such entries are added last.
	entries []pendingEntry
	inKey   bool
}

type pendingEntry struct {
	into      reference
	key, elem unsafe.Pointer
}

func (c *copier) detach(whole *Plan, base unsafe.Pointer) {
	for i := range whole.copies {
		p, at := whole.copies[i].plan, unsafe.Add(base, whole.copies[i].offset)
		switch p.kind {
		case kindBlank:
			if !c.inKey {
				p.variable(at).SetZero()
			}
		case kindArray:
			for i := range p.len {
				c.detach(p.elem, p.elem.index(at, i))
			}
		case kindInterface:
			c.dynamic(p, at)
		default:
			c.reference(p.load(at), at)
		}
	}
}

func (c *copier) reference(from reference, at unsafe.Pointer) {
	p := from.plan
	if from.to == nil || (p.kind == kindPointer && p.elem.size == 0) {
		return
	}
	tracked, key := p.tracks(from.len), from
	if p.kind == kindPointer {
		key = targetAt(p.elem, from.to)
	}
	if tracked {
		if known, ok := c.copies.get(key); ok {
			reference{p, known.to, from.len}.store(at)
			return
		}
	}
	if c.inKey {
		return
	}
	to := p.newReference(from.len)
	to.store(at)
	if tracked {
		c.copies.add(key, to)
	}
	if p.kind == kindPointer {
		for _, a := range p.elem.anchors {
			c.copies.add(targetAt(a.plan, unsafe.Add(from.to, a.offset)), targetAt(a.plan, unsafe.Add(to.to, a.offset)))
		}
	}
	c.fill(from, to)
}

// targetAt stands for a variable that pointers may lead to.
func targetAt(p *Plan, at unsafe.Pointer) reference { return reference{p, at, -1} }

// anchorsIn returns the structs inside a struct that can lead back to themselves, as the root
// of a container/list does. In a copy, a pointer to one must lead into the copy of its holder.
func anchorsIn(p *Plan, offset uintptr) (anchors []step) {
	for _, f := range p.fields {
		pointsBack := func(part *Plan) bool { return part.kind == kindPointer && part.elem == f.plan }
		if f.plan.kind == kindStruct && f.plan.reaches(pointsBack, map[*Plan]bool{}) {
			anchors = append(anchors, step{plan: f.plan, offset: offset + f.Offset})
		}
		anchors = append(anchors, anchorsIn(f.plan, offset+f.Offset)...)
	}
	return anchors
}

// anchorsFirst orders steps so that a holder of anchors is met before the pointers to those.
func anchorsFirst(a, b step) int {
	holds := func(s step) uint64 { return bit(s.plan.kind == kindPointer && len(s.plan.elem.anchors) > 0) }
	return cmp.Compare(holds(b), holds(a))
}

// fill copies the target of from into that of to, which is new.
func (c *copier) fill(from, to reference) {
	if c.depth >= postponeAt && !c.inKey { // A key must be complete before it is hashed.
		c.postponed = append(c.postponed, struct{ from, to reference }{from, to})
		return
	}
	c.depth++
	switch p := from.plan; p.kind {
	case kindMap:
		c.fillMap(from, to)
	case kindSlice:
		src, dst := sliceHeader{from.to, from.len, from.len}, sliceHeader{to.to, to.len, to.len}
		reflect.Copy(p.variable(unsafe.Pointer(&dst)), p.variable(unsafe.Pointer(&src)))
		for i := 0; p.elem.NeedsCopy() && i < to.len; i++ {
			c.detach(p.elem, p.elem.index(to.to, i))
		}
	case kindPointer:
		p.elem.variable(to.to).Set(p.elem.variable(from.to))
		c.detach(p.elem, to.to)
	default: // The box of an interface, which has been assigned already.
		c.detach(p, to.to)
	}
	c.depth--
}

func (c *copier) fillMap(from, to reference) {
	p := from.plan
	from.eachEntry(func(key, elem unsafe.Pointer) {
		c.detach(p.elem, elem)
		if p.key.NeedsCopy() {
			c.entries = append(c.entries, pendingEntry{to, p.key.clone(key), p.elem.clone(elem)})
		} else {
			to.setEntry(key, elem)
		}
	})
}

func (c *copier) dynamic(p *Plan, at unsafe.Pointer) {
	inner, _ := p.content(at)
	content := (*words)(at).data // Unlike the address of a direct value, this does not make at escape.
	switch {
	case !p.owns(inner) || !inner.NeedsCopy():
	case inner.direct:
		c.detach(inner, unsafe.Pointer(&(*words)(at).data))
	case inner.kind == kindSlice:
		(*words)(at).data = inner.clone(content)
		c.detach(inner, (*words)(at).data)
	default: // A struct or an array. Those can nest through interfaces, and be shared, with no pointer.
		from := reference{inner, content, 1}
		to, ok := c.copies.get(from)
		if !ok {
			to = reference{inner, inner.clone(content), 1}
			c.copies.add(from, to)
			c.fill(from, to)
		}
		(*words)(at).data = to.to
	}
}
