package main

import (
	"context"
	"database/sql"
	_ "embed"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
)

//go:embed schema.sql
var schema string

type config struct {
	// database is PostgreSQL's URL or SQLite's file. replica is for PostgreSQL, and may be empty.
	database, replica, redis string
	logger                   *slog.Logger
}

type blog struct {
	caches
	http.Handler
	sql      *sql.DB
	isSQLite bool
	store    *l2.Store
	db       *table.DB
	closers  []io.Closer
}

func open(ctx context.Context, cfg config) (*blog, error) {
	b := &blog{isSQLite: !strings.HasPrefix(cfg.database, "postgres")}
	if err := b.start(ctx, cfg); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *blog) start(ctx context.Context, cfg config) (err error) {
	tables := table.Config{Dialect: outbox.Postgres, Logger: cfg.logger}
	if b.isSQLite {
		tables.Dialect = outbox.SQLite
	}
	if b.sql, err = b.connect(cfg.database); err != nil {
		return err
	}
	if cfg.replica != "" {
		if tables.Replica, err = b.connect(cfg.replica); err != nil {
			return err
		}
	}
	if _, err := b.sql.ExecContext(ctx, "SELECT 1 FROM follows LIMIT 0"); err != nil {
		if _, err := b.sql.ExecContext(ctx, schema); err != nil {
			return err
		}
	}
	options, err := redis.ParseURL(cfg.redis)
	if err != nil {
		return err
	}
	client := redis.NewClient(options)
	b.closers = append(b.closers, client)
	if b.store, err = l2.New(client, l2.Config{Logger: cfg.logger}); err != nil {
		return err
	}
	b.closers = append(b.closers, b.store)

	if b.db, err = table.Open(b.sql, b.store, tables); err != nil {
		return err
	}
	b.closers = append(b.closers, b.db)
	b.declare(b.db)
	showOwnWrites, err := fresh.Middleware(fresh.Config{Sync: b.db.Sync})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	b.handleReads(mux)
	b.handleWrites(mux)
	b.Handler = showOwnWrites(mux)
	return b.db.Start(ctx)
}

func (b *blog) connect(address string) (*sql.DB, error) {
	driver := "pgx"
	if b.isSQLite {
		driver, address = "sqlite", "file:"+address+"?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)&_pragma=synchronous(normal)&_pragma=foreign_keys(on)"
	}
	pool, err := sql.Open(driver, address)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(80) // That leaves some for writes when the fleet's 64 loads all run here.
	pool.SetMaxIdleConns(16)
	b.closers = append(b.closers, pool)
	return pool, nil
}

func (b *blog) close() {
	for _, c := range slices.Backward(b.closers) {
		_ = c.Close()
	}
}
