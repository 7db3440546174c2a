package table_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

type color int

func (c color) MarshalText() ([]byte, error) { return []byte("red"), nil }
func (c *color) UnmarshalText([]byte) error  { return nil }

func TestStartNamesEveryMistakeInOneError(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		w.exec("CREATE VIEW drafts AS SELECT * FROM posts", "CREATE TABLE events (id integer PRIMARY KEY, due timestamp)")
		db := w.open()
		var lines [][]string
		expect := func(_ any, parts ...string) { lines = append(lines, parts) }
		expect(table.Count[int](db, by("post", "id")), `Count of "post" by id`, "no such table")
		expect(table.Count[int](db, by("drafts", "id")), `"drafts"`, "view")
		expect(table.Count[int](db, by("posts", "author")), `no column "author"`)
		expect(table.Count[string](db, by("posts", "score")), `"score"`, "type string")
		expect(table.Count[int](db, by("posts", "slug")), `"slug"`, "type int")
		expect(table.Count[float64](db, by("posts", "views")), "float64")
		expect(table.Count[time.Time](db, by("events", "due")), "time.Time")
		expect(table.Count[color](db, by("events", "id")), "MarshalText")
		expect(table.Count[int](db, by("posts", "id", "score")), "has 1 parts, and By has 2")
		expect(table.Count[struct{ AuthorID, Score int }](db, by("posts", "score", "author_id")), "field AuthorID", "order")
		expect(table.Count[struct{ Author, Views int }](db, by("posts", "views", "author_id")), "field Author ", "order")
		type tagged struct {
			A int `db:"views"`
			B int `db:"score"`
		}
		expect(table.Count[tagged](db, by("posts", "score", "views")), "field views", "order")
		type model struct {
			SLA struct{ Hours int } `gorm:"serializer:json"`
		}
		expect(table.Row[int, model](db, by("posts", "id")), "field SLA")
		expect(table.List[int, post](db, table.Query{Table: "posts", By: []string{"id"}, OrderBy: "2 DESC, score"}), "names no column")
		if w.dialect != outbox.SQLite { // It may keep a time as a number.
			expect(table.Row[int, struct{ Due int64 }](db, by("events", "id")), "field Due")
		}
		expect(table.Count[int](db, table.Query{}), "Table is empty")
		expect(table.Row[int, post](db, by("posts", "author_id")), `Row of "posts" by author_id`, "unique")
		expect(table.Row[int, struct{ Titel string }](db, by("posts", "id")), `"titel"`, "field Titel")
		expect(table.Row[int, struct{ Slug int }](db, by("posts", "id")), `"slug"`, "field Slug")
		expect(table.List[int, int](db, by("posts", "id")), "Columns must name")
		expect(table.List[int, post](db, table.Query{Table: "posts", By: []string{"id"}, Limit: 5}), "needs an OrderBy")
		expect(table.List[int, post](db, table.Query{Table: "posts", By: []string{"id"}, OrderBy: "score, " + w.pick("random()", "rand()", "random()")}), "OrderBy calls ran")
		expect(table.Derive[int, int](db, "no spaces", nil), "no spaces", "load is nil")
		table.Count[int](db, by("posts", "id"))
		expect(table.Count[int](db, by("posts", "id")), "declared twice")
		for i, c := range [][2]string{
			{"due < CURRENT_TIMESTAMP", "the time"},
			{"due < now()", "the time"},
			{w.pick("due < 'today'", "due < curdate()", "due < datetime('now')"), "the time"},
			{w.pick("due < timestamp 'now'", "id < unix_timestamp()", "due < date()"), "the time"},
			{"id IN (SELECT id FROM posts)", "subquery"},
			{"id IN posts", `"posts"`},
			{"posts.id = 1", `"posts"`},
			{"is_allowed(id)", "calls is_allowed"},
			{"id = " + w.pick("$1", "?", "?"), "parameter"},
			{"id = 1) OR (id = 2", "stray )"},
			{"id = 1 -- note", "comment"},
			{"id = = 1", "query fails"},
		} {
			name := fmt.Sprint("where", i)
			expect(table.Count[int](db, table.Query{Name: name, Table: "events", By: []string{"id"}, Where: c[0]}), `"`+name+`"`, c[1])
		}
		w.exec("CREATE TABLE tasks (id integer, status varchar(9), due timestamp)")
		table.Count[int](db, table.Query{Name: "good", Table: "tasks", By: []string{"id"}, Where: "status = 'today' AND due IS NULL"})
		good := table.Row[int, post](db, table.Query{Name: "good", Table: "posts", By: []string{"id"}, Where: "slug <> 'now; -- select'"})

		err := db.Start(t.Context())
		for _, parts := range lines {
			wantLine(t, err, parts...)
		}
		if strings.Contains(fmt.Sprint(err), `"good"`) {
			t.Errorf("A right declaration is blamed:\n%v", err)
		}
		_, err = good.Get(t.Context(), 1)
		wantLine(t, err, "Start")
		if _, err := w.sql.Exec("SELECT 1 FROM tiercache_outbox"); err == nil {
			t.Error("Start has changed the schema although it failed.")
		}
	})
}

func TestRowNeedsAnIndexThatFitsItsFoldAndItsWhere(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE users (id integer PRIMARY KEY, email " + w.pick("text", "varchar(50) COLLATE utf8mb4_bin", "text") + " UNIQUE, name varchar(50), state varchar(9), site integer, UNIQUE (site, name))")
		start := func(q table.Query) error {
			db := w.open()
			defer db.Close()
			table.Row[string, int](db, ids(q))
			return db.Start(t.Context())
		}
		folded := table.Query{Table: "users", By: []string{"email"}, Fold: true}
		named := func(where string) table.Query { return table.Query{Table: "users", By: []string{"name"}, Where: where} }
		wantLine(t, start(folded), "unique", "lower(")
		wantLine(t, start(named("site = 1 OR site = 2")), "unique")
		must(t, start(named("site = 1 AND id > 0")))
		if w.Name != "MariaDB" { // It has no index on an expression.
			w.exec("CREATE UNIQUE INDEX any_case ON users ((lower(email)))")
			must(t, start(folded))
		}
		if w.dialect != outbox.MySQL {
			w.exec("CREATE UNIQUE INDEX live ON users (name) WHERE state != 'gone' AND site IS NOT NULL")
			wantLine(t, start(named("state <> 'gone'")), "index live", "site is not null")
			wantLine(t, start(named("state <> 'gone' AND site IS NOT NULL OR id = 1")), "unique")
			must(t, start(named("(site IS NOT NULL) AND id > 0 AND state <> 'gone'")))
		}
	})
}

func TestProcessesStartAtOnceAndShareTheirCachesAndTriggers(t *testing.T) {
	onEach(t, allEngines, func(t *testing.T, w *world) {
		w.createPosts()
		var fleet []*table.DB
		var caches []*tiered.Cache[int64, post]
		var starting errgroup.Group
		for i := range 4 {
			db := w.open()
			if i%2 == 0 {
				table.Count[int](db, by("posts", "author_id"))
			}
			fleet, caches = append(fleet, db), append(caches, table.Row[int64, post](db, by("posts", "id")))
			if i%2 == 1 {
				table.Count[int](db, by("posts", "author_id"))
			}
		}
		for _, db := range fleet {
			starting.Go(func() error { return db.Start(t.Context()) })
		}
		must(t, starting.Wait())
		if installed, err := fleet[0].Outbox().Installed(t.Context()); err != nil || len(installed) != 1 {
			t.Errorf("The triggers are %v, %v; want one set.", installed, err)
		}
		for _, c := range caches {
			hold(t, c, 1)
		}
		w.exec("UPDATE posts SET slug = 'new' WHERE id = 1")
		for _, c := range caches {
			await(t, c, 1, post{1, "new", 7})
		}
	})
}

func TestRollingDeployAndItsRollbackAreRight(t *testing.T) {
	type scored struct{ ID, Score int }
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		old, current := w.open(), w.open()
		posts, scores := table.Row[int64, post](old, by("posts", "id")), table.Row[int64, scored](current, by("posts", "id"))
		w.start(old)
		w.start(current)
		hold(t, posts, 1)
		hold(t, scores, 1)
		w.exec("UPDATE posts SET slug = 'new', score = 3 WHERE id = 1")
		await(t, posts, 1, post{1, "new", 7})
		await(t, scores, 1, scored{1, 3})
		hold(t, posts, 1, 2)
		must(t, old.Close())

		// Unlike DB.Prune, this leaves the old entries in Redis.
		installed, err := current.Outbox().Installed(t.Context())
		must(t, err)
		for _, triggers := range installed {
			if triggers.Watches[0].Cache == posts.Stats().Name {
				must(t, current.Outbox().Remove(t.Context(), triggers.Watches...))
			}
		}
		w.write(current, "UPDATE posts SET slug = 'unseen' WHERE id = 2")
		must(t, current.Close())
		back := w.open()
		posts = table.Row[int64, post](back, by("posts", "id"))
		w.start(back)
		want(t, posts, 2, post{2, "unseen", 7})

		must(t, back.Prune(t.Context()))
		if installed, err := back.Outbox().Installed(t.Context()); err != nil || len(installed) != 1 {
			t.Errorf("After Prune the triggers are %v, %v; want one set.", installed, err)
		}
		hold(t, posts, 2)
		w.write(back, "UPDATE posts SET slug = 'seen' WHERE id = 2")
		want(t, posts, 2, post{2, "seen", 7})
	})
}

func TestStartAndSyncNeedNoRedis(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		w.redis.Kill()
		counts := table.Count[int](db, by("posts", "author_id"))
		w.start(db)
		want(t, counts, 7, 2)
		w.write(db, "DELETE FROM posts WHERE id = 1")
		want(t, counts, 7, 1)
	})
}

func TestHandWrittenCacheSharesTheDBAndCloseEndsTheRest(t *testing.T) {
	t.Parallel()
	w := newWorld(t, sqlite)
	w.createPosts()
	db := w.open(func(cfg *table.Config) { cfg.MaxBytes = 3 << 20 })
	counts := table.Count[int](db, by("posts", "author_id"))
	own, err := tiered.New(tiered.Config[int, int]{
		Name: "own", TTL: time.Hour, L1: l1.Config{Memory: db.Memory()}, Limiter: db.Limiter(),
		Load: func(_ context.Context, n int) (int, error) { return n, nil },
	})
	must(t, err)
	defer own.Close()
	w.start(db)
	late := table.Count[int](db, by("posts", "score"))
	_, err = late.Get(t.Context(), 0)
	wantLine(t, err, "Start")
	w.start(db)
	want(t, late, 0, 3)
	hold(t, own, 1)
	if a, b := counts.Stats(), own.Stats(); a.L1.MaxBytes != 3<<20 || b.L1.MaxBytes != 3<<20 || a.Limiter.ID != b.Limiter.ID {
		t.Errorf("The caches have %+v and %+v.", a, b)
	}

	if series := testutil.CollectAndCount(metrics.For(db), "tiercache_l1_bytes"); series != 2 {
		t.Errorf("The metrics have %d caches, want the 2 that were declared.", series)
	}

	must(t, db.Close())
	if _, err := counts.Get(t.Context(), 7); !errors.Is(err, tiered.ErrClosed) || !errors.Is(db.Start(t.Context()), tiered.ErrClosed) || own.Stats().L1.Entries != 1 {
		t.Errorf("After Close, Get gives %v, and the other cache has %+v.", err, own.Stats().L1)
	}
}

func TestOpenNamesEveryBadField(t *testing.T) {
	_, err := table.Open(nil, nil, table.Config{Name: "a b", TTL: -1, MaxBytes: -1})
	for _, part := range []string{"nil", "Dialect", "Name", "TTL", "MaxBytes"} {
		wantLine(t, err, part)
	}
}
