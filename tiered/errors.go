package tiered

import (
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/engine"
	"github.com/tiercache/tiercache/internal/keys"
)

// Test for these with errors.Is.
var (
	// ErrNotFound says that there is no such row. Loaders return it too.
	ErrNotFound = engine.ErrNotFound
	// ErrOverloaded says that the limiter or the loader's breaker refused the
	// load, and that there was no fallback.
	ErrOverloaded = engine.ErrOverloaded
	// ErrDeferred says that a write to a Strict cache holds in this process,
	// and will reach the others once Redis takes it. It needs no retry.
	ErrDeferred = engine.ErrDeferred
	// ErrInvalidKey says that a key is over 1 KiB, or could not be marshaled.
	// A loader may return it too, which fails that key alone.
	ErrInvalidKey = keys.ErrInvalid
	// ErrClosed says that the cache, or for a write its store, is closed.
	ErrClosed = engine.ErrClosed
)

var errNilLoad = errors.New("tiered: GetOrLoad's load is nil")

// BatchError lists the keys that GetMany could not answer. errors.Is and
// errors.As see each key's cause.
type BatchError[K comparable] struct {
	Failed map[K]error
}

// Error counts the keys and gives one of their causes.
func (e *BatchError[K]) Error() string {
	for _, err := range e.Failed {
		return fmt.Sprintf("tiered: %d of the keys failed, one with: %v", len(e.Failed), err)
	}
	return "tiered: no key failed"
}

// Unwrap returns the causes.
func (e *BatchError[K]) Unwrap() []error {
	causes := make([]error, 0, len(e.Failed))
	for _, err := range e.Failed {
		causes = append(causes, err)
	}
	return causes
}
