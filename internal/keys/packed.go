package keys

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

// Writing out numbers and UUIDs would take most of a hit's time. So the ID of a key that has only
// those, bools and strings holds its parts packed: each as it lies in memory, and a string after
// its length. Such keys have equal texts exactly when they pack alike.

// mostTextPerByte is reached by an int8, whose text may be "-128:".
const mostTextPerByte = 5

func isPackable(parts []part) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return p.kind > kindHex })
}

// isOwnPacking reports whether a packable key of this size is its parts and nothing else.
func isOwnPacking(parts []part, size uintptr) bool {
	for _, p := range parts {
		if p.kind == kindString {
			return false
		}
		size -= p.size
	}
	return size == 0
}

// pack appends the key's parts to b. It reports false for a string that no valid key has.
func (p *plan) pack(b []byte, key unsafe.Pointer) ([]byte, bool) {
	for i := range p.parts {
		part := &p.parts[i]
		switch at := unsafe.Add(key, part.offset); {
		case part.kind == kindString:
			s := *(*string)(at)
			if len(s) > MaxLen {
				return nil, false
			}
			b = append(binary.NativeEndian.AppendUint16(b, uint16(len(s))), s...)
		case part.size == 8: // A copy of a known size needs no call.
			b = binary.NativeEndian.AppendUint64(b, binary.NativeEndian.Uint64((*[8]byte)(at)[:]))
		default:
			b = append(b, unsafe.Slice((*byte)(at), part.size)...)
		}
	}
	return b, true
}

// appendUnpacked appends the text of the key that pack made packed from.
func (p *plan) appendUnpacked(b []byte, packed string) []byte {
	for i := range p.parts {
		if i > 0 {
			b = append(b, separator)
		}
		part := &p.parts[i]
		size := int(part.size)
		if part.kind == kindString {
			size, packed = int(binary.NativeEndian.Uint16([]byte(packed[:2]))), packed[2:]
			b = p.appendString(b, packed[:size])
		} else {
			b = part.appendFixed(b, unsafe.Slice(unsafe.StringData(packed), size))
		}
		packed = packed[size:]
	}
	return b
}
