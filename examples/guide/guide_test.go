//go:build databases && linux

package guide

import (
	"database/sql"
	_ "embed"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/prometheus/client_golang/prometheus"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

//go:embed schema.sql
var schema string

func TestMain(m *testing.M) { dbtest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start gives a service two users, of whom the second follows the first.
func start(t *testing.T, pool *sql.DB) *Service {
	t.Helper()
	dbtest.Exec(t, pool, schema, "INSERT INTO users VALUES (1, 'ann@x', 'Ann'), (2, 'bob@x', 'Bob')", "INSERT INTO follows VALUES (2, 1)")
	s, err := Open(t.Context(), pool, redistest.Start(t).Client())
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func TestEveryCacheFollowsWritesByPgx(t *testing.T) {
	ctx := t.Context()
	pgxPool, err := pgxpool.New(ctx, dbtest.NewPostgres(t).DSN())
	check(t, err)
	t.Cleanup(pgxPool.Close)
	pool := stdlib.OpenDBFromPool(pgxPool)
	s := start(t, pool)
	write := func(statements string) {
		t.Helper()
		_, err := pgxPool.Exec(ctx, statements)
		check(t, err)
		check(t, s.db.Sync(ctx))
	}
	want := func(followers, tips int64, titles ...string) {
		t.Helper()
		feed, err := s.feeds.Get(ctx, 2)
		if err != nil || !slices.EqualFunc(feed, titles, func(p Teaser, title string) bool { return p.Title == title }) {
			t.Errorf("The feed is %v, %v; want %v.", feed, err, titles)
		}
		if got, err := s.followers.Get(ctx, 1); got != followers || err != nil {
			t.Errorf("There are %d followers, %v; want %d.", got, err, followers)
		}
		if got, err := s.tips.Get(ctx, 1); got != tips || errors.Is(err, tiered.ErrNotFound) != (tips == 0) {
			t.Errorf("The tips are %d, %v; want %d.", got, err, tips)
		}
	}

	want(1, 0)
	write(`INSERT INTO posts VALUES (1, 1, 'Old', '', '2020-01-01'), (2, 1, 'New', '', '2021-01-01'), (3, 1, 'Draft', '', NULL);
		INSERT INTO tips VALUES (1, 1, 50), (2, 1, 25)`)
	want(1, 75, "New", "Old")
	posts, err := s.posts.GetMany(ctx, []int64{1, 3, 4})
	if err != nil || len(posts) != 2 || !posts[1].PublishedAt.Valid || posts[3].PublishedAt.Valid || posts[3].AuthorID != 1 {
		t.Errorf("The posts are %+v, %v.", posts, err)
	}
	write("DELETE FROM follows; DELETE FROM tips WHERE id = 1")
	want(0, 25)
}

func TestRowFollowsAWriteByGORM(t *testing.T) {
	ctx := t.Context()
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: dbtest.NewPostgres(t).Open(t)}))
	check(t, err)
	pool, err := orm.DB()
	check(t, err)
	s := start(t, pool)
	for _, name := range []string{"Anne", "Anna"} {
		check(t, orm.Model(&User{ID: 1}).Update("name", name).Error)
		check(t, s.db.Sync(ctx))
		if user, err := s.users.Get(ctx, 1); user.Name != name || err != nil {
			t.Errorf("The user is %+v, %v; want %s.", user, err, name)
		}
	}
}

func TestRequestsSeeTheirWrites(t *testing.T) {
	s := start(t, dbtest.NewPostgres(t).Open(t))
	handler, err := s.Handler()
	check(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", handler)
	s.Monitor(prometheus.NewRegistry(), mux)
	for _, step := range []struct {
		method, target string
		status         int
		body           string
	}{
		{"GET", "/users/ANN@x", http.StatusOK, `"Ann"`},
		{"PUT", "/users/ann@x?name=Anne", http.StatusNoContent, ""},
		{"GET", "/users/ANN@x", http.StatusOK, `"Anne"`},
		{"GET", "/users/eve@x", http.StatusNotFound, ""},
		{"GET", "/debug/cache", http.StatusOK, ""},
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(step.method, step.target, nil))
		if w.Code != step.status || !strings.Contains(w.Body.String(), step.body) {
			t.Errorf("%s %s gives %d %.200s; want %d %s.", step.method, step.target, w.Code, w.Body, step.status, step.body)
		}
	}
}
