package table_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func Example() {
	type (
		User struct{ Name string }
		Post struct{ Title string }
	)
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sql.Open("sqlite", "file:"+filepath.Join(dir, "blog.db")+"?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)")
	check(err)
	defer pool.Close()
	_, err = pool.Exec(`CREATE TABLE users (id integer PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ann');
		CREATE TABLE posts (id integer PRIMARY KEY, author_id integer, title text)`)
	check(err)
	server, err := miniredis.Run()
	check(err)
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	store, err := l2.New(client, l2.Config{})
	check(err)
	defer store.Close()

	db, err := table.Open(pool, store, table.Config{Dialect: outbox.SQLite}) // Or Postgres, or MySQL.
	check(err)
	defer db.Close()

	users := table.Row[int64, User](db, table.Query{Table: "users", By: []string{"id"}})
	posts := table.List[int64, Post](db, table.Query{Table: "posts", By: []string{"author_id"}, OrderBy: "id DESC", Limit: 20})
	profiles := table.Derive(db, "profiles", func(ctx context.Context, id int64) (string, error) {
		user, err := users.Get(ctx, id)
		if err != nil {
			return "", err
		}
		latest, err := posts.Get(ctx, id)
		return fmt.Sprint(user.Name, " wrote ", latest), err
	})
	check(db.Start(ctx))

	fmt.Println(profiles.Get(ctx, 1))
	_, err = pool.Exec("INSERT INTO posts VALUES (1, 1, 'Hello')")
	check(err)
	check(db.Sync(ctx))
	fmt.Println(profiles.Get(ctx, 1))
	// Output:
	// Ann wrote [] <nil>
	// Ann wrote [{Hello}] <nil>
}
