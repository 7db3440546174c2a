package format

import "encoding/binary"

// Offsets into an entry. An entry that is only a lease ends at atVersion.
const (
	atKind       = 3
	atWriteID    = 4
	atToken      = 12
	atLeaseUntil = 28
	atVersion    = 36
	atGeneration = 44
	atLoadedAt   = 52
	atFreshUntil = 60
	atDeadline   = 68
	atPayloadLen = 76
	atTagCount   = 80
	atTags       = 81
)

const (
	entryMagic = "te" + string(rune(Version))
	kindValue  = 'v'
	kindAbsent = 'a'
	kindLease  = 'l'
)

const (
	// MaxTags is the most tags that one entry carries.
	MaxTags = 10_000
	// tagsInHead is how many of them come before the payload. The others are in the trailer.
	tagsInHead = 32
)

// Token proves a lease: Redis's time when it was granted, then the holder's nonce.
type Token string

// TokenLen is the length of a Token.
const TokenLen = atLeaseUntil - atToken

// Granted returns when the lease was granted, in Redis's microseconds.
func (t Token) Granted() int64 { return int64(number(string(t[:8]))) }

// Head is the part of an entry that the scripts understand. It may be intact in
// an entry whose other fields are damaged.
type Head struct {
	WriteID    string // Tells one stored value from the next. It is empty if the entry is only a lease.
	Token      Token
	LeaseUntil int64 // Zero if nobody holds the lease.
}

// ParseHead returns the head of raw, or the zero Head if it has none.
func ParseHead(raw string) Head {
	if len(raw) < atVersion || raw[:atKind] != entryMagic {
		return Head{}
	}
	h := Head{
		Token:      Token(raw[atToken:atLeaseUntil]),
		LeaseUntil: int64(number(raw[atLeaseUntil:atVersion])),
	}
	if raw[atKind] != kindLease {
		h.WriteID = raw[atWriteID:atToken]
	}
	return h
}

// Entry is a cached value or absence. Times are microseconds in Redis's clock.
type Entry struct {
	Absent     bool
	Shape      uint32 // What the reader checks the payload by: 24 bits, and the flags below. Zero means unknown.
	Version    int64
	Generation int64
	LoadedAt   int64
	FreshUntil int64
	Deadline   int64 // When it may no longer be served even as stale. Zero means never.
	Tags       []uint64
	// Inputs is nil unless the writer knew that its cache is built from others. It may then be empty.
	Inputs []Input
}

// These flags in Entry.Shape decide what earlier releases make of an entry.
const (
	// ShapeHidden is stored as the top bit of the payload's length. Earlier releases take such an
	// entry for a damaged one, whatever their codec, so they cannot misread its payload.
	ShapeHidden = 1 << 24
	// ShapeUnmarked is stored as another mark in the write ID, in which they find no shape.
	ShapeUnmarked = 1 << 25

	hiddenBit = 1 << 31
)

// Encode returns e and its payload as the holder of token stores them.
func (e *Entry) Encode(token Token, payload []byte) []byte {
	kind := byte(kindValue)
	if e.Absent {
		kind = kindAbsent
	}
	b := make([]byte, 0, atTags+8*len(e.Tags)+len(payload))
	b = append(append(b, entryMagic...), kind)
	b = appendWriteID(b, token, e.Shape)
	b = b[:atVersion] // The lease's fields stay zero, which ends the lease.
	for _, n := range [...]int64{e.Version, e.Generation, e.LoadedAt, e.FreshUntil, e.Deadline} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	length := uint32(len(payload))
	if e.Shape&ShapeHidden != 0 {
		length |= hiddenBit
	}
	b = binary.BigEndian.AppendUint32(b, length)
	first := e.Tags[:min(len(e.Tags), tagsInHead)]
	b = appendHashes(append(b, byte(len(first))), first)
	return e.appendTrailer(append(b, payload...))
}

// ParseEntry splits raw into an entry and its payload. It reports false for a
// lease alone, another format version, and anything damaged.
func ParseEntry(raw string) (e Entry, payload string, ok bool) {
	if len(raw) < atTags || raw[:atKind] != entryMagic || (raw[atKind] != kindValue && raw[atKind] != kindAbsent) {
		return Entry{}, "", false
	}
	tags := int(raw[atTagCount])
	start := atTags + 8*tags
	end := uint64(start) + number(raw[atPayloadLen:atTagCount])&^hiddenBit
	if tags > tagsInHead || uint64(len(raw)) < end {
		return Entry{}, "", false
	}
	e = Entry{
		Absent:     raw[atKind] == kindAbsent,
		Shape:      shapeIn(raw[atWriteID:atToken]),
		Version:    int64(number(raw[atVersion:atGeneration])),
		Generation: int64(number(raw[atGeneration:atLoadedAt])),
		LoadedAt:   int64(number(raw[atLoadedAt:atFreshUntil])),
		FreshUntil: int64(number(raw[atFreshUntil:atDeadline])),
		Deadline:   int64(number(raw[atDeadline:atPayloadLen])),
		Tags:       hashes(raw[atTags:start]),
	}
	if number(raw[atPayloadLen:atTagCount])&hiddenBit != 0 {
		e.Shape |= ShapeHidden
	}
	if e.LoadedAt < 0 || e.FreshUntil < 0 || e.Deadline < 0 || !e.parseTrailer(raw[end:]) {
		return Entry{}, "", false
	}
	return e, raw[start:end], true
}

// shapeMark starts a write ID that has a shape in it. An older reader only compares
// write IDs, so it reads such an entry like any other. One in 65,536 of its own starts
// this way by chance, which costs at most a miss.
const shapeMark = "\xf5S"

// otherMark takes the place of shapeMark for ShapeUnmarked.
const otherMark = "\xf5C"

// appendWriteID appends the holder's nonce, with the shape, if any, in place of its first five bytes.
func appendWriteID(b []byte, token Token, shape uint32) []byte {
	nonce := token[8:]
	if shape&^ShapeHidden == 0 {
		return append(b, nonce...)
	}
	mark := shapeMark
	if shape&ShapeUnmarked != 0 {
		mark = otherMark
	}
	b = append(append(b, mark...), byte(shape>>16), byte(shape>>8), byte(shape))
	return append(b, nonce[5:]...)
}

func shapeIn(writeID string) uint32 {
	switch writeID[:2] {
	case shapeMark:
		return uint32(number(writeID[2:5]))
	case otherMark:
		return uint32(number(writeID[2:5])) | ShapeUnmarked
	}
	return 0
}

// hashes reads consecutive eight-byte numbers.
func hashes(s string) []uint64 {
	if s == "" {
		return nil
	}
	out := make([]uint64, len(s)/8)
	for i := range out {
		out[i] = number(s[8*i : 8*i+8])
	}
	return out
}
