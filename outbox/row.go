package outbox

import (
	"database/sql"
	"fmt"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// The kinds of row.
const (
	kindKey   = "key"
	kindTag   = "tag"
	kindClear = "clear"
)

// maxItemLen is the longest key or tag in a row.
const maxItemLen = keys.MaxLen

// row is one invalidation. Any program may have written it.
type row struct {
	id                int64
	cache, kind, item string
}

func scanRow(rows *sql.Rows) (row, error) {
	var cache, kind, item sql.NullString // SQLite's substr makes NULL of an empty blob.
	var id int64
	err := rows.Scan(&id, &cache, &kind, &item)
	return row{id, cache.String, kind.String, item.String}, err
}

// change returns what the row asks for, if anything. The problem says what is wrong with it,
// and quotes no key or tag.
func (r row) change() (change *seam.Change, problem string) {
	switch {
	case !format.ValidName(r.cache):
		return nil, fmt.Sprintf("its cache is %s, want %s", keys.Quote(r.cache), format.NameRule)
	case r.kind == kindClear && r.item != "":
		return &seam.Change{All: true}, fmt.Sprintf("a trigger could not work out a row's key or tags and met %s, so cache %q was cleared instead", keys.Quote(r.item), r.cache)
	case r.kind == kindClear:
		return &seam.Change{All: true}, ""
	case r.kind == kindKey && len(r.item) > maxItemLen:
		return nil, fmt.Sprintf("the key in row %d, of cache %q, is longer than %d bytes, so it cannot have been cached", r.id, r.cache, maxItemLen)
	case r.kind == kindKey:
		return &seam.Change{Keys: []string{r.item}}, ""
	case r.kind == kindTag && len(r.item) > maxItemLen:
		return &seam.Change{All: true}, fmt.Sprintf("the tag in row %d is longer than %d bytes, so cache %q was cleared instead", r.id, maxItemLen, r.cache)
	case r.kind == kindTag:
		return &seam.Change{Tags: []uint64{format.Hash(r.item)}}, ""
	default:
		return nil, fmt.Sprintf("its kind is %s, want %q, %q or %q", keys.Quote(r.kind), kindKey, kindTag, kindClear)
	}
}

// page is some rows, summed up by cache.
type page struct {
	rows     int
	changes  map[string]seam.Change
	problems []string // There is one for each bad row.
	rare     string   // A cache that a rare character has cleared, if any.
}

// pageOf adds the other spellings of the keys and tags, for the caches that are in loose.
func pageOf(rows []row, loose map[string]looseness) page {
	p := page{rows: len(rows), changes: map[string]seam.Change{}}
	for _, r := range rows {
		change, problem := r.change()
		if problem != "" {
			p.problems = append(p.problems, problem)
		}
		if change != nil {
			sum := p.changes[r.cache]
			sum.Add(*change)
			if !change.All {
				others := loose[r.cache].otherSpellings(r)
				sum.Add(others)
				if others.All {
					p.rare = r.cache
				}
			}
			p.changes[r.cache] = sum
		}
	}
	return p
}
