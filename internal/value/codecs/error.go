package codecs

import "fmt"

// codecError hides the text of a codec's error, which often quotes the value.
type codecError struct {
	text  string
	cause error
}

// newError returns the error for a method of a Codec that has failed with cause.
// The advice may be empty.
func newError(method string, cause error, advice string) error {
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
