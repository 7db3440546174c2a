package metrics

import (
	"fmt"
	"hash/maphash"
	"strconv"
	"strings"
)

// aliasSeed is secret, so nobody can find a key by trying guesses against its alias.
var aliasSeed = maphash.MakeSeed()

// shownKey is the only way for a key into a report.
type shownKey struct {
	// Key is empty unless keys are shown.
	Key string `json:"key,omitempty"`
	// Alias stands for the key in every list, until the process ends.
	Alias string `json:"key_alias"`
}

func newShownKey(key string, show bool) shownKey {
	k := shownKey{Alias: fmt.Sprintf("%04x", uint16(maphash.String(aliasSeed, key)))}
	if show {
		k.Key = legible(key)
	}
	return k
}

// legible returns key as it is, or quoted as in Go if it could be misread: if it
// is empty, or holds quotes, outer spaces, control characters or invalid UTF-8.
func legible(key string) string {
	if quoted := strconv.Quote(key); key == "" || key != strings.TrimSpace(key) || quoted != `"`+key+`"` {
		return quoted
	}
	return key
}
