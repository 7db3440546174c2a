package entries

import (
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// Found is an entry from Redis that has been decoded.
type Found struct {
	State *seam.KeyState
	Entry *local.Entry // Nil if it is of no use.

	// Strict says that its inputs must be read strictly, and Heard that a heartbeat has been
	// answered for that.
	Strict, Heard bool
	// TiersOnly says that no input may be loaded.
	TiersOnly bool
	// InputOf is the entry, if any, whose check has read this one.
	InputOf *Found

	// The check sets these.
	Cache string
	Stale bool  // An input is the same as it was, but only a stale answer says so.
	Err   error // The load of an input has failed.
}

// NeedsCheck reports whether there is an entry which cannot be believed on Redis's word alone.
func (f *Found) NeedsCheck() bool {
	return f.Entry != nil && (f.State.NewTags || len(f.State.Entry.Inputs) > 0)
}
