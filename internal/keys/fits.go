package keys

import (
	"strconv"
	"strings"
)

// Fits reports whether text may be that of a key. It looks at the number of parts, and at
// those that are integers or UUIDs. The text of a NULL always fits: a trigger writes it for
// a column that may be NULL, whether or not the key's type can be.
func (f *Format) Fits(text string) bool {
	if strings.Contains(text, nullText) {
		return true
	}
	parts := f.plan.written
	if len(parts) <= 1 {
		return len(parts) == 0 || parts[0].fits(text)
	}
	for i := range parts {
		own, rest, more := strings.Cut(text, string(separator))
		if !parts[i].fits(own) || more != (i < len(parts)-1) {
			return false
		}
		text = rest
	}
	return true
}

// HasFreeText reports whether some part of a key may have any text, as a string does.
func (f *Format) HasFreeText() bool {
	for i := range f.plan.written {
		if f.plan.written[i].fits("any text") {
			return true
		}
	}
	return len(f.plan.written) == 0
}

func (p *part) fits(text string) bool {
	var buf [20]byte
	switch p.kind {
	case kindSigned:
		n, err := strconv.ParseInt(text, 10, 64)
		return err == nil && string(strconv.AppendInt(buf[:0], n, 10)) == text
	case kindUnsigned, kindBool:
		n, err := strconv.ParseUint(text, 10, 64)
		return err == nil && string(strconv.AppendUint(buf[:0], n, 10)) == text
	case kindUUID:
		return len(text) == 2*uuidLen+4 && strings.Count(text, "-") == 4 && strings.Trim(text, "0123456789abcdef-") == ""
	default:
		return true
	}
}
