package outbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/collation"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// A trigger knows only the spelling that a row has, and a collation may find the row by others. So
// each entry gets a tag for its key's class of spellings, and each row invalidates that too.

// spellings is what the catalog has said about the ways to spell each cache's keys and tags.
type spellings struct {
	loose map[string]looseness // It never becomes stricter.
	typed map[string]typedItems
	// patterns has those of each set, by cache.
	patterns map[string]map[string][]pattern
	heard    uint64 // The digest in the relay's last progress.
}

func newSpellings() *spellings {
	return &spellings{loose: map[string]looseness{}, typed: map[string]typedItems{}, patterns: map[string]map[string][]pattern{}}
}

func (s *spellings) digest() uint64 { return format.Hash(fmt.Sprint(s.loose, s.patterns)) }

// isNews reports, once for each, whether a relay's digest shows that it knows more.
func (s *spellings) isNews(digest uint64) bool {
	if digest == s.heard {
		return false
	}
	s.heard = digest
	return digest != s.digest()
}

// looseness has the loosest collation among the columns of a cache's keys, and of its tags.
type looseness struct{ Keys, Tags collation.Kind }

func (l looseness) with(other looseness) looseness {
	return looseness{max(l.Keys, other.Keys), max(l.Tags, other.Tags)}
}

// loosest returns a new map, with the looser of the two for each cache.
func loosest(a, b map[string]looseness) map[string]looseness {
	both := make(map[string]looseness, len(a))
	maps.Copy(both, a)
	for cache, l := range b {
		both[cache] = l.with(a[cache])
	}
	return both
}

// classes implements seam.Classes.
type classes struct {
	looseness
	typed typedItems
}

func (c classes) OfKey(text string) []uint64 {
	return append(classTags(c.Keys, kindKey, text), c.typed.tagsOf(kindKey, text)...)
}

func (c classes) OfTag(tag string) []uint64 {
	return append(classTags(c.Tags, kindTag, tag), c.typed.tagsOf(kindTag, tag)...)
}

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

// noteSpellings takes in what the catalog says about a set's columns.
func (p *process) noteSpellings(t triggerSet, l layout) {
	known := p.inspector.spellings
	find := func(name string) column {
		c, found := p.schema.findColumn(l, name)
		if !found && l.hidden { // This account may not see it, and other processes may need its spellings.
			c.collation = collation.Usual
		}
		return c
	}
	loosestOf := func(names []string) collation.Kind {
		return slices.Max(append(mapped(names, func(name string) collation.Kind { return find(name).collation }), collation.Exact))
	}
	typeOf := func(part string) keyType { return find(strings.Trim(part, " {}")).keyType }
	patterns := map[string][]pattern{}
	for _, w := range t.watches {
		if parts := slices.Concat(w.Key, w.KeyExpr); len(parts) > 0 {
			patterns[w.Cache] = append(patterns[w.Cache], keyPattern(mapped(parts, typeOf)))
		}
		for _, tag := range w.Tags {
			if texts, columns := splitTag(tag); len(columns) > 0 {
				patterns[w.Cache] = append(patterns[w.Cache], pattern{kindTag, texts, mapped(columns, typeOf)})
			}
		}
	}
	known.patterns[t.name] = patterns
	for _, w := range t.watches {
		former := classes{known.loose[w.Cache], known.typed[w.Cache]}
		now := classes{
			former.with(looseness{loosestOf(slices.Concat(w.Key, exprColumns(w.KeyExpr...))), loosestOf(w.tagColumns())}),
			typedItems{known.patternsOf(w.Cache), cmp.Or(former.typed.met, new(meetings))},
		}
		loosened := now.looseness != former.looseness
		if loosened {
			known.loose[w.Cache] = now.looseness
		}
		if loosened || !slices.EqualFunc(now.typed.patterns, former.typed.patterns, pattern.equal) {
			known.typed[w.Cache] = now.typed
			p.link.Classify(w.Cache, now, loosened)
		}
	}
}

// patternsOf returns those of all a cache's watches, or nothing if none has a typed part.
func (s *spellings) patternsOf(cache string) (patterns []pattern) {
	for _, set := range slices.Sorted(maps.Keys(s.patterns)) {
		patterns = append(patterns, s.patterns[set][cache]...)
	}
	if !slices.ContainsFunc(patterns, pattern.isTyped) {
		return nil
	}
	return patterns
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
		r.nextProgress = mono.Now() // Sync in other processes goes by the handover.
	}
	return false, nil
}
