package main

import (
	"context"
	"encoding/json"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
	"github.com/tiercache/tiercache/tiered"
)

// database is this process's copy of the test's rows.
type database[K comparable, V any] struct {
	parseKey     func(string) (K, error)
	rows         atomic.Pointer[map[K]row[V]] // The map is replaced, never changed.
	hold         sync.RWMutex                 // Loads cannot return while it is locked.
	loads, scans atomic.Int64
}

type row[V any] struct {
	value V
	tags  []string
}

func (db *database[K, V]) setRows(given map[string]protocol.Row) error {
	rows := map[K]row[V]{}
	for text, g := range given {
		key, err := db.parseKey(text)
		if err != nil {
			return err
		}
		r := row[V]{tags: g.Tags}
		if err := json.Unmarshal(g.Value, &r.value); err != nil {
			return err
		}
		rows[key] = r
	}
	db.rows.Store(&rows)
	return nil
}

func (db *database[K, V]) row(key K) (row[V], bool) {
	r, found := (*db.rows.Load())[key]
	return r, found
}

// load counts itself after it has read the row. So a test that has seen the count
// rise knows that a later change of the row will not be in this load.
func (db *database[K, V]) load(_ context.Context, key K) (V, error) {
	r, found := db.row(key)
	db.loads.Add(1)
	db.hold.RLock()
	defer db.hold.RUnlock()
	if !found {
		return r.value, tiered.ErrNotFound
	}
	return r.value, nil
}

func (db *database[K, V]) tags(key K, _ V) []string {
	r, _ := db.row(key)
	return r.tags
}

func (db *database[K, V]) keys(context.Context) iter.Seq2[K, error] {
	db.scans.Add(1)
	return func(yield func(K, error) bool) {
		for key := range *db.rows.Load() {
			if !yield(key, nil) {
				return
			}
		}
	}
}
