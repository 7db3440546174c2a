// Shop is a small multi-tenant shop on PostgreSQL. It reads products with pgx and sellers
// with GORM, and caches each product's page over both. It has no logins, so anyone who
// can reach it can change any tenant's rows.
//
// It is a module of its own. With PostgreSQL and Redis running, in its directory:
//
//	createdb shop
//	psql shop -f schema.sql
//	go run . -database postgres:///shop -redis redis://localhost:6379
//
// Then, in another terminal:
//
//	curl localhost:8080/tea/products/1
//	curl localhost:8080/tea/products/1 -d cents=400 -L -b ''
//	curl localhost:8080/tea -d title=Leaves
//	psql shop -c "UPDATE products SET name = 'Darjeeling' WHERE tenant = 'tea' AND id = 1"
//	curl localhost:8080/tea/products/1
//
// Start more instances with -listen, stop Redis, or add -trace to print the spans.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/sync/errgroup"
)

func main() {
	var cfg config
	flag.StringVar(&cfg.databaseURL, "database", "postgres:///shop", "PostgreSQL's `URL`")
	flag.StringVar(&cfg.redisURL, "redis", "redis://localhost:6379", "Redis's `URL`")
	listen := flag.String("listen", "localhost:8080", "the `address` to serve on")
	printSpans := flag.Bool("trace", false, "print spans to standard output")
	flag.Parse()

	if err := run(cfg, *listen, *printSpans); err != nil {
		log.Fatal(err)
	}
}

func run(cfg config, listen string, printSpans bool) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	traces := sdktrace.NewTracerProvider()
	defer func() { _ = traces.Shutdown(context.Background()) }()
	if printSpans {
		exporter, err := stdouttrace.New()
		if err != nil {
			return err
		}
		traces.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter))
	}
	cfg.traces = traces

	s, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer s.close()

	server := &http.Server{Addr: listen, Handler: s.handler(), ReadTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.box.Run(ctx) })
	group.Go(func() error {
		log.Printf("serving on %s", listen)
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		drain, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return server.Shutdown(drain)
	})
	return group.Wait()
}
