package jsonshape

import "math/bits"

const (
	whitespace = " \t\n\r" // All that JSON allows, so each byte holds two bits.
	markLen    = 12
	maxMarks   = 256
)

// AppendOmitted appends to payload, which was written for this shape, a list of
// the fields that the type has and the payload does not show. The list is made
// of whitespace, so the result is the same JSON to any decoder.
//
// Without the list, a reader of another shape cannot tell an empty "omitempty"
// field from one that the writer does not have, and must reload. Two releases
// would then replace each other's entry on every read, for as long as both run.
//
// The list takes 12 bytes for each field, however often a slice or a map repeats
// the field. Fields after the first 256 are not listed.
func (s *Shape) AppendOmitted(payload []byte) []byte {
	c := checker{scanner: scanner{data: payload}, writerKnown: true, listing: true}
	if s.record == nil || !c.payload(s) {
		return payload
	}
	return append(payload, c.omitted...)
}

// pathHash identifies a place in a payload by the fields and containers that lead to it.
type pathHash uint64

const (
	rootPath pathHash = 1
	// emptyPath stands for the record of a payload that has no record in it.
	emptyPath pathHash = 2
)

// child returns the hash of a place inside p. Releases compare the results, so
// the way to compute them must not change.
func (p pathHash) child(id uint64) pathHash {
	return pathHash((bits.RotateLeft64(uint64(p), 29) ^ id) * 0x9e3779b97f4a7c15)
}

// mark returns the top 24 bits of p as whitespace.
func (p pathHash) mark() (m [markLen]byte) {
	for i := range m {
		m[i] = whitespace[p>>62]
		p <<= 2
	}
	return m
}

// writerOmitted reports whether f, a field of the struct at parent, is absent
// because it was empty. A struct that was zero for the writer is zero for the
// reader only if the writer has all of its fields.
func (c *checker) writerOmitted(f *field, parent pathHash) bool {
	path := parent.child(f.id)
	if f.node.kind == kindStruct {
		for i := range f.node.fields {
			// An embedded pointer is nil in a zero struct, and might lead back to this type.
			if inner := &f.node.fields[i]; inner.Pointer == nil && !c.writerOmitted(inner, path) {
				return false
			}
		}
	}
	return c.writerHas(path)
}

// writerHas reports whether the writer's type has the field at path, which the
// payload lacks. While the list is being made, it adds the field.
func (c *checker) writerHas(path pathHash) bool {
	mark := path.mark()
	for list := c.omitted; len(list) >= markLen; list = list[markLen:] {
		if [markLen]byte(list) == mark {
			return true
		}
	}
	if c.listing && len(c.omitted) < maxMarks*markLen {
		c.omitted = append(c.omitted, mark[:]...)
	}
	return c.listing
}

// omittedList returns the list that AppendOmitted put at the end of payload.
func omittedList(payload []byte) []byte {
	start := len(payload)
	for start > 0 && len(payload)-start < maxMarks*markLen && payload[start-1] <= ' ' {
		start--
	}
	return payload[start:]
}
