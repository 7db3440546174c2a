package table_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

// service is one process, with a cache of each kind.
type service struct {
	db     *table.DB
	posts  *tiered.Cache[int64, post]
	counts *tiered.Cache[int, int64]
	slugs  *tiered.Cache[int64, string]
}

func (w *world) startService(pool *sql.DB) service {
	w.t.Helper()
	return w.startServiceWith(pool, w.newStore())
}

func (w *world) startServiceWith(pool *sql.DB, store *l2.Store) service {
	w.t.Helper()
	s := service{db: w.openWith(pool, store)}
	s.posts = table.Row[int64, post](s.db, table.Query{Table: "posts", By: []string{"id"}, Filter: true})
	s.counts = table.Count[int](s.db, by("posts", "author_id"))
	s.slugs = table.Derive(s.db, "slugs", func(ctx context.Context, id int64) (string, error) {
		p, err := s.posts.Get(ctx, id)
		return p.Slug, err
	})
	w.start(s.db)
	redistest.Eventually(w.t, "the filter", func() bool { return s.posts.Stats().Filter.State == bloom.InSync })
	return s
}

// wantApart takes pools whose databases have the rows of createPosts.
func (w *world) wantApart(first service, pool *sql.DB) {
	w.t.Helper()
	for _, statement := range []string{"DELETE FROM posts WHERE id = 2", "UPDATE posts SET id = 9, slug = 'moved' WHERE id = 3", "UPDATE posts SET slug = 'other' WHERE id = 1"} {
		_, err := pool.Exec(statement)
		must(w.t, err)
	}
	hold(w.t, first.slugs, 1)
	hold(w.t, first.counts, 7)
	second := w.startService(pool)
	redistest.Eventually(w.t, "one of the two to have the other's filter", func() bool {
		a, b := first.posts.Stats().Filter, second.posts.Stats().Filter
		return a.State == bloom.InSync && b.State == bloom.InSync && strings.Contains(a.Problem+b.Problem, "another database")
	})
	for s, id := range map[service]int64{first: 2, second: 9} { // A filter lets the first key that it denies through.
		if found, err := s.posts.GetMany(w.t.Context(), []int64{100, id}); len(found) != 1 || err != nil {
			w.t.Errorf("Post %d is %v, %v.", id, found, err)
		}
	}
	want(w.t, second.slugs, 1, "other")
	want(w.t, second.counts, 7, 1)

	_, err := pool.Exec("DELETE FROM posts")
	must(w.t, err)
	must(w.t, second.db.Sync(w.t.Context()))
	want(w.t, second.counts, 7, 0)
	wantNone(w.t, second.slugs, 1)
	want(w.t, first.counts, 7, 2)
	want(w.t, first.slugs, 1, "one")
}

// wantShared checks that b gets from Redis what a has loaded.
func wantShared(tb testing.TB, a, b service) {
	tb.Helper()
	key := 1000
	redistest.Eventually(tb, "one process to find the other's entry", func() bool {
		key++
		_, _ = a.counts.Get(tb.Context(), key)
		got, err := b.counts.Lookup(tb.Context(), key)
		return err == nil && got.Source == tiered.SourceL2
	})
}

func TestTwoDatabasesOnOneRedisKeepTheirRowsApart(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		other := newWorld(t, w.Engine)
		w.createPosts()
		other.createPosts()
		first := w.startService(w.sql)
		w.wantApart(first, other.sql)
		wantShared(t, first, w.startService(w.connect(w.database)))
	})
}

// Both processes have both shards on one store, where two caches then have each name.
func TestDerivedValueIsCheckedAgainstItsOwnShard(t *testing.T) {
	t.Parallel()
	w, shard := newWorld(t, sqlite), newWorld(t, sqlite)
	w.createPosts()
	shard.createPosts()
	start := func() service {
		store := w.newStore()
		w.startServiceWith(w.sql, store)
		return w.startServiceWith(shard.sql, store)
	}
	a := start()
	key := int64(100)
	redistest.Eventually(t, "Redis to keep an absence", func() bool {
		key++
		wantNone(t, a.slugs, key)
		return w.redis.Client().Exists(t.Context(), fmt.Sprint("tc:db.slugs:", key)).Val() == 1
	})
	shard.write(a.db, fmt.Sprintf("INSERT INTO posts (id, slug, author_id) VALUES (%d, 'new', 7)", key))
	want(t, start().slugs, key, "new")
}
