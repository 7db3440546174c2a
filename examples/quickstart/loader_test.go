package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// This is the README's second example.
func Example_loader() {
	ctx, pool, server := context.Background(), must(sql.Open("sqlite", ":memory:")), must(miniredis.Run())
	defer pool.Close()
	defer server.Close()
	pool.SetMaxOpenConns(1) // Each connection would have a database of its own.
	must(pool.Exec("CREATE TABLE orders (id integer PRIMARY KEY, status text)"))
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	store := must(l2.New(rdb, l2.Config{}))
	defer store.Close()

	orders := must(tiered.New(tiered.Config[int64, order]{
		Name: "orders", TTL: time.Hour, L2: store,
		Limiter: must(store.Limiter("orders-db", limiter.Config{Rate: 500})), // For all processes together.
		Load: func(ctx context.Context, id int64) (o order, err error) {
			err = pool.QueryRowContext(ctx, "SELECT status FROM orders WHERE id = ?", id).Scan(&o.Status)
			return o, err // sql.ErrNoRows is cached too.
		},
	}))
	defer orders.Close()

	for _, status := range []string{"paid", "shipped"} {
		must(pool.Exec("REPLACE INTO orders VALUES (42, ?)", status)) // Commit,
		check(orders.Invalidate(ctx, 42))                             // then invalidate.
		fmt.Println(orders.Get(ctx, 42))
	}
	// Output:
	// {paid} <nil>
	// {shipped} <nil>
}
