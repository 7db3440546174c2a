package tiered

import (
	"time"

	"github.com/tiercache/tiercache/internal/engine"
)

// Result is a value, with where it came from and how old it is.
type Result[V any] struct {
	Value  V
	Source Source
	// Stale says that the value has expired, could not be checked with Redis, or
	// was built by a loader from another cache's stale value, substitute or error.
	Stale bool
	// Age is the time since the value's load began.
	Age time.Duration
}

// Source is the step of a read that answered it. It is zero if none did.
type Source int

// The sources of a Result.
const (
	SourceL1         = Source(engine.SourceL1)
	SourceL2         = Source(engine.SourceL2)
	SourceLoader     = Source(engine.SourceLoader)
	SourceSubstitute = Source(engine.SourceSubstitute)
)

// String returns "l1", "l2", "loader", "substitute" or "none".
func (s Source) String() string {
	switch s {
	case SourceL1:
		return "l1"
	case SourceL2:
		return "l2"
	case SourceLoader:
		return "loader"
	case SourceSubstitute:
		return "substitute"
	default:
		return "none"
	}
}
