// Package keys turns a cache's keys into the two forms used below it: the text
// that names an entry in Redis, and the ID that names it in this process.
//
// A key's text is stored data. Processes of different releases share entries and
// invalidations by it, so it may not change.
package keys

import (
	"errors"
	"fmt"
	"strconv"
)

// MaxLen is the longest key, in bytes of text.
const MaxLen = 1024

// ErrInvalid is the cause of every error about a key.
var ErrInvalid = errors.New("tiered: invalid key")

// ID identifies a key within one Format. Keys have equal IDs exactly when they
// have equal text. Data depends on the Format's form. An integer's is empty,
// since its hash is one-to-one, so making its ID never allocates.
type ID struct {
	Hash uint64
	Data string
}

// Identity tells a key from every other key of its Format. Invalidations go by
// the ID alone, but a value may answer only a read of the same Identity.
type Identity struct {
	ID
	Variant uint64 // It is zero for nearly every key type, and means nothing to another process.
}

// Check returns an error that wraps ErrInvalid if text is too long for a key.
func Check(text string) error {
	if len(text) > MaxLen {
		return fmt.Errorf("%w: it is %d bytes long, and the limit is %d", ErrInvalid, len(text), MaxLen)
	}
	return nil
}

// Quote returns the start of a name, fit for an error message. It is not for a key or a tag:
// those may be personal or secret, so no error and no log has them.
func Quote(text string) string {
	const shown = 64
	if len(text) > shown {
		return strconv.Quote(text[:shown]) + "..."
	}
	return strconv.Quote(text)
}
