package value

import (
	"slices"
	"strings"
)

// Unstorable says why a value cannot be stored exactly. It holds the names of fields and
// types, and no part of the value, so it is safe to log.
type Unstorable struct { //nolint:errname // It names the state of a value, as the metric and the manual do.
	// Path is made of Go field names, with [] for an element of a slice, an array or a map,
	// as in "Items[].Hook". It is empty for the value as a whole.
	Path string
	// Reason completes a sentence about that place, as in "holds a function".
	Reason string
	// InMessage says that the place is in a protobuf message that is otherwise sound.
	InMessage bool

	endless bool     // It is a cycle, or too deep or too large.
	parts   []string // Of the path, from the inside out.
}

func (u *Unstorable) Error() string { return describePlace("the value", u.Path) + " " + u.Reason }

func describePlace(whole, path string) string {
	if path == "" {
		return whole
	}
	return whole + " at " + path
}

const (
	// maxDepth bounds the references on one path, and so the stack that a codec needs.
	maxDepth = 10_000
	// maxBytes is the most that Redis takes for one string.
	maxBytes = 512 << 20
)

func cycle() *Unstorable   { return &Unstorable{Reason: "is part of a cycle", endless: true} }
func tooDeep() *Unstorable { return &Unstorable{Reason: "is nested too deeply", endless: true} }
func tooLong() *Unstorable { return &Unstorable{Reason: "is too large", endless: true} }

// within notes, on the way out of a walk, where the failure was.
func (u *Unstorable) within(part string, message bool) *Unstorable {
	u.parts = append(u.parts, part)
	u.InMessage = u.InMessage || (message && !u.endless)
	return u
}

// finish ends the path where a field comes again. Otherwise each depth in a recursive type
// would have its own path, and its own warning.
func (u *Unstorable) finish() *Unstorable {
	var parts []string
	for _, part := range slices.Backward(u.parts) {
		if len(parts) == 12 || (part != "[]" && slices.Contains(parts, part)) {
			parts = append(parts, "...")
			break
		}
		parts = append(parts, part)
	}
	u.Path, u.parts = strings.TrimPrefix(strings.Join(parts, ""), "."), nil
	return u
}
