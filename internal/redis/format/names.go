// Package format encodes everything that is stored in Redis or sent through
// it. docs/internals/format.md is its specification; the Lua scripts in l2 read the same
// bytes at fixed offsets.
package format

import (
	"regexp"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// Version is the version of every format in this package.
const Version = 1

// NameRule says in words what ValidName accepts.
const NameRule = "1 to 128 of A-Z a-z 0-9 _ . -"

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// ValidName reports whether name can name a cache.
func ValidName(name string) bool { return validName.MatchString(name) }

// Names are the Redis keys of one cache. All but the entries have the cache's name
// in braces, which keeps them in one Cluster slot. No prefix or cache name
// contains a brace, so an entry cannot collide with them.
type Names struct {
	Entry    string // What precedes a key's text.
	Control  string
	Tags     string
	Archive  string // The tags that no longer fit in Tags.
	Filter   string
	Next     string // The filter being built, which doubles as its builder's lease.
	Unstored string // Marks of the loads whose results were not stored.
	Upload   string // A piece of the builder's scan, while it is merged into Next.
	Scratch  string // It exists only within a script.
	Log      string // The latest keys that were added to Filter.
}

// NamesOf returns the Redis keys of the named cache.
func NamesOf(prefix, cache string) Names {
	own := prefix + ":{" + cache + "}:"
	return Names{
		Entry:    prefix + ":" + cache + ":",
		Control:  own + "control",
		Tags:     own + "tags",
		Archive:  own + "tags:archive",
		Filter:   own + "filter",
		Next:     own + "filter:next",
		Unstored: own + "unstored",
		Upload:   own + "filter:upload",
		Scratch:  own + "filter:scratch",
		Log:      own + "filter:log",
	}
}

// BudgetKey returns the key of the named budget's ledger. A cache of the same name has no such key.
func BudgetKey(prefix, budget string) string { return prefix + ":{" + budget + "}:budget" }

// RelayKey returns the key under which an outbox's relay leaves its progress.
func RelayKey(prefix string, relay int64) string {
	return prefix + ":{" + strconv.FormatInt(relay, 10) + "}:relay"
}

// Channel returns the feed's channel. It names the database because Redis
// shares channels among all of them.
func Channel(prefix string, db int) string {
	return prefix + ":feed:" + strconv.Itoa(db)
}

// Hash stands for a tag in entries and in the tag table, and for a key in the filter.
func Hash(text string) uint64 { return xxhash.Sum64String(text) }

// number reads a big-endian unsigned integer of up to eight bytes.
func number(s string) uint64 {
	var n uint64
	for i := range len(s) {
		n = n<<8 | uint64(s[i])
	}
	return n
}

// Hashes returns the Hash of each text.
func Hashes(texts []string) []uint64 {
	hashes := make([]uint64, len(texts))
	for i, text := range texts {
		hashes[i] = Hash(text)
	}
	return hashes
}

// AnyTag stands for every tag of its cache, among an entry's tags.
const AnyTag uint64 = 0

// ZoneTag returns the tag of the entries whose keys are in other zones than UTC, given their text in UTC.
func ZoneTag(utc string) uint64 { return Hash("\x00zone " + utc) }
