// Package prices is a data-access layer with a hand-written loader and a filter.
package prices

import (
	"context"
	"database/sql"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// Prices reads and writes the table prices (sku, cents).
type Prices struct {
	db    *sql.DB
	cache *tiered.Cache[string, int64]
}

// Open puts a cache in front of db. Either of store and ceiling may be nil.
func Open(db *sql.DB, store *l2.Store, ceiling *limiter.Limiter) (p *Prices, err error) {
	p = &Prices{db: db}
	p.cache, err = tiered.New(tiered.Config[string, int64]{
		Name:     "prices",
		TTL:      time.Hour,
		LoadMany: p.load,
		L2:       store,
		Limiter:  ceiling,
		Bloom:    &bloom.Config[string]{Keys: p.skus},
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Get returns the price of sku in cents, or tiered.ErrNotFound.
func (p *Prices) Get(ctx context.Context, sku string) (int64, error) {
	return p.cache.Get(ctx, sku)
}

// Put sets the price of sku.
func (p *Prices) Put(ctx context.Context, sku string, cents int64) error {
	// A statement that its caller abandoned could commit after the invalidation.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, err := p.db.ExecContext(ctx, "REPLACE INTO prices VALUES (?, ?)", sku, cents)
	// An error does not prove that nothing was written, so invalidate either way.
	return errors.Join(err, p.cache.Invalidate(ctx, sku))
}

// Close stops the cache, and leaves the store and the database open.
func (p *Prices) Close() error { return p.cache.Close() }

func (p *Prices) load(ctx context.Context, skus []string) (map[string]int64, error) {
	args := make([]any, len(skus))
	for i, sku := range skus {
		args[i] = sku
	}
	query := "SELECT sku, cents FROM prices WHERE sku IN (?" + strings.Repeat(", ?", len(skus)-1) + ")"
	rows, err := p.db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	found := map[string]int64{}
	for rows.Next() {
		var sku string
		var cents int64
		if err := rows.Scan(&sku, &cents); err != nil {
			return nil, err
		}
		found[sku] = cents
	}
	return found, rows.Err()
}

func (p *Prices) skus(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		rows, err := p.db.QueryContext(ctx, "SELECT sku FROM prices")
		if err != nil {
			yield("", err)
			return
		}
		defer rows.Close()
		for rows.Next() {
			var sku string
			if err := rows.Scan(&sku); !yield(sku, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield("", err)
		}
	}
}
