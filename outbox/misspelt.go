package outbox

import (
	"context"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// A database reads "007" as 7, and a UUID in either case. Nearly every key has the one spelling that a
// trigger writes, so a tag for each write would be a waste. The few others share one tag, which
// a process invalidates whenever it has met one of them.

// keyType is the type of a key's part, if the database reads several texts as one such value.
type keyType int

const (
	integerKey keyType = iota + 1
	uuidKey
)

var integerType = regexp.MustCompile(`^(tiny|small|medium|big)?int(eger)?\b`)

// keyTypeOf is for the types of PostgreSQL and MySQL.
func keyTypeOf(columnType string) keyType {
	switch {
	case strings.HasPrefix(columnType, "uuid"):
		return uuidKey
	case integerType.MatchString(columnType):
		return integerKey
	}
	return 0
}

// isMisspelt reports whether text may stand for a value of the type that a trigger spells in another way.
func (k keyType) isMisspelt(text string) bool {
	switch k {
	case integerKey:
		digits := strings.TrimPrefix(text, "-")
		if text == "0" || digits != "" && digits[0] != '0' && strings.Trim(digits, "0123456789") == "" {
			return false
		}
		return strings.IndexAny(strings.TrimLeft(text, " \t\r\n+-."), "0123456789") == 0
	case uuidKey:
		if len(text) == 36 && strings.Count(text, "-") == 4 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' {
			return strings.ContainsAny(text, "ABCDEF")
		}
		return len(text) >= 32 && strings.Trim(text, "0123456789abcdefABCDEF-{}") == ""
	default:
		return false
	}
}

var misspeltTag = classTag(kindKey, "!")

// typedKeys finds a cache's misspelt keys. It is safe for concurrent use.
type typedKeys struct {
	watches [][]keyType // Each has the types of one watch's parts.
	met     *atomic.Bool
}

// tagsOf takes a key for misspelt if no watch could write it as it is.
func (t typedKeys) tagsOf(key string) []uint64 {
	misspelt := false
	for _, types := range t.watches {
		if len(types) == 1 && !types[0].isMisspelt(key) { // Most keys end here.
			return nil
		}
		if parts := strings.Split(key, ":"); len(parts) == len(types) {
			wrong := false
			for i, part := range parts {
				wrong = wrong || types[i].isMisspelt(part)
			}
			if misspelt = wrong; !wrong {
				return nil
			}
		}
	}
	if !misspelt {
		return nil
	}
	t.met.Store(true)
	return []uint64{misspeltTag}
}

// dropMisspelt ends the entries of misspelt keys. The database finds their rows, and no write would ever name them.
func (p *process) dropMisspelt(ctx context.Context) {
	changes := map[string]seam.Change{}
	for cache, typed := range p.inspector.spellings.typed {
		if typed.met.Swap(false) {
			changes[cache] = seam.Change{Tags: []uint64{misspeltTag}}
			p.status.warnOnce("a cache is read with UUIDs or integers that are not spelled as the database writes them, so those values cannot be kept", slog.String("cache", cache))
		}
	}
	p.sendAll(ctx, changes)
}
