package main

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/google/uuid"
)

// key is a type of cache key.
type key interface {
	string | int64 | uuid.UUID | tenantKey
}

type tenantKey struct {
	Tenant string
	ID     int64
}

// database is one entrant's source of rows. Every ID from zero up has a row,
// and no negative one does.
type database[K key, V any] struct {
	shape shape[V]
	// space starts every string key, and keeps entrants apart in Redis. Peers
	// use such a key as it is, so they pay nothing to build one.
	space string
	// revisions are those of the first rows, which are the ones that can change.
	revisions []revision
	// onQuery, if set, runs after a query has read its rows and before it returns them.
	onQuery atomic.Pointer[func()]
	// loaded counts the keys asked for.
	loaded atomic.Int64
}

type revision struct {
	committed atomic.Int64
	// announced is the latest for which the cache's invalidation has returned.
	// A read that starts later and returns less has served an old value.
	announced atomic.Int64
}

var spaces atomic.Int64

func newDatabase[K key, V any](s shape[V], changeable int) *database[K, V] {
	return &database[K, V]{shape: s, space: fmt.Sprintf("o%04d", spaces.Add(1)), revisions: make([]revision, changeable)}
}

// key returns a string that is new each time, as a request's would be, so that
// no entrant can compare keys by their address.
func (db *database[K, V]) key(id int64) (k K) {
	switch p := any(&k).(type) {
	case *int64:
		*p = id
	case *string:
		*p = db.text(id)
	case *uuid.UUID:
		binary.BigEndian.PutUint64(p[:], uint64(id)*0x9e3779b97f4a7c15)
		binary.BigEndian.PutUint64(p[8:], uint64(id))
	case *tenantKey:
		*p = tenantKey{"tenant-" + strconv.FormatInt(id%100, 10), id}
	}
	return k
}

func (db *database[K, V]) keys(first int64, n int) []K {
	keys := make([]K, n)
	for i := range keys {
		keys[i] = db.key(first + int64(i))
	}
	return keys
}

func (db *database[K, V]) text(id int64) string { return db.space + ":" + strconv.FormatInt(id, 10) }

// keyText returns the function that turns a key into a string, for the
// entrants that take nothing else.
func (db *database[K, V]) keyText() func(K) string {
	if same, ok := any(func(s string) string { return s }).(func(K) string); ok {
		return same
	}
	if format, ok := any(db.text).(func(K) string); ok {
		return format
	}
	return func(k K) string { return db.text(db.id(k)) }
}

func (db *database[K, V]) id(k K) int64 {
	switch k := any(k).(type) {
	case string:
		id, err := strconv.ParseInt(k[len(db.space)+1:], 10, 64)
		if err != nil {
			panic(err) // Only db.key makes keys.
		}
		return id
	case uuid.UUID:
		return int64(binary.BigEndian.Uint64(k[8:]))
	case tenantKey:
		return k.ID
	}
	return any(k).(int64)
}

func (db *database[K, V]) current(id int64) V {
	if id < int64(len(db.revisions)) {
		return db.shape.row(id, db.revisions[id].committed.Load())
	}
	return db.shape.row(id, 0)
}

func (db *database[K, V]) load(_ context.Context, k K) (v V, err error) {
	defer db.queried(1)
	if id := db.id(k); id >= 0 {
		return db.current(id), nil
	}
	return v, sql.ErrNoRows
}

func (db *database[K, V]) loadMany(_ context.Context, keys []K) (map[K]V, error) {
	defer db.queried(len(keys))
	rows := make(map[K]V, len(keys))
	for _, k := range keys {
		if id := db.id(k); id >= 0 {
			rows[k] = db.current(id)
		}
	}
	return rows, nil
}

func (db *database[K, V]) queried(keys int) {
	db.loaded.Add(int64(keys))
	if f := db.onQuery.Load(); f != nil {
		(*f)()
	}
}

// update changes a row and then tells c, as a service would.
func (db *database[K, V]) update(ctx context.Context, c *cache[K, V], id int64) error {
	r := &db.revisions[id]
	mine := r.committed.Add(1)
	err := c.invalidate(ctx, db.key(id))
	for {
		if seen := r.announced.Load(); seen >= mine || r.announced.CompareAndSwap(seen, mine) {
			return err
		}
	}
}

// expect reads a row through c and compares its ID, which is cheap enough to time.
func (db *database[K, V]) expect(ctx context.Context, c *cache[K, V], k K, id int64) error {
	got, err := c.get(ctx, k)
	if err != nil || db.shape.id(got) != id {
		return badRead(id, err)
	}
	return nil
}

// expectMany is expect for the keys of consecutive rows, in one call.
func (db *database[K, V]) expectMany(ctx context.Context, c *cache[K, V], keys []K, first int64) error {
	rows, err := c.getMany(ctx, keys)
	for i, k := range keys {
		if v, ok := rows[k]; err != nil || !ok || db.shape.id(v) != first+int64(i) {
			return badRead(first+int64(i), err)
		}
	}
	return nil
}

// verify reads a row through c and compares every field.
func (db *database[K, V]) verify(ctx context.Context, c *cache[K, V], id int64) error {
	got, err := c.get(ctx, db.key(id))
	if err != nil || !db.shape.equal(got, db.current(id)) {
		return badRead(id, err)
	}
	return nil
}

// verifyAll is verify for the first n rows.
func (db *database[K, V]) verifyAll(ctx context.Context, c *cache[K, V], n int) error {
	defer c.settle()
	return inParallel(n, func(i int) error {
		if i%512 == 511 { // Ristretto drops the writes that overflow its buffer.
			c.settle()
		}
		return db.verify(ctx, c, int64(i))
	})
}

// hold is verifyAll until it makes no load.
func (db *database[K, V]) hold(ctx context.Context, c *cache[K, V], n int) error {
	return eventually(ctx, func() error {
		before := db.loaded.Load()
		if err := db.verifyAll(ctx, c, n); err != nil {
			return err
		}
		if loads := db.loaded.Load() - before; loads > 0 {
			return fmt.Errorf("%d of %d rows were not cached", loads, n)
		}
		return nil
	})
}

func badRead(id int64, err error) error {
	if err != nil {
		return fmt.Errorf("row %d: %w", id, err)
	}
	return fmt.Errorf("row %d came back wrong", id)
}
