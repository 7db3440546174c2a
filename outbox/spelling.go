package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/collation"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// A trigger knows only the spelling that a row has, and a collation may find the row by others. So
// each entry gets a tag for its key's class of spellings, and each row invalidates that too.

// spellings is what the catalog has said about the ways to spell each cache's keys and tags.
type spellings struct {
	loose map[string]looseness // It never becomes stricter.
	typed map[string]typedKeys
	// types has, by set, the types of the key's parts for each of its watches.
	types map[string][][]keyType
	heard uint64 // The digest in the relay's last progress.
}

func newSpellings() *spellings {
	return &spellings{loose: map[string]looseness{}, typed: map[string]typedKeys{}, types: map[string][][]keyType{}}
}

func (s *spellings) digest() uint64 { return format.Hash(fmt.Sprint(s.loose, s.types)) }

// isNews reports, once for each, whether a relay's digest shows that it knows more.
func (s *spellings) isNews(digest uint64) bool {
	if digest == 0 || digest == s.heard {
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

// classes implements seam.Classes.
type classes struct {
	looseness
	typed typedKeys
}

func (c classes) OfKey(text string) []uint64 {
	return append(classTags(c.Keys, kindKey, text), c.typed.tagsOf(text)...)
}

func (c classes) OfTag(tag string) []uint64 { return classTags(c.Tags, kindTag, tag) }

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
		c, _ := p.schema.findColumn(l, name)
		return c
	}
	loosest := func(names []string) collation.Kind {
		return slices.Max(append(mapped(names, func(name string) collation.Kind { return find(name).collation }), collation.Exact))
	}
	known.types[t.name] = mapped(t.watches, func(w Watch) []keyType {
		return mapped(slices.Concat(w.Key, w.KeyExpr), func(part string) keyType { return find(strings.Trim(part, " {}")).keyType })
	})
	for _, w := range t.watches {
		former := classes{known.loose[w.Cache], known.typed[w.Cache]}
		now := classes{
			former.with(looseness{loosest(slices.Concat(w.Key, exprColumns(w.KeyExpr...))), loosest(w.tagColumns())}),
			typedKeys{p.inspector.keyTypes(w.Cache), cmp.Or(former.typed.met, new(atomic.Bool))},
		}
		loosened := now.looseness != former.looseness
		if loosened {
			known.loose[w.Cache] = now.looseness
		}
		if loosened || !slices.EqualFunc(now.typed.watches, former.typed.watches, slices.Equal) {
			known.typed[w.Cache] = now.typed
			p.link.Classify(w.Cache, now, loosened)
		}
	}
}

// keyTypes returns the types of the key's parts for each of a cache's watches, or nothing if none of them matters.
func (in *inspector) keyTypes(cache string) (watches [][]keyType) {
	for _, r := range in.registry {
		for i, types := range in.spellings.types[r.name] {
			if i < len(r.watches) && r.watches[i].Cache == cache && len(types) > 0 {
				watches = append(watches, types)
			}
		}
	}
	if !slices.ContainsFunc(watches, func(types []keyType) bool { return slices.Max(types) != 0 }) {
		return nil
	}
	return watches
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
