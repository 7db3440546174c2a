package outbox

import (
	"database/sql"
	"fmt"

	"github.com/tiercache/tiercache/internal/base/repeat"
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

// change returns what the row asks for, if anything. The problem says what is wrong with it.
func (r row) change() (change *seam.Change, problem string) {
	switch {
	case !format.ValidName(r.cache):
		return nil, fmt.Sprintf("its cache is %s, want %s", keys.Quote(r.cache), format.NameRule)
	case r.kind == kindClear && r.item != "":
		return &seam.Change{All: true}, fmt.Sprintf("a trigger could not work out a row's key or tags and met %s, so cache %q was cleared instead", keys.Quote(r.item), r.cache)
	case r.kind == kindClear:
		return &seam.Change{All: true}, ""
	case r.kind == kindKey && len(r.item) > maxItemLen:
		return nil, fmt.Sprintf("key %s of cache %q is longer than %d bytes, so it cannot have been cached", keys.Quote(r.item), r.cache, maxItemLen)
	case r.kind == kindKey:
		return &seam.Change{Keys: []string{r.item}}, ""
	case r.kind == kindTag && len(r.item) > maxItemLen:
		return &seam.Change{All: true}, fmt.Sprintf("tag %s is longer than %d bytes, so cache %q was cleared instead", keys.Quote(r.item), maxItemLen, r.cache)
	case r.kind == kindTag:
		return &seam.Change{Tags: []uint64{format.Hash(r.item)}}, ""
	default:
		return nil, fmt.Sprintf("its kind is %s, want %q, %q or %q", keys.Quote(r.kind), kindKey, kindTag, kindClear)
	}
}

// page is some rows, as the writes that apply them.
type page struct {
	rows     int
	writes   []repeat.Write[string] // They are to be made in this order.
	problems []string               // There is one for each bad row.
}

// anyCache is the filter that leaves no row out.
func anyCache(string) bool { return true }

func pageOf(rows []row, include func(cache string) bool) page {
	p := page{rows: len(rows)}
	var writes []repeat.Write[string]
	for _, r := range rows {
		change, problem := r.change()
		if problem != "" {
			p.problems = append(p.problems, problem)
		}
		if change != nil && include(r.cache) {
			writes = append(writes, repeat.Write[string]{Cache: r.cache, Change: *change})
		}
	}
	p.writes = repeat.Merge(writes)
	return p
}
