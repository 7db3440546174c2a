package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/tiered"
)

// productKey has its fields in the order of the watches' columns. Each tenant has its own IDs.
type productKey struct {
	Tenant string
	ID     int64
}

type product struct {
	Name  string
	Cents int64
}

func (s *shop) loadProducts(ctx context.Context, keys []productKey) (map[productKey]product, error) {
	tenant := keys[0].Tenant // With Partition, a call has the keys of one tenant.
	ids := make([]int64, len(keys))
	for i, k := range keys {
		ids[i] = k.ID
	}
	rows, err := s.pool.Query(ctx, "SELECT id, name, cents FROM products WHERE tenant = $1 AND id = ANY($2)", tenant, ids)
	if err != nil {
		return nil, err
	}
	found := make(map[productKey]product, len(keys))
	var id int64
	var p product
	_, err = pgx.ForEachRow(rows, []any{&id, &p.Name, &p.Cents}, func() error {
		found[productKey{tenant, id}] = p
		return nil
	})
	return found, err
}

// setPrice invalidates nothing, since the table is watched and the middleware calls Sync.
func (s *shop) setPrice(ctx context.Context, key productKey, cents int64) error {
	// A statement that its caller abandoned could commit after that Sync.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	result, err := s.pool.Exec(ctx, "UPDATE products SET cents = $3 WHERE tenant = $1 AND id = $2", key.Tenant, key.ID, cents)
	if err == nil && result.RowsAffected() == 0 {
		return tiered.ErrNotFound
	}
	return err
}
