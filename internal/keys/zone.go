package keys

import (
	"regexp"
	"strings"
	"time"
)

// timeInText matches the text of a time.Time, escaped or not.
var timeInText = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d(:|%3A)\d\d(:|%3A)\d\d(\.\d+)?(Z|[+-]\d\d(:|%3A)\d\d)`)

// InUTC returns a key's text with each time in it moved to UTC, and reports whether it has
// any. It goes by the text alone, since a job or an outbox does not know the key's type.
func InUTC(text string) (utc string, hasTime bool) {
	if !mayHaveTime(text) {
		return text, false
	}
	utc = timeInText.ReplaceAllStringFunc(text, func(match string) string {
		plain := unescaper.Replace(match)
		t, err := time.Parse(time.RFC3339Nano, plain)
		if err != nil {
			return match
		}
		hasTime = true
		moved := t.UTC().Format(time.RFC3339Nano)
		if plain != match {
			return strings.ReplaceAll(moved, string(separator), "%3A")
		}
		return moved
	})
	return utc, hasTime
}

// mayHaveTime spares nearly every key the regular expression.
func mayHaveTime(text string) bool {
	for i := len("2006-01-02"); i < len(text)-len("15:04:05"); i++ {
		if text[i] == 'T' && text[i-3] == '-' && text[i-6] == '-' {
			return true
		}
	}
	return false
}

// HasSpellings reports whether a database might spell a key in its own way, as it may
// with a string or a time.
func (f *Format) HasSpellings() bool {
	for _, part := range f.plan.written {
		if part.kind == kindString || part.kind > kindHex {
			return true
		}
	}
	return false
}
