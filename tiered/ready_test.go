package tiered_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

// withBudget returns the Config of a cache whose limiter is the first member of a fleet on srv.
func withBudget(t *testing.T, srv *redistest.Server) (config, *l2.Store) {
	t.Helper()
	store, err := l2.New(srv.Client(), l2.Config{Timeout: forever, Logger: slog.New(slog.DiscardHandler)})
	noError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	budget, err := store.Limiter("db", limiter.Config{Rate: 1000, MaxInFlight: 100})
	noError(t, err)
	return config{Limiter: budget, Load: new(database).load}, store
}

func TestWaitReadyWaitsForAPartOfTheBudget(t *testing.T) {
	cfg, _ := withBudget(t, startRedis(t))
	c := open(t, cfg)
	wantError(t, c.WaitReady(cancelled(t)), context.Canceled, `its part of the budget "db"`)
	redistest.Eventually(t, "a part, which is more than the starting share", func() bool {
		noError(t, c.WaitReady(expiring(t, forever)))
		fleet := c.Stats().Limiter.Fleet
		if !fleet.Frozen && fleet.RateShare > 0 && fleet.RateShare < 0.5 { // A busy machine may miss a report.
			t.Fatalf("the cache is ready with a share of %v", fleet.RateShare)
		}
		return !fleet.Frozen
	})
}

func TestWaitReadyDoesNotWaitForABudgetThatCannotBeShared(t *testing.T) {
	for name, fault := range map[string]func(*l2.Store){
		"bypassed": func(store *l2.Store) { store.SetBypass(true) },
		"closed":   func(store *l2.Store) { _ = store.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			cfg, store := withBudget(t, startRedis(t))
			c := open(t, cfg)
			ready := inBackground(func() error { return c.WaitReady(expiring(t, time.Minute)) })
			fault(store)
			noError(t, <-ready)
		})
	}
}
