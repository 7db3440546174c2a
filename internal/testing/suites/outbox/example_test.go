package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openShop returns a database with one order, and a store.
func openShop() (db *sql.DB, store *l2.Store, closeAll func()) {
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(5000)")
	check(err)
	_, err = db.ExecContext(context.Background(), "CREATE TABLE orders (id integer PRIMARY KEY, status text); INSERT INTO orders VALUES (42, 'paid')")
	check(err)
	server, err := miniredis.Run()
	check(err)
	store, err = l2.New(redis.NewClient(&redis.Options{Addr: server.Addr()}), l2.Config{Timeout: 5 * time.Second})
	check(err)
	return db, store, func() {
		_, _, _ = store.Close(), db.Close(), os.RemoveAll(dir)
		server.Close()
	}
}

func Example() {
	db, store, closeAll := openShop()
	defer closeAll()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	orders, err := tiered.New(tiered.Config[int64, string]{
		Name: "orders", TTL: time.Hour, L2: store,
		Load: func(ctx context.Context, id int64) (status string, err error) {
			err = db.QueryRowContext(ctx, "SELECT status FROM orders WHERE id = ?", id).Scan(&status)
			return status, err
		},
	})
	check(err)
	defer orders.Close()

	box, err := outbox.New(db, store, outbox.Config{Dialect: outbox.SQLite}) // Or Postgres, or MySQL.
	check(err)
	check(box.Install(ctx, outbox.Watch{Table: "orders", Cache: "orders", Key: []string{"id"}}))
	go box.Run(ctx) //nolint:errcheck // It ends only with ctx or the store.

	status, err := orders.Get(ctx, 42)
	fmt.Println(status, err)
	_, err = db.ExecContext(ctx, "UPDATE orders SET status = 'shipped'") // Nobody calls Invalidate.
	check(err)
	for status == "paid" {
		time.Sleep(10 * time.Millisecond)
		status, err = orders.Get(ctx, 42)
	}
	fmt.Println(status, err)
	// Output:
	// paid <nil>
	// shipped <nil>
}

func ExampleOutbox_Add() {
	db, store, closeAll := openShop()
	defer closeAll()
	ctx := context.Background()
	box, err := outbox.New(db, store, outbox.Config{Dialect: outbox.SQLite})
	check(err)
	check(box.Install(ctx)) // The tables, with no triggers.

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	_, err = tx.ExecContext(ctx, "UPDATE orders SET status = 'shipped' WHERE id = 42")
	check(err)
	check(box.Add(ctx, tx, outbox.Keys("orders", 42), outbox.Tags("order-lists", "user:7")))
	check(tx.Commit())

	stats, err := box.ReadStats(ctx)
	fmt.Println(stats.Backlog, err)
	// Output: 2 <nil>
}
