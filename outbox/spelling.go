package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/collation"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// A trigger knows only the spelling that a row has, and the database may find the row by others.
//
// Where a collation does that, each entry gets a tag for its key's class of spellings, and each row
// invalidates that too. Where a type does it, nearly every key has the trigger's spelling. A tag
// for each write would be a waste there, so the few other keys are not kept.

// spellings is what the catalog has said about that, by cache. Nothing is ever taken out.
type spellings struct {
	loose map[string]looseness
	// parts has a pattern for each part of a key that has one right spelling, and otherwise nil.
	parts    map[string][]*regexp.Regexp
	misspelt map[string]bool // The cache has been read with another.
	checked  mono.Time
	heard    uint64 // The digest in the relay's last progress.
}

func newSpellings(now mono.Time) *spellings {
	return &spellings{loose: map[string]looseness{}, parts: map[string][]*regexp.Regexp{}, misspelt: map[string]bool{}, checked: now}
}

func (s *spellings) digest() uint64 { return format.Hash(fmt.Sprint(s.loose, s.parts)) }

// isNews reports, once for each, whether a relay's digest shows that it knows more.
func (s *spellings) isNews(digest uint64) bool {
	if digest == 0 || digest == s.heard {
		return false
	}
	s.heard = digest
	return digest != s.digest()
}

// looseness has the loosest collation among the columns of a cache's keys, and of its tags.
// It implements seam.Classes.
type looseness struct{ Keys, Tags collation.Kind }

func (l looseness) with(other looseness) looseness {
	return looseness{max(l.Keys, other.Keys), max(l.Tags, other.Tags)}
}

func (l looseness) OfKey(text string) []uint64 { return classTags(l.Keys, kindKey, text) }
func (l looseness) OfTag(tag string) []uint64  { return classTags(l.Tags, kindTag, tag) }

// classTag takes the class rareClass for all the texts that have none.
func classTag(kind, class string) uint64 { return format.Hash("\x00" + kind + " " + class) }

const rareClass = "?"

func classTags(c collation.Kind, kind, text string) []uint64 {
	if c == collation.Exact {
		return nil
	}
	class, ok := c.ClassOf(text)
	if !ok {
		class = rareClass
	}
	return []uint64{classTag(kind, class)}
}

// otherSpellings returns what reaches the entries that may spell a row's key or tag in another way.
func (l looseness) otherSpellings(r row) seam.Change {
	c := l.Keys
	if r.kind == kindTag {
		c = l.Tags
	}
	if c == collation.Exact {
		return seam.Change{}
	}
	class, ok := c.ClassOf(r.item)
	if !ok {
		return seam.Change{All: true}
	}
	return seam.Change{Tags: []uint64{classTag(r.kind, class), classTag(r.kind, rareClass)}}
}

var (
	plainUUID    = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|%null)$`)
	plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*|%null)$`)
	integerType  = regexp.MustCompile(`^(tiny|small|medium|big)?int(eger)?\b`)
)

// spellingOf is for the types of PostgreSQL and MySQL.
func spellingOf(columnType string) *regexp.Regexp {
	switch {
	case strings.HasPrefix(columnType, "uuid"):
		return plainUUID
	case integerType.MatchString(columnType):
		return plainInteger
	}
	return nil
}

// noteSpellings takes in what the catalog says about a set's columns.
func (p *process) noteSpellings(t triggerSet, l layout) {
	known := p.inspector.spellings
	find := func(name string) column {
		c, _ := p.schema.findColumn(l, name)
		return c
	}
	loosest := func(names []string) collation.Kind {
		return slices.Max(append(mapped(names, func(name string) collation.Kind { return find(name).collation }), collation.Exact))
	}
	for _, w := range t.watches {
		former := known.loose[w.Cache]
		if now := former.with(looseness{loosest(slices.Concat(w.Key, exprColumns(w.KeyExpr...))), loosest(w.tagColumns())}); now != former {
			known.loose[w.Cache] = now
			p.link.Classify(w.Cache, now)
		}
		parts := mapped(slices.Concat(w.Key, w.KeyExpr), func(part string) *regexp.Regexp { return find(strings.Trim(part, " {}")).spelling })
		if slices.ContainsFunc(parts, func(pattern *regexp.Regexp) bool { return pattern != nil }) {
			known.parts[w.Cache] = parts
		}
	}
}

// learnSpellings clears each cache whose rows have so far been delivered without their other spellings.
func (r *relay) learnSpellings(ctx context.Context, _ *state) (more bool, err error) {
	for cache, l := range r.inspector.spellings.loose {
		if l = l.with(r.loose[cache]); l == r.loose[cache] {
			continue
		}
		r.clear(ctx, []string{cache})
		if err := r.flush(ctx); err != nil {
			return false, err
		}
		r.loose[cache] = l
	}
	return false, nil
}

// dropMisspelt invalidates the keys that have been loaded with a UUID or an integer in another
// spelling than the trigger's. The database finds their rows, and no write would ever name them.
func (p *process) dropMisspelt(ctx context.Context) {
	known := p.inspector.spellings
	if len(known.parts) == 0 {
		return
	}
	since := known.checked
	known.checked = mono.Now()
	changes := map[string]seam.Change{}
	for cache, stored := range p.link.StoredSince(since) {
		keys := slices.DeleteFunc(stored.Keys, func(key string) bool { return !isMisspelt(key, known.parts[cache]) })
		if len(keys) > 0 || stored.All && known.misspelt[cache] { // All stands for more keys than could be noted.
			changes[cache], known.misspelt[cache] = seam.Change{Keys: keys, All: stored.All}, true
			p.status.warnOnce("a cache is read with UUIDs or integers that are not spelled as the database writes them, so those values cannot be kept", slog.String("cache", cache))
		}
	}
	p.sendAll(ctx, changes)
}

func isMisspelt(key string, patterns []*regexp.Regexp) bool {
	parts := strings.Split(key, ":")
	for i, pattern := range patterns {
		if len(parts) == len(patterns) && pattern != nil && !pattern.MatchString(parts[i]) {
			return true
		}
	}
	return false
}
