package tiered_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/tiercache/tiercache/tiered"
)

type grants struct {
	rights []string
	limits map[string]int
}

func newGrants() *grants {
	return &grants{append(make([]string, 0, 8), "read", "write", "list"), map[string]int{"a": 1}}
}

func (g *grants) spoil() {
	g.rights[0], g.limits["a"] = "spoilt", 2
	g.rights = append(g.rights, "delete")
}

func TestEachCallerGetsItsOwnValue(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[int, *grants]) *tiered.Cache[int, *grants]) {
		loaded, given, ctx := newGrants(), newGrants(), t.Context()
		load := func(ctx context.Context) (*grants, error) { return loaded, ctx.Err() }
		c := with(tiered.Config[int, *grants]{Load: func(ctx context.Context, _ int) (*grants, error) { return load(ctx) }})
		noError(t, errorOf(c.Get(ctx, 1)))
		noError(t, c.Set(ctx, 2, given))
		loaded.spoil()
		given.spoil()
		for key := 1; key <= 2; key++ {
			for name, read := range map[string]func() *grants{
				"Get":       func() *grants { g, _ := c.Get(ctx, key); return g },
				"GetStrict": func() *grants { g, _ := c.GetStrict(ctx, key); return g },
				"GetOrLoad": func() *grants { g, _ := c.GetOrLoad(ctx, key, load); return g },
				"GetMany":   func() *grants { m, _ := c.GetMany(ctx, []int{key}); return m[key] },
				"Lookup":    func() *grants { res, _ := c.Lookup(ctx, key); return res.Value },
				"Peek":      func() *grants { res, _ := c.Peek(ctx, key); return res.Value },
			} {
				read().spoil()
				equal(t, name, fmt.Sprint(read()), fmt.Sprint(newGrants()))
			}
		}
	})
}

func TestHitCopiesNothingIfValuesAreSharedOrFlat(t *testing.T) {
	shared := open(t, tiered.Config[int, *grants]{Shared: true, Load: func(context.Context, int) (*grants, error) { return newGrants(), nil }})
	flat := open(t, tiered.Config[int, slot]{Load: func(context.Context, int) (slot, error) { return slot{Room: "a"}, nil }})
	equal(t, "allocations", testing.AllocsPerRun(1000, func() {
		_, _ = shared.Get(context.Background(), 1)
		_, _ = flat.Get(context.Background(), 1)
	}), 0)
}

func TestValueThatCannotBeStoredIsAnsweredFromThisProcess(t *testing.T) {
	type job struct {
		Steps []string
		Run   func() int
	}
	srv, cfg := startRedis(t), tiered.Config[int, job]{Load: func(_ context.Context, key int) (job, error) {
		return job{[]string{"a"}, func() int { return key }}, nil
	}}
	a, b := join(t, srv, cfg), join(t, srv, cfg)
	want := func(p process[int, job], key, result int, source tiered.Source) {
		t.Helper()
		res, err := p.Lookup(t.Context(), key)
		noError(t, err)
		equal(t, "the read", [3]any{res.Value.Steps[0], res.Value.Run(), res.Source}, [3]any{"a", result, source})
		res.Value.Steps[0] = "spoilt"
	}
	want(a, 1, 1, tiered.SourceLoader)
	want(a, 1, 1, tiered.SourceL1)
	want(b, 1, 1, tiered.SourceLoader)
	equal(t, "entries in Redis", entriesIn(srv), 0)
	noError(t, a.Set(t.Context(), 1, job{[]string{"a"}, func() int { return 9 }}))
	want(a, 1, 9, tiered.SourceL1)
	equal(t, "Unstorable", a.Stats().Unstorable, 2)
	wantWarning(t, a.Stats(), "Run", "function", "stays in this process")

	withoutRedis := open(t, cfg)
	noError(t, errorOf(withoutRedis.Get(t.Context(), 1)))
	wantNoWarning(t, withoutRedis.Stats())
}
