package format

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// A trailer follows the payload of an entry that has more than its head can say. Earlier
// releases take such an entry for a damaged one, which is right: they would miss invalidations.

const (
	countLen    = 2
	checksumLen = 4
)

func (e *Entry) appendTrailer(b []byte) []byte {
	more := e.Tags[min(len(e.Tags), tagsInHead):]
	if len(more) == 0 && e.Inputs == nil {
		return b
	}
	start := len(b)
	b = appendHashes(binary.BigEndian.AppendUint16(b, uint16(len(more))), more)
	if e.Inputs != nil {
		b = appendInputs(b, e.Inputs)
	}
	return binary.BigEndian.AppendUint32(b, uint32(xxhash.Sum64(b[start:])))
}

// parseTrailer adds to e what a trailer has, and reports whether that is sound or missing.
func (e *Entry) parseTrailer(raw string) bool {
	end := len(raw) - checksumLen
	if end < countLen || uint32(number(raw[end:])) != uint32(xxhash.Sum64String(raw[:end])) {
		return raw == ""
	}
	more := int(number(raw[:countLen]))
	atInputs := countLen + 8*more
	if len(e.Tags)+more > MaxTags || atInputs > end {
		return false
	}
	e.Tags = append(e.Tags, hashes(raw[countLen:atInputs])...)
	ok := true
	if atInputs < end {
		e.Inputs, ok = parseInputs(raw[atInputs:end])
	}
	return ok
}

func appendHashes(b []byte, hashes []uint64) []byte {
	for _, hash := range hashes {
		b = AppendHash(b, hash)
	}
	return b
}
