package codecs

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value"
	"github.com/tiercache/tiercache/internal/value/jsonshape"
)

const sealBits = 1<<24 - 1

// seals makes and checks the Shape field of entries. For a value that is its seal: a checksum of
// the payload, XOR a hash of the kind of codec and the type. So a damaged payload and a changed
// type are both misses, and a payload is still just what its codec wrote, which an earlier
// release may hand to the same codec.
type seals struct {
	kind     Kind
	typeHash uint32
	// hidden says that an earlier release could misread a payload: one with another type or
	// codec, or any that expects a field which is now left out.
	hidden bool
	// absence is the Shape of an absence. It keeps unrelated caches of one name, whose loaders
	// look in other tables, from sharing those. Where it can, it is what earlier releases wrote.
	absence uint32
	// json is the shape that earlier releases stored with the type's JSON, or zero if such
	// entries are of no use.
	json jsonshape.Shape
}

func newSeals(d *Erased, plan *value.Plan) seals {
	var shape uint64
	switch {
	case d.Kind == Exact:
		shape = plan.Shape()
	case d.Kind == Raw: // A string can be read as a []byte.
	case d.Kind != Binary || plan.LeavesOut(): // A Binary codec's version covers all else of the type.
		shape = plan.ShapeWithTags()
	}
	s := seals{kind: d.Kind, typeHash: uint32(xxhash.Sum64String(fmt.Sprint(int(d.Kind), shape))) & sealBits}
	s.hidden = d.Kind == Exact || d.Kind == JSON || plan.LeavesOut()
	if d.Kind == Raw {
		s.absence = jsonshape.RawHash
	} else {
		s.absence = s.of([]byte("absent")) & sealBits // Not the seal of an empty payload, which may be a value.
		if old := jsonshape.Of(d.Type); d.Kind == JSON || (d.Kind == Exact && old.Complete) {
			s.json, s.absence = old, old.Hash
		}
	}
	return s
}

// of returns the seal of a payload. It is never zero or RawHash, which earlier releases stored.
func (s *seals) of(payload []byte) uint32 {
	seal := max(uint32(xxhash.Sum64(payload))&sealBits^s.typeHash, jsonshape.RawHash+1)
	if s.hidden {
		seal |= format.ShapeHidden
	}
	return seal
}

// ofNilBytes tells a nil []byte from an empty one.
func (s *seals) ofNilBytes() uint32 { return s.of([]byte("nil")) }

// shareable returns the flag that lets an earlier release read a string or a []byte. It then
// knows nothing of the writer, and if its own type is another, it tries the bytes as JSON. So
// bytes that could be JSON stay a miss for it.
func (s *seals) shareable(encoded []byte) uint32 {
	if s.kind != Raw || startsLikeJSON(encoded) {
		return 0
	}
	return format.ShapeUnmarked
}

// startsLikeJSON errs towards yes for long input, so that it costs little.
func startsLikeJSON(b []byte) bool {
	const enough = 64
	b = bytes.TrimLeft(b, " \t\r\n")
	if len(b) <= enough {
		return json.Valid(b)
	}
	return bytes.ContainsAny(b[:1], `{["-0123456789tfn`)
}
