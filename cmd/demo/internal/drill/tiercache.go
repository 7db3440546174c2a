package drill

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/cmd/demo/internal/traffic"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// tieredCache is the order service's cache, with the scenario's TTLs.
type tieredCache struct {
	stage  *stage
	redis  *redis.Client
	shared *l2.Store
	cache  *tiered.Cache[int64, orders.Order]
	outbox sync.WaitGroup
}

func startTiercache(ctx context.Context, st *stage, r role) (instance, error) {
	t := &tieredCache{stage: st, redis: redis.NewClient(&redis.Options{Addr: st.redis.Addr(), Dialer: st.network.dial})}
	if err := t.open(ctx, r); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tieredCache) open(ctx context.Context, r role) (err error) {
	st, quiet := t.stage, slog.New(slog.DiscardHandler)
	if t.shared, err = l2.New(t.redis, l2.Config{Timeout: st.redisTimeout(r), Logger: quiet}); err != nil {
		return err
	}
	ceiling, err := t.limiter()
	if err != nil {
		return err
	}
	cfg := orders.CacheConfig(st.lab.db.Orders, t.shared, ceiling)
	cfg.LoadMany, cfg.Bloom.Keys, cfg.Logger = st.db.query, st.db.scan, quiet
	// The service's minute of revalidation stays when a drill shortens the TTL.
	cfg.TTL, cfg.StaleWhileRevalidate = st.ttl, cmp.Or(st.revalidate, time.Minute)
	if st.hotTTL > 0 {
		cfg.TTLFor = func(id int64, _ orders.Order) time.Duration { return st.ttlOf(id) }
	}
	if st.manualsBudget {
		cfg.Load, cfg.LoadMany, cfg.Bloom = st.db.queryOne, nil, nil
	}
	if r == filling {
		cfg.L1.Disabled, cfg.Bloom, cfg.Limiter = true, nil, nil
	}
	if t.cache, err = tiered.New(cfg); err != nil {
		return err
	}
	if st.manualsBudget {
		if err := t.runOutbox(ctx, quiet); err != nil || r == restarting {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	if err := t.cache.WaitReady(ctx); err != nil {
		return fmt.Errorf("waiting for the feed and the filter: %w", err)
	}
	return nil
}

func (t *tieredCache) limiter() (*limiter.Limiter, error) {
	st, maxWait := t.stage, t.stage.lab.scale.Deadline/2
	if st.manualsBudget {
		return t.shared.Limiter("orders-db", limiter.Config{Rate: budgetRate, Burst: budgetBurst, MaxInFlight: budgetSlots, MaxWait: maxWait})
	}
	return limiter.New(limiter.Config{Rate: ceilingRate / float64(st.instances), Burst: ceilingBurst / st.instances, MaxWait: maxWait})
}

// runOutbox lets the fleet count its members in the database. It runs until the store is closed.
func (t *tieredCache) runOutbox(ctx context.Context, log *slog.Logger) error {
	db := t.stage.lab.db
	box, err := outbox.New(db.Pool, t.shared, outbox.Config{Dialect: db.Dialect, Table: orders.OutboxTable, Logger: log})
	if err != nil {
		return err
	}
	if err := box.Install(ctx); err != nil {
		return err
	}
	t.outbox.Go(func() { _ = box.Run(context.WithoutCancel(ctx)) })
	return nil
}

func (t *tieredCache) read(ctx context.Context, id int64) (tiered.Result[orders.Order], error) {
	return t.cache.Lookup(ctx, id)
}

func (t *tieredCache) warm(ctx context.Context, n int) error {
	_, err := t.cache.Warm(ctx, traffic.First(n), tiered.WarmOptions{BatchSize: t.stage.warmBatch()})
	return err
}

func (t *tieredCache) breakers() (Breakers, bool) {
	stats := t.cache.Stats()
	return Breakers{Redis: stats.L2.Nodes[0].Breaker.State, Loader: stats.Breaker.State}, true
}

func (t *tieredCache) close() {
	if t.cache != nil {
		_ = t.cache.Close()
	}
	if t.shared != nil {
		_ = t.shared.Close()
	}
	t.outbox.Wait()
	_ = t.redis.Close()
}
