// Package guide is the service that docs/guide.md builds, on the tables of schema.sql in PostgreSQL.
package guide

import (
	"context"
	"database/sql"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

// Service is one process of the service. Any number of them can share a database and a Redis.
type Service struct {
	pool  *sql.DB
	store *l2.Store
	db    *table.DB

	users           *tiered.Cache[int64, User]
	byEmail         *tiered.Cache[string, User]
	posts           *tiered.Cache[int64, Post]
	latest, feeds   *tiered.Cache[int64, []Teaser]
	following       *tiered.Cache[int64, []int64]
	followers, tips *tiered.Cache[int64, int64]
}

// Open needs the database, but not Redis.
func Open(ctx context.Context, pool *sql.DB, rdb redis.UniversalClient) (*Service, error) {
	store, err := l2.New(rdb, l2.Config{Prefix: "blog"})
	if err != nil {
		return nil, err
	}
	db, err := table.Open(pool, store, table.Config{
		Dialect: outbox.Postgres,
		Limits:  limiter.Config{Rate: 500, MaxInFlight: 12},
	})
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	s := &Service{pool: pool, store: store, db: db}
	s.declare(db)
	if err := db.Start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close leaves the pool and Redis's client open.
func (s *Service) Close() error {
	return errors.Join(s.db.Close(), s.store.Close())
}
