package table_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkHit compares a declared cache's hit in L1 with a hand-written one's.
func BenchmarkHit(b *testing.B) {
	w := newWorld(b, sqlite)
	w.createPosts()
	db := w.open()
	byID, bySlug := table.Row[int64, post](db, by("posts", "id")), table.Row[string, post](db, by("posts", "slug"))
	w.start(db)
	compareHits(b, w, byID, 1)
	compareHits(b, w, bySlug, "one")
}

func compareHits[K comparable](b *testing.B, w *world, declared *tiered.Cache[K, post], key K) {
	byHand, err := tiered.New(tiered.Config[K, post]{
		Name: fmt.Sprintf("%T", key), TTL: time.Hour, L2: w.newStore(),
		Load: func(context.Context, K) (post, error) { return post{1, "one", 7}, nil },
	})
	must(b, err)
	defer byHand.Close()
	for i, c := range []*tiered.Cache[K, post]{byHand, declared} {
		b.Run(fmt.Sprintf("%T/%s", key, []string{"by hand", "declared"}[i]), func(b *testing.B) {
			hold(b, c, key)
			b.ReportAllocs()
			for ctx := b.Context(); b.Loop(); {
				if _, err := c.Get(ctx, key); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
