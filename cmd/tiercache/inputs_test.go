package main

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// builtFrom adds a cache whose values are those of inner, after it has read some other keys.
func (s service) builtFrom(name string, inner *tiered.Cache[string, string], others ...string) *tiered.Cache[string, string] {
	c := must(tiered.New(config{Name: name, TTL: time.Hour, L2: s.store, Logger: quiet, Load: func(ctx context.Context, key string) (string, error) {
		if _, err := inner.GetMany(ctx, others); err != nil {
			return "", err
		}
		return inner.Get(ctx, key)
	}}))
	s.t.Cleanup(func() { _ = c.Close() })
	noError(s.t, c.WaitReady(s.t.Context()))
	return c
}

func TestOldPageIsExplainedAndPurgedWithItsInputs(t *testing.T) {
	var row atomic.Value
	row.Store("old")
	server, orders, op := setUp(t, func(c *config) {
		c.Load = func(context.Context, string) (string, error) { return row.Load().(string), nil }
	})
	lists := orders.builtFrom("lists", orders.Cache, "a\nb", "gone")
	pages := orders.builtFrom("pages", lists)
	must(pages.Get(t.Context(), "1"))
	harness.AwaitStores(orders.Cache, lists, pages)
	row.Store("new")
	server.Do("DEL", "tc:orders:gone")
	op.run("inspect", "pages", "1").want(0, "State fresh", "Built from lists 1 value, fresh, loaded",
		`orders "a\nb" value, fresh`, "orders gone not in Redis", "orders 1 value, fresh, loaded", "--with-inputs")
	tree := decode[inputsJSON](op.run("inspect", "pages", "1", "--json"))
	if len(tree.Inputs) != 1 || len(tree.Inputs[0].Inputs) != 3 {
		t.Errorf("the tree is %+v", tree)
	}

	op.run("invalidate", "pages", "1", "--with-inputs").want(0, "Invalidated 1 key of pages", "4 inputs")
	redistest.Eventually(t, "the page to be new", func() bool { return must(pages.Get(t.Context(), "1")) == "new" })
	harness.AwaitStores(orders.Cache, lists, pages)

	noError(t, orders.Set(t.Context(), "1", "newer"))
	op.run("inspect", "lists", "1").want(0, "invalidated by an input that has changed", "orders 1 value, changed")
}

type inputsJSON struct{ Inputs []inputsJSON }
