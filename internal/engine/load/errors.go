package load

import (
	"errors"
	"fmt"
)

// Package tiered exports and documents these.
var (
	ErrNotFound   = errors.New("tiered: not found")
	ErrOverloaded = errors.New("tiered: overloaded")
	ErrClosed     = errors.New("tiered: closed")
)

// ErrBreakerOpen is the refusal of a load while the loader's breaker is open.
var ErrBreakerOpen = fmt.Errorf("%w: the loader's breaker is open", ErrOverloaded)

var (
	errHung      = fmt.Errorf("%w: earlier loads of this key have ignored LoadTimeout, and hold a quarter of the limiter's slots", ErrOverloaded)
	errNoRecheck = fmt.Errorf("%w: the batch failed, and there was no room to find the key at fault", ErrOverloaded)
	// errSomeAbsent is the result of a batch in which some key, it is not known which, has no row.
	errSomeAbsent = errors.New("tiered: one of the keys has no row")
	errOwnKey     = errors.New("tiered: a loader asked for the key that it is loading")
)

// codecError hides the text of a codec's error, which often quotes the value.
type codecError struct {
	text  string
	cause error
}

// NewCodecError returns the error for a method of a Codec that has failed with cause.
// The advice may be empty.
func NewCodecError(method string, cause error, advice string) error {
	text := fmt.Sprintf("Codec.%s failed with a %T, whose text errors.Unwrap gives", method, cause)
	if advice != "" {
		text += "; " + advice
	}
	return &codecError{text, cause}
}

func (e *codecError) Error() string { return e.text }

func (e *codecError) Unwrap() error { return e.cause }

// Wrap puts what was being done in front of err's text. The cause of a codec's error
// stays one Unwrap away, as that error promises.
func Wrap(doing string, err error) error {
	if e, ok := err.(*codecError); ok { //nolint:errorlint // One that is wrapped already comes from another cache.
		return &codecError{doing + ": " + e.text, e.cause}
	}
	return fmt.Errorf("%s: %w", doing, err)
}
