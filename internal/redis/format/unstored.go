package format

import "encoding/binary"

const (
	markLen = 8
	// markPlaces is how many marks the Unstored key holds. A later one overwrites an earlier.
	markPlaces = 1024
)

// UnstoredMark returns the mark which says that the holder of token stored nothing for
// the key with this text.
func UnstoredMark(text string, token Token) string {
	return string(binary.BigEndian.AppendUint64(nil, Hash(string(token)+text)))
}

// MarkOffset returns where in the Unstored key a mark belongs.
func MarkOffset(mark string) int { return int(number(mark)%markPlaces) * markLen }
