package jsonshape

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// maxDepth is above the nesting that encoding/json accepts, even with a pointer at each level.
const maxDepth = 30_000

// Missing reports whether payload lacks something that this shape's type would
// have written, and where. The path is made of Go field names, as in
// "Items[].Price", and is empty for the value as a whole. Extra fields are fine.
//
// writerKnown says that the payload was stored with a hash, which differs from
// this shape's. Then a field that may be omitted must be present or be listed
// by [Shape.AppendOmitted], and a type with no struct in it accepts nothing.
// Without a hash, such fields and types cannot be checked.
//
// Missing does not validate payload, so the caller must still heed the decoder's
// error. It does not allocate for a payload that it accepts, unless a struct has
// over 256 fields or a name with an escape in it comes out of order.
func (s *Shape) Missing(payload []byte, writerKnown bool) (path string, missing bool) {
	c := checker{scanner: scanner{data: payload}, writerKnown: writerKnown}
	if writerKnown {
		if s.record == nil { // No field could show that the two types are related.
			return "", true
		}
		c.omitted = omittedList(payload)
	}
	if c.payload(s) {
		return "", false
	}
	slices.Reverse(c.path)
	return strings.TrimPrefix(strings.Join(c.path, ""), "."), true
}

// checker makes one pass over a payload. Its methods return false at the first
// thing that is missing, and each adds its part of the path on the way out.
type checker struct {
	scanner
	writerKnown bool
	listing     bool   // The pass is the writer's, and fills omitted.
	omitted     []byte // The writer's list of omitted fields.
	sawRecord   bool
	depth       int
	path        []string // The innermost part comes first.
}

func (c *checker) failAt(part string) bool {
	c.path = append(c.path, part)
	return false
}

func (c *checker) payload(s *Shape) bool {
	if !c.value(s.root, rootPath) {
		return false
	}
	if !c.writerKnown || c.sawRecord {
		return true
	}
	// A null or an empty list looks the same whatever it is a list of. Only the
	// writer's list can show that its records are like ours.
	for i := range s.record.fields {
		if f := &s.record.fields[i]; !c.writerHas(emptyPath.child(f.id)) {
			return c.failAt(s.recordPath + "." + f.GoName)
		}
	}
	return true
}

func (c *checker) value(n *node, at pathHash) bool {
	first := c.peek()
	if first == 'n' {
		return c.takeText("null") && n.kind.nullable()
	}
	if n.elem == nil && len(n.fields) == 0 {
		c.skipValue(first)
		return true
	}
	if c.depth == maxDepth {
		return false
	}
	c.depth++
	ok := true
	switch {
	case n.kind == kindPointer:
		ok = c.value(n.elem, at)
	case n.kind == kindSlice || n.kind == kindArray:
		ok = c.elements(n, at.child('['))
	case n.kind == kindMap:
		ok = c.entries(n, at.child('{'))
	case n.kind == kindCustom && first != '{':
		c.skipValue(first)
	default:
		ok = c.object(n, at)
	}
	c.depth--
	return ok
}

func (c *checker) elements(n *node, at pathHash) bool {
	if !c.take('[') {
		return false
	}
	count := 0
	for more := c.peek() != ']'; more; more = c.take(',') {
		if !c.value(n.elem, at) {
			return c.failAt("[]")
		}
		count++
	}
	return c.take(']') && count >= n.length // The decoder would fill a short array with zeros.
}

func (c *checker) entries(n *node, at pathHash) bool {
	if !c.take('{') {
		return false
	}
	for more := c.peek() != '}'; more; more = c.take(',') {
		if c.takeKey() == nil || !c.value(n.elem, at) {
			return c.failAt("[]")
		}
	}
	return c.take('}')
}

func (c *checker) object(n *node, at pathHash) bool {
	if !c.take('{') {
		return false
	}
	c.sawRecord = true
	seen := make(fieldSet, 4) // A constant size stays on the stack.
	if len(n.fields) > 64*len(seen) {
		seen = make(fieldSet, len(n.fields)/64+1)
	}
	found, next, extra := 0, 0, false
	for more := c.peek() != '}'; more; more = c.take(',') {
		i := next
		if i == len(n.fields) || !c.takeText(n.fields[i].key) { // Fields mostly come in the reader's order.
			key := c.takeKey()
			if key == nil {
				return false
			}
			if i = n.find(key); i < 0 {
				c.skipValue(c.peek())
				extra = true
				continue
			}
		}
		f := &n.fields[i]
		if !c.value(f.node, at.child(f.id)) {
			return c.failAt("." + f.GoName)
		}
		if !seen.has(i) {
			seen.add(i)
			found++
		}
		next = i + 1
	}
	if found < len(n.fields) && !c.absentFields(n, at, seen) {
		return false
	}
	// With no hash, members that are all unknown are the only sign of an unrelated
	// type to a reader whose fields may all be omitted.
	unrelated := !c.writerKnown && n.kind == kindStruct && found == 0 && extra
	return c.take('}') && !unrelated
}

// absentFields reports whether each field of n that was not seen may be absent.
func (c *checker) absentFields(n *node, at pathHash, seen fieldSet) bool {
	for i := range n.fields {
		if seen.has(i) {
			continue
		}
		f := &n.fields[i]
		optional := f.omittable || (f.Pointer != nil && !slices.ContainsFunc(f.neighbors, seen.has))
		if !optional || (c.writerKnown && !c.writerOmitted(f, at)) {
			return c.failAt("." + f.GoName)
		}
	}
	return true
}

// find returns the index of the field that the decoder fills from the member
// with this quoted name, or -1. The decoder prefers an exact match, and
// otherwise ignores case.
func (n *node) find(key []byte) int {
	name := key[1 : len(key)-1]
	if bytes.IndexByte(name, '\\') >= 0 {
		var unescaped string
		if json.Unmarshal(key, &unescaped) != nil {
			return -1
		}
		name = []byte(unescaped)
	}
	if i, ok := n.byName[string(name)]; ok {
		return i
	}
	for i := range n.fields {
		if bytes.EqualFold(name, []byte(n.fields[i].Name)) {
			return i
		}
	}
	return -1
}

// fieldSet has a bit for each field of a struct.
type fieldSet []uint64

func (s fieldSet) add(i int)      { s[i/64] |= 1 << (i % 64) }
func (s fieldSet) has(i int) bool { return s[i/64]&(1<<(i%64)) != 0 }
