package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log"
	"net/http"
	"slices"
	"time"

	"github.com/exaring/otelpgx"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/tiercache/tiercache/fresh"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tracing"
)

// The outbox knows a cache only by its name.
const (
	productsCache = "shop.products"
	sellersCache  = "shop.sellers"
)

// The pages need no watch. Each ends with the product and the seller that it was built from.
var watches = []outbox.Watch{
	{Table: "products", Cache: productsCache, Key: []string{"tenant", "id"}},
}

type config struct {
	databaseURL, redisURL string
	traces                trace.TracerProvider
	store                 l2.Config
	prepareStmt           bool // GORM's option of that name.
}

// shop is one instance of the service. Any number of them can share a database and a Redis.
type shop struct {
	config
	pool *pgxpool.Pool
	db   *sql.DB // The same pool, for GORM and the outbox.
	orm  *gorm.DB
	box  *outbox.Outbox

	showOwnWrites func(http.Handler) http.Handler

	products *tiered.Cache[productKey, product]
	sellers  *tiered.Cache[string, seller]
	pages    *tiered.Cache[productKey, string]

	opened []io.Closer
}

// open needs the database, but not Redis. The caller must run s.box.
func open(ctx context.Context, cfg config) (_ *shop, err error) {
	s := &shop{config: cfg}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if err := s.openDatabase(ctx); err != nil {
		return nil, err
	}
	store, err := s.openStore()
	if err != nil {
		return nil, err
	}
	if err := s.openCaches(store); err != nil {
		return nil, err
	}
	s.box, err = outbox.New(s.db, store, outbox.Config{Dialect: outbox.Postgres})
	if err != nil {
		return nil, err
	}
	if s.showOwnWrites, err = fresh.Middleware(fresh.Config{Sync: s.box.Sync}); err != nil {
		return nil, err
	}
	if err := s.box.Install(ctx, watches...); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *shop) openDatabase(ctx context.Context) error {
	poolConfig, err := pgxpool.ParseConfig(s.databaseURL)
	if err != nil {
		return err
	}
	poolConfig.MaxConns = 16 // Room for the budget's loads, and for writes and the outbox.
	poolConfig.ConnConfig.Tracer = otelpgx.NewTracer(otelpgx.WithTracerProvider(s.traces))
	if s.pool, err = pgxpool.NewWithConfig(ctx, poolConfig); err != nil {
		return err
	}
	s.db = stdlib.OpenDBFromPool(s.pool)
	s.opened = append(s.opened, s.db)
	s.orm, err = gorm.Open(postgres.New(postgres.Config{Conn: s.db}), &gorm.Config{
		PrepareStmt:    s.prepareStmt,
		TranslateError: true,
		Logger:         logger.Discard, // The default logs each missing row.
	})
	return err
}

func (s *shop) openStore() (*l2.Store, error) {
	options, err := redis.ParseURL(s.redisURL)
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(options)
	s.opened = append(s.opened, client)
	store, err := l2.New(client, s.store)
	if err != nil {
		return nil, err
	}
	s.opened = append(s.opened, store)
	return store, nil
}

func (s *shop) openCaches(store *l2.Store) error {
	// These figures are for all the instances together.
	budget, err := store.Limiter("shop-db", limiter.Config{Rate: 500, MaxInFlight: 12})
	if err != nil {
		return err
	}
	tracer := tracing.New(tracing.Config{Provider: s.traces})

	s.products, err = tiered.New(tiered.Config[productKey, product]{
		Name: productsCache, TTL: time.Hour, L2: store, Limiter: budget, Tracer: tracer,
		LoadMany:  s.loadProducts,
		Partition: func(k productKey) string { return k.Tenant },
	})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.products)

	s.sellers, err = tiered.New(tiered.Config[string, seller]{
		Name: sellersCache, TTL: time.Hour, L2: store, Limiter: budget, Tracer: tracer,
		Load:       s.loadSeller,
		IsNotFound: func(err error) bool { return errors.Is(err, gorm.ErrRecordNotFound) },
		Partition:  func(tenant string) string { return tenant },
	})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.sellers)

	// A page only reads caches, so it takes nothing from the database's budget.
	s.pages, err = tiered.New(tiered.Config[productKey, string]{
		Name: "shop.pages", TTL: time.Hour, L2: store, Tracer: tracer,
		Load:      s.renderPage,
		Partition: func(k productKey) string { return k.Tenant },
	})
	if err != nil {
		return err
	}
	s.opened = append(s.opened, s.pages)
	return nil
}

// close goes backwards: the caches, the store, Redis's client, and the database.
func (s *shop) close() {
	for _, c := range slices.Backward(s.opened) {
		if err := c.Close(); err != nil {
			log.Print(err)
		}
	}
	if s.pool != nil {
		s.pool.Close()
	}
}
