package table

import (
	"cmp"
	"context"
	"iter"
	"reflect"
	"unsafe"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

// This file has all the code that Go compiles again for each type. It only passes keys and values on.

// Row declares a cache of rows by their primary key or a unique one. A key with no row gives
// tiered.ErrNotFound.
//
// R is a struct or a pointer to one. A field is the column in its `db` tag, or else its name in
// snake case, and `db:"-"` leaves it out. GORM's tags and soft deletes are understood.
//
// [DB.Start] reports a mistake in any declaration, and no cache may be used until it has succeeded.
func Row[K comparable, R any](db *DB, q Query) *tiered.Cache[K, R] {
	return declare[K, R](db.declare(shapeRow, q, reflect.TypeFor[K](), reflect.TypeFor[R]()), nil)
}

// List declares a cache of the rows that have a key, which may be none. R is as for [Row].
func List[K comparable, R any](db *DB, q Query) *tiered.Cache[K, []R] {
	return declare[K, []R](db.declare(shapeList, q, reflect.TypeFor[K](), reflect.TypeFor[R]()), nil)
}

// Count declares a cache of how many rows have a key, which may be zero.
func Count[K comparable](db *DB, q Query) *tiered.Cache[K, int64] {
	return declare[K, int64](db.declare(shapeCount, q, reflect.TypeFor[K](), nil), nil)
}

// Querier runs a Batch's queries. It is what sqlc calls DBTX, and GORM a ConnPool.
type Querier = replica.Querier

// Batch declares a cache with a query of your own, such as a sum. A key's value must depend only
// on the rows of q.Table that have that key in q.By. As with tiered.Config.LoadMany, a key that
// load leaves out is not found. It is not given keys that the columns cannot hold, and is called
// again with the primary if it fails on a replica.
func Batch[K comparable, V any](db *DB, q Query, load func(ctx context.Context, conn Querier, keys []K) (map[K]V, error)) *tiered.Cache[K, V] {
	d := db.declare(shapeBatch, q, reflect.TypeFor[K](), nil)
	d.mistakes.addIf(load == nil, "load is nil")
	return declare(d, func(ctx context.Context, keys []K) (found map[K]V, err error) {
		err = d.loadWith(ctx, reflect.ValueOf(keys), func(ctx context.Context, conn Querier, held reflect.Value) (err error) {
			found, err = load(ctx, conn, held.Interface().([]K))
			return err
		})
		return found, err
	})
}

// Derive declares a cache of values that are built from other caches, such as a join or a page.
// A value ends when anything that load has read under its context changes. A query that load
// sends to the database itself is neither seen nor limited.
//
// The name is up to 32 of A-Z a-z 0-9 _ -. Change it when load gives other values for the same inputs.
func Derive[K comparable, V any](db *DB, name string, load func(context.Context, K) (V, error)) *tiered.Cache[K, V] {
	return newCache(db.derive(name, load != nil), tiered.Config[K, V]{Load: load})
}

func declare[K comparable, V any](d *declaration, load func(context.Context, []K) (map[K]V, error)) *tiered.Cache[K, V] {
	cfg := tiered.Config[K, V]{LoadMany: load, MaxBatch: d.maxBatch()}
	if load == nil {
		cfg.LoadMany = func(ctx context.Context, keys []K) (map[K]V, error) {
			found := make(map[K]V, len(keys))
			return found, d.load(ctx, reflect.ValueOf(keys), reflect.ValueOf(found))
		}
	}
	if d.key.hasString() {
		cfg.Normalize = func(key K) K {
			d.respell(unsafe.Pointer(&key))
			return key
		}
	}
	if d.query.Filter {
		cfg.Bloom = &bloom.Config[K]{Source: uint32(d.db.version), Keys: func(ctx context.Context) iter.Seq2[K, error] {
			return func(yield func(K, error) bool) {
				var key K
				if err := d.scanKeys(ctx, unsafe.Pointer(&key), func() bool { return yield(key, nil) }); err != nil {
					yield(key, err)
				}
			}
		}}
	}
	return newCache(d, cfg)
}

// newCache returns nil if the types or the name are unfit for a cache. Start then fails.
func newCache[K comparable, V any](d *declaration, cfg tiered.Config[K, V]) *tiered.Cache[K, V] {
	db := d.db
	cfg.Name, cfg.TTL, cfg.Limiter = d.name, cmp.Or(max(d.query.TTL, 0), db.cfg.TTL), d.limiter()
	cfg.L1, cfg.L2, cfg.Version = l1.Config{Memory: db.memory}, db.store, db.version
	cfg.AuditRate, cfg.Logger, cfg.Tracer = db.cfg.AuditRate, db.cfg.Logger, db.cfg.Tracer
	c, err := tiered.New(cfg)
	db.add(d, c, err)
	return c
}
