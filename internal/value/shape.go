package value

import (
	"fmt"
	"hash/fnv"
)

// Shape returns a hash of the names, kinds and order of the type's fields, at every depth. It
// does not depend on the platform, on the names of types, or on fields that are not data.
func (p *Plan) Shape() uint64 { return p.shape(false) }

// ShapeWithTags is Shape for an encoding that may also depend on tags, and on what is embedded.
func (p *Plan) ShapeWithTags() uint64 { return p.shape(true) }

func (p *Plan) shape(withTags bool) uint64 {
	s := shaper{withTags: withTags, numbers: map[*Plan]int{}, hashes: map[*Plan]uint64{}}
	return s.hash(p)
}

type shaper struct {
	withTags bool
	numbers  map[*Plan]int    // In the order of meeting. A recursive type is described once, and then by its number.
	hashes   map[*Plan]uint64 // Of the types that are not recursive.
	repeats  int              // How often a number has been used.
}

func (s *shaper) hash(p *Plan) uint64 {
	if known, ok := s.hashes[p]; ok {
		return known
	}
	h := fnv.New64a()
	if number, ok := s.numbers[p]; ok {
		s.repeats++
		fmt.Fprint(h, "again ", number)
		return h.Sum64()
	}
	s.numbers[p] = len(s.numbers)
	repeats := s.repeats
	fmt.Fprintln(h, uint8(p.kind), p.typ.Kind().String(), p.len)
	for _, part := range []*Plan{p.key, p.elem} {
		if part != nil && p.kind != kindZone {
			fmt.Fprintln(h, s.hash(part))
		}
	}
	for _, f := range p.fields {
		fmt.Fprintln(h, f.Name, s.hash(f.plan))
		if s.withTags {
			fmt.Fprintf(h, "%t %q\n", f.Anonymous, f.Tag)
		}
	}
	if s.repeats == repeats {
		s.hashes[p] = h.Sum64()
		delete(s.numbers, p)
	}
	return h.Sum64()
}
