package table

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// shape is the function that made a declaration.
type shape string

const (
	shapeRow     shape = "Row"
	shapeList    shape = "List"
	shapeCount   shape = "Count"
	shapeBatch   shape = "Batch"
	shapeDerived shape = "Derive"
)

// cache is any *tiered.Cache.
type cache interface {
	Stats() tiered.Stats
	Clear(ctx context.Context) error
	Close() error
}

// declaration is what the program has said about one cache. What the database adds is in its plan.
type declaration struct {
	db       *DB
	shape    shape
	query    Query
	name     string
	key      keyType
	row      rowType // It is empty unless the shape is Row or List.
	mistakes mistakes
	cache    cache // Nil if it could not be made.

	// The plan is set, and started is closed, once the triggers are in place.
	plan    atomic.Pointer[plan]
	started chan struct{}
}

func (db *DB) declare(s shape, q Query, key, row reflect.Type) *declaration {
	q.By, q.Columns = slices.Clone(q.By), slices.Clone(q.Columns)
	d := &declaration{db: db, shape: s, query: q, started: make(chan struct{})}
	q.check(s, &d.mistakes)
	d.key = keyTypeOf(key, q.By, &d.mistakes)
	if row != nil {
		d.row = rowTypeOf(row, q.Columns, &d.mistakes)
	}
	d.name = d.cacheName()
	return d
}

func (db *DB) derive(name string, hasLoader bool) *declaration {
	d := &declaration{db: db, shape: shapeDerived, query: Query{Name: name}, name: db.cfg.Name + "." + plainName(name)}
	d.mistakes.addIf(!validName.MatchString(name), "the name is not 1 to 32 of A-Z a-z 0-9 _ -")
	d.mistakes.addIf(!hasLoader, "load is nil")
	return d
}

// cacheName ends in a hash of all that decides a key's value. So processes share entries only if
// they mean the same by them, and have the triggers that those need. The name is stored data:
// a change to this function gives every cache new triggers and an empty start.
func (d *declaration) cacheName() string {
	q := d.query
	hash := sha256.New()
	fmt.Fprintf(hash, "%s %q %q %q %q %d %d %t %q", d.shape, q.Table, q.By, q.Where, q.OrderBy, q.Limit, q.MaxRows, q.Fold, q.Columns)
	for _, part := range d.key {
		fmt.Fprintf(hash, " %s %s", part.kind, part.typ.Kind())
	}
	for _, f := range d.row.fields {
		fmt.Fprintf(hash, " %s %q %s %q %q", f.name, f.column, f.typ.Kind(), f.alive, jsonTags(f.typ, map[reflect.Type]bool{}))
	}
	label := q.Name
	if label == "" {
		label = q.Table + "." + strings.ToLower(string(d.shape)) + "." + strings.Join(q.By, "-")
	}
	return fmt.Sprintf("%s.%s.%x", d.db.cfg.Name, plainName(label), hash.Sum(nil)[:6])
}

var notInName = regexp.MustCompile(`[^\w.-]`)

// plainName leaves room for the DB's name and the hash in a cache's name.
func plainName(label string) string {
	label = notInName.ReplaceAllString(label, "")
	return label[:min(len(label), 80)]
}

// String names the declaration as its author would look for it.
func (d *declaration) String() string {
	if d.query.Name != "" || d.shape == shapeDerived {
		return fmt.Sprintf("%s %q", d.shape, d.query.Name)
	}
	return fmt.Sprintf("%s of %q by %s", d.shape, d.query.Table, strings.Join(d.query.By, ", "))
}

// maxBatch is lower for a list, since each key has a query of its own in the statement, and many rows.
func (d *declaration) maxBatch() int {
	if d.shape == shapeList {
		return 64
	}
	return 512
}

func (d *declaration) limiter() *limiter.Limiter {
	if d.shape == shapeDerived {
		return d.db.builds
	}
	return d.db.loads
}
