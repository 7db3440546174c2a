package main

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite" // The outbox's database.

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// flood is a member of a budget that loads as much as it may.
type flood struct {
	limiter *limiter.Limiter
	ended   atomic.Bool

	mu    sync.Mutex
	loads []time.Time
}

func (f *flood) begin(ctx context.Context, store *l2.Store, dsn string) (err error) {
	f.limiter, err = store.Limiter("db", limiter.Config{Rate: protocol.Rate, Burst: protocol.Burst, MaxInFlight: protocol.MaxInFlight})
	if err != nil {
		return err
	}
	cache, err := tiered.New(tiered.Config[int, int]{Name: "flood", TTL: time.Minute, Limiter: f.limiter, Load: f.load})
	if err := errors.Join(err, runOutbox(ctx, store, dsn)); err != nil {
		return err
	}
	for range 2 * protocol.MaxInFlight {
		go func() {
			for !f.ended.Load() {
				if _, err := cache.Get(context.WithoutCancel(ctx), rand.Int()); err != nil {
					time.Sleep(50 * time.Millisecond)
				}
			}
		}()
	}
	return nil
}

func runOutbox(ctx context.Context, store *l2.Store, dsn string) error {
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		return err
	}
	box, err := outbox.New(db, store, outbox.Config{Dialect: outbox.SQLite})
	if err != nil {
		return err
	}
	if err := box.Install(ctx); err != nil {
		return err
	}
	go box.Run(context.WithoutCancel(ctx)) //nolint:errcheck // It runs until the process ends.
	return nil
}

func (f *flood) load(context.Context, int) (int, error) {
	f.mu.Lock()
	f.loads = append(f.loads, time.Now())
	f.mu.Unlock()
	time.Sleep(protocol.LoadTime)
	return 0, nil
}

func (f *flood) state() protocol.FloodState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return protocol.FloodState{RateShare: f.limiter.Stats().Fleet.RateShare, Loads: slices.Clone(f.loads)}
}
