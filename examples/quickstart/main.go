// Quickstart is the README's first example: one declared table. It makes the file orders.db.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
)

type order struct{ Status string }

func main() {
	ctx := context.Background()
	pool := must(sql.Open("sqlite", "orders.db?_pragma=busy_timeout(5000)"))
	defer pool.Close()
	must(pool.Exec("CREATE TABLE IF NOT EXISTS orders (id integer PRIMARY KEY, status text)"))

	rdb := redis.NewClient(&redis.Options{Addr: cmp.Or(os.Getenv("REDIS_ADDR"), "localhost:6379")})
	store := must(l2.New(rdb, l2.Config{}))
	defer store.Close()
	db := must(table.Open(pool, store, table.Config{Dialect: outbox.SQLite})) // Or Postgres, or MySQL.
	defer db.Close()

	orders := table.Row[int64, order](db, table.Query{Table: "orders", By: []string{"id"}})
	check(db.Start(ctx))

	for _, status := range []string{"paid", "shipped"} {
		must(pool.Exec("REPLACE INTO orders VALUES (42, ?)", status)) // Any program may write.
		check(db.Sync(ctx))                                           // Only to read that at once.
		fmt.Println(orders.Get(ctx, 42))                              // {paid} <nil>, then {shipped} <nil>
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
