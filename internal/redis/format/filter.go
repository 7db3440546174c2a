package format

import "encoding/binary"

const (
	filterMagic = "tf" + string(rune(Version))
	atProbes    = 3
	atFilterID  = 4
	atSize      = 12
	atCapacity  = 16
	atBuiltAt   = 24
	atScanned   = 32

	// FilterHeadLen is how many bytes precede a filter's bits.
	FilterHeadLen = 40
	// MaxFilterSize is the most bytes of bits that a filter may have.
	MaxFilterSize = 256 << 20
	// MaxProbes is the most bits that a key may set.
	MaxProbes = 32
)

// FilterHead describes a filter. The zero value stands for none.
type FilterHead struct {
	ID       uint64 // Names one build; never zero.
	Probes   int    // How many bits each key sets.
	Size     int    // Bytes of bits, a multiple of eight.
	Capacity int64  // How many keys it was sized for.
	BuiltAt  int64  // Microseconds in Redis's clock.
	Scanned  int64  // How many keys the build found.
}

// Encode returns the bytes that precede the filter's bits.
func (h FilterHead) Encode() []byte {
	b := append([]byte(filterMagic), byte(h.Probes))
	b = binary.BigEndian.AppendUint64(b, h.ID)
	b = binary.BigEndian.AppendUint32(b, uint32(h.Size))
	for _, n := range [...]int64{h.Capacity, h.BuiltAt, h.Scanned} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

// ParseFilterHead returns the head that raw starts with, or the zero value if
// it is damaged or of another version.
func ParseFilterHead(raw string) FilterHead {
	if len(raw) < FilterHeadLen || raw[:atProbes] != filterMagic {
		return FilterHead{}
	}
	size := number(raw[atSize:atCapacity])
	h := FilterHead{
		ID:       number(raw[atFilterID:atSize]),
		Probes:   int(raw[atProbes]),
		Size:     int(size),
		Capacity: int64(number(raw[atCapacity:atBuiltAt])),
		BuiltAt:  int64(number(raw[atBuiltAt:atScanned])),
		Scanned:  int64(number(raw[atScanned:FilterHeadLen])),
	}
	if h.ID == 0 || h.Probes < 1 || h.Probes > MaxProbes || size == 0 || size > MaxFilterSize || size%8 != 0 ||
		h.Capacity < 0 || h.BuiltAt < 0 || h.Scanned < 0 {
		return FilterHead{}
	}
	return h
}

// IsNewerFilter reports whether raw starts like a filter of a later version.
func IsNewerFilter(raw string) bool {
	return len(raw) >= atProbes && raw[:2] == filterMagic[:2] && raw[2] > Version
}
