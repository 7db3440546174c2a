package main

import (
	"math"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

func TestBudgetIsShownOverriddenAndReset(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	op, own := operator{t: t, url: server.Addr()}, limiter.Limits{Rate: 500, Burst: 100, MaxInFlight: 12}
	op.run("budget").want(0, "No budget is in use")
	op.run("budget", "--json").want(0, `{"budgets":[]}`)

	var ceiling *limiter.Limiter
	for range 2 {
		store := must(l2.New(server.Client(), l2.Config{Logger: quiet}))
		t.Cleanup(func() { _ = store.Close() })
		ceiling = must(store.Limiter("db", limiter.Config{Rate: own.Rate, MaxInFlight: own.MaxInFlight}))
		must(store.Limiter("unlimited", limiter.Config{Rate: math.Inf(1)}))
	}
	orders := startService(t, server.Client(), "orders", func(c *config) { c.Limiter = ceiling })
	redistest.Eventually(t, "two equal shares, and a load", func() bool {
		_ = orders.Invalidate(t.Context(), "1")
		_, _ = orders.Get(t.Context(), "1")
		b := decode[budgetList](op.run("budget", "--json")).Budgets
		return len(b) == 2 && len(b[0].Members) == 2 && b[0].Members[0].RateShare == 0.475 && b[0].Members[1].SlotShare > 0.4 &&
			b[0].Members[0].LoadRate+b[0].Members[1].LoadRate > 0
	})
	op.run("budget", "db").want(0, "Members 2 In force rate 500/s, burst 100, max in flight 12, for 2 members Override none", "SHARE OF RATE")

	await := func(want limiter.Limits) {
		t.Helper()
		redistest.Eventually(t, "the members to follow", func() bool {
			return ceiling.Stats().Fleet.Budget == want && strings.Contains(op.run("budget", "show", "db").stdout, limits(want).String()+", for 2")
		})
	}
	op.run("budget", "override", "db", "--max-in-flight=4").want(0, "is now: max in flight 4. It was: none.")
	op.run("budget", "override", "db", "--rate=0.5").want(0, "is now: rate 0.5/s, max in flight 4.")
	await(limiter.Limits{Rate: 0.5, Burst: 100, MaxInFlight: 4})
	op.run("budget", "reset", "db").want(0, "is now: none.")
	await(own)

	op.run("budget", "override", "bd", "--rate=1").want(1, "The budgets are: db, unlimited.")
	op.run("budget", "override", "db").want(2, "--rate")
	for _, bad := range []string{"--rate=0", "--rate=NaN", "--rate=Inf", "--burst=-1", "--max-in-flight=0"} {
		op.run("budget", "override", "db", bad).want(2, "more than 0")
	}
	server.Do("CONFIG", "SET", "min-replicas-to-write", 1)
	op.run("budget", "override", "db", "--rate=1").want(1, "the change was not confirmed", "overriding the limits", "run the command again")
}
