package jsonshape

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// RawHash is the hash of a string or a []byte that is stored as it is. No Shape has it.
const RawHash uint32 = 1

const (
	maxHash   = 1<<24 - 1
	hashDepth = 64 // The levels of nesting that a hash covers.
)

// hashOf hashes every node from its children's hashes of the round before, so
// each round covers one more level. Unlike a walk from the root, this gives the
// same result however the levels are divided among Go types, and cycles need no care.
// Releases compare their hashes, so the way to compute them must not change.
func hashOf(root *node, nodes nodesByType, name string) uint32 {
	before, after := map[*node]uint64{}, map[*node]uint64{}
	for range hashDepth {
		for _, n := range nodes {
			var fields uint64 // A sum does not depend on the order.
			for i := range n.fields {
				f := &n.fields[i]
				fields += hashParts(f.name, before[f.node], f.options())
			}
			after[n] = hashParts(string(n.kind), before[n.elem], uint64(n.length), fields)
		}
		before, after = after, before
	}
	return RawHash + 1 + uint32(hashParts(name, before[root])%uint64(maxHash-RawHash))
}

func (f *field) options() uint64 {
	var bits uint64
	for i, set := range [...]bool{f.omitEmpty, f.omitZero, f.quoted, f.behindPointer} {
		if set {
			bits |= 1 << i
		}
	}
	return bits
}

func hashParts(text string, numbers ...uint64) uint64 {
	b := make([]byte, 0, 64)
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return xxhash.Sum64(append(b, text...))
}
