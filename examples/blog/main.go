// Blog is a small service like Medium. caches.go declares its tables and its pages, and nothing
// in it invalidates anything. It has no logins, so anyone who can reach it can change any row.
//
// It is a module of its own. In its directory, this runs it on SQLite and an embedded Redis:
//
//	go run .
//
// Then, in another terminal:
//
//	curl -X PUT localhost:8080/users/1 -d email=Ann@example.com -d name=ann
//	curl -X PUT localhost:8080/articles/1 -d author_id=1 -d slug=hello -d title=Hello -d 'tags=go sql'
//	curl -X PUT localhost:8080/users/1/favourites/1
//	curl localhost:8080/pages/hello
//	curl localhost:8080/tags/go
//	curl localhost:8080/emails/ANN@example.com
//
// With -database, -replica and -redis it uses PostgreSQL and a real Redis. Start more instances
// with -listen, change rows with psql, or stop Redis.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
)

func main() {
	var cfg config
	flag.StringVar(&cfg.database, "database", "", "PostgreSQL's `URL`, or SQLite's file (default a temporary file)")
	flag.StringVar(&cfg.replica, "replica", "", "the `URL` of PostgreSQL's replica")
	flag.StringVar(&cfg.redis, "redis", "", "Redis's `URL` (default an embedded one)")
	listen := flag.String("listen", "localhost:8080", "the `address` to serve on")
	flag.Parse()

	if err := run(cfg, *listen); err != nil {
		log.Fatal(err)
	}
}

func run(cfg config, listen string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if cfg.database == "" {
		dir, err := os.MkdirTemp("", "blog")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		cfg.database = filepath.Join(dir, "blog.db")
		log.Printf("the database is %s", cfg.database)
	}
	if cfg.redis == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer embedded.Close()
		embedded.ClockTTL(true)
		cfg.redis = "redis://" + embedded.Addr()
	}
	b, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer b.close()

	server, failed := &http.Server{Addr: listen, Handler: b, ReadTimeout: 10 * time.Second}, make(chan error, 1)
	log.Printf("serving on %s", listen)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(drain)
}
