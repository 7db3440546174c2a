package outbox

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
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

// pattern is a watch's key or one of its tags: the types of its columns, and the texts around them.
type pattern struct {
	kind  string
	texts []string
	types []keyType
}

func keyPattern(types []keyType) pattern {
	return pattern{kindKey, slices.Concat([]string{""}, slices.Repeat([]string{":"}, len(types)-1), []string{""}), types}
}

// match reports whether text has the pattern's form, and if so whether a part of it is misspelt.
func (p pattern) match(text string) (matches, misspelt bool) {
	text, matches = strings.CutPrefix(text, p.texts[0])
	for i := 0; matches && i < len(p.types); i++ {
		var part string
		if i == len(p.types)-1 {
			part, matches = strings.CutSuffix(text, p.texts[i+1])
		} else {
			part, text, matches = strings.Cut(text, p.texts[i+1])
		}
		// MySQL reads "7-up" as 7. But "user:7:posts" is more likely another tag than "user:{id}".
		isOtherTag := p.kind == kindTag && p.types[i] == integerKey && strings.Trim(part, "0123456789 +-.") != ""
		misspelt = misspelt || !isOtherTag && p.types[i].isMisspelt(part)
	}
	return matches, misspelt
}

func (p pattern) isTyped() bool {
	return slices.ContainsFunc(p.types, func(k keyType) bool { return k != 0 })
}

func (p pattern) equal(other pattern) bool {
	return p.kind == other.kind && slices.Equal(p.texts, other.texts) && slices.Equal(p.types, other.types)
}

var misspeltTag = classTag(kindKey, "!")

// typedItems finds a cache's misspelt keys and tags. It is safe for concurrent use.
type typedItems struct {
	patterns []pattern
	met      *meetings
}

// meetings says whether a cache has met a misspelt key or tag: since Run last ended those, and at all.
type meetings struct{ lately, ever atomic.Bool }

// tagsOf takes a key or a tag for misspelt only if no watch could write it as it is.
func (t typedItems) tagsOf(kind, text string) []uint64 {
	found := false
	for _, p := range t.patterns {
		if p.kind != kind {
			continue
		}
		matches, misspelt := p.match(text)
		if matches && !misspelt {
			return nil
		}
		found = found || matches
	}
	if !found {
		return nil
	}
	t.met.ever.Store(true)
	t.met.lately.Store(true)
	return []uint64{misspeltTag}
}

// dropMisspelt ends the entries of misspelt keys and tags. The database finds their rows, and no write would ever name them.
func (p *process) dropMisspelt(ctx context.Context) {
	changes := map[string]seam.Change{}
	for cache, typed := range p.inspector.spellings.typed {
		if typed.met.lately.Swap(false) {
			changes[cache] = seam.Change{Tags: []uint64{misspeltTag}}
			p.status.warnOnce("a cache is read with UUIDs or integers that are not spelled as the database writes them, so those values cannot be kept", slog.String("cache", cache))
		}
	}
	p.sendAll(ctx, changes)
}

// dropMisspelt is for a round of Sync, whose rows may be those of such entries. The store keeps
// what Redis does not take, and applies it here all the same.
func (w *syncWorker) dropMisspelt(ctx context.Context) {
	changes := map[string]seam.Change{}
	for cache, typed := range w.runsView().typed {
		if typed.met.ever.Load() {
			changes[cache] = seam.Change{Tags: []uint64{misspeltTag}}
		}
	}
	w.link.Deliver(ctx, changes)
}
