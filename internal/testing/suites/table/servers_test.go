//go:build databases && linux

package table_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

const token = "7d444840-9dc0-11d1-b245-5ffdce74fad2"

func TestStructsAndKeysOfSqlc(t *testing.T) {
	type (
		mood string
		item struct {
			ID       pgtype.UUID
			Mood     mood
			Title    pgtype.Text
			OwnerID  pgtype.Int8
			Price    pgtype.Numeric
			Due      pgtype.Date
			Seen     pgtype.Timestamptz
			Lasts    pgtype.Interval
			Meta     []byte
			Tags     []string
			Moods    []mood
			Friends  []pgtype.UUID
			Sizes    []int32
			Holidays []pgtype.Date
			Shifts   []pgtype.Timestamp
			Blobs    [][]byte
		}
	)
	onEach(t, append(postgreses, pooled), func(t *testing.T, w *world) {
		w.exec("CREATE SCHEMA shop", "CREATE TYPE shop.mood AS ENUM ('calm', 'wild')", "CREATE DOMAIN temper AS shop.mood",
			`CREATE TABLE shop."Items" (id uuid PRIMARY KEY, mood temper, title text, owner_id bigint, price numeric, due date, seen timestamptz, lasts interval,
				meta jsonb, tags text[], moods shop.mood[], friends uuid[], sizes integer[], holidays date[], shifts timestamp[], blobs bytea[])`,
			`INSERT INTO shop."Items" VALUES ('`+token+`', 'calm', NULL, 7, 1.25, '2020-01-02', NULL, '1 day', '{"a": 1}', '{"a,\"b"}', '{wild}', '{`+token+`}', '{}',
				'{2020-01-02}', '{2020-01-02}', ARRAY['\x0102'::bytea])`)
		db := w.open()
		items, byText := table.Row[pgtype.UUID, item](db, by("shop.Items", "id")), table.Count[string](db, by("shop.Items", "id"))
		byMood, byMoods := table.Count[mood](db, by("shop.Items", "mood")), table.Count[mood](db, by("shop.Items", "moods"))
		byFriend := table.List[pgtype.UUID, item](db, by("shop.Items", "friends"))
		w.start(db)

		var id pgtype.UUID
		must(t, id.Scan(token))
		day := pgtype.Date{Time: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC), Valid: true}
		wanted := item{
			ID: id, Mood: "calm", OwnerID: pgtype.Int8{Int64: 7, Valid: true}, Price: pgtype.Numeric{Int: big.NewInt(125), Exp: -2, Valid: true}, Due: day,
			Lasts: pgtype.Interval{Days: 1, Valid: true}, Meta: []byte(`{"a": 1}`), Tags: []string{`a,"b`}, Moods: []mood{"wild"}, Friends: []pgtype.UUID{id},
			Sizes: []int32{}, Holidays: []pgtype.Date{day}, Shifts: []pgtype.Timestamp{{Time: day.Time, Valid: true}}, Blobs: [][]byte{{1, 2}},
		}
		want(t, items, id, wanted)
		want(t, byFriend, id, []item{wanted})
		spellings := []string{token, strings.ToUpper(token), "{" + strings.ReplaceAll(token, "-", "") + "}"}
		for _, spelling := range spellings {
			want(t, byText, spelling, 1)
		}
		want(t, byText, "no uuid", 0)
		want(t, byMood, "calm", 1)
		want(t, byMoods, "wild", 1)
		want(t, byMoods, "new", 0)
		hold(t, byText, spellings...)
		hold(t, byMood, "new")

		w.write(db, "ALTER TYPE shop.mood ADD VALUE 'new'", `UPDATE shop."Items" SET mood = 'new', id = gen_random_uuid()`)
		wantNone(t, items, id)
		want(t, byMood, "new", 1)
		for _, spelling := range spellings {
			want(t, byText, spelling, 0)
		}
	})
}

func TestPostgreSQLsOwnMistakes(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE EXTENSION citext", "CREATE TABLE users (id integer PRIMARY KEY, email citext UNIQUE, labels jsonb)", "INSERT INTO users VALUES (1, 'Ann@x')",
			"CREATE TABLE secrets (id integer)", "ALTER TABLE secrets ENABLE ROW LEVEL SECURITY",
			"CREATE TABLE forced (id integer)", "ALTER TABLE forced ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
			"CREATE FUNCTION is_listed(integer) RETURNS boolean STABLE LANGUAGE sql AS 'SELECT $1 IN (SELECT id FROM secrets)'")
		db := w.open()
		table.Count[int](db, by("secrets", "id"))
		table.Count[int](db, table.Query{Table: "forced", By: []string{"id"}, BypassRowSecurity: true})
		table.Count[string](db, by("users", "email"))
		table.Count[string](db, by("users", "labels"))
		table.Count[int](db, table.Query{Table: "users", By: []string{"id"}, Where: "is_listed(id)"})
		err := db.Start(t.Context())
		wantLine(t, err, `"secrets"`, "row-level security")
		wantLine(t, err, `"forced"`, "applies to this role")
		wantLine(t, err, `"email"`, "Fold")
		wantLine(t, err, `"labels"`, "jsonb")
		wantLine(t, err, "calls is_listed")

		db = w.open()
		table.Count[int](db, table.Query{Table: "secrets", By: []string{"id"}, BypassRowSecurity: true})
		users := table.Row[string, int](db, ids(table.Query{Table: "users", By: []string{"email"}, Fold: true, Where: "NOT coalesce(labels ? 'x', false) AND md5(id::text) <> ''"}))
		w.start(db)
		want(t, users, "ANN@X", 1)
		hold(t, users, "ANN@X")
		w.write(db, "UPDATE users SET id = 2")
		want(t, users, "ANN@X", 2)
	})
}

func TestRowSecurityThatComesAfterStartEndsTheReads(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		counts, lists := table.Count[int](db, by("posts", "author_id")), table.List[int, int](db, ids(by("posts", "author_id")))
		bypassing := table.Count[int](db, table.Query{Name: "all", Table: "posts", By: []string{"author_id"}, BypassRowSecurity: true})
		batch := table.Batch(db, table.Query{Name: "own", Table: "posts", By: []string{"id"}}, func(context.Context, table.Querier, []int) (map[int]int, error) {
			return map[int]int{1: 1}, nil
		})
		w.start(db)
		hold(t, counts, 7)
		redistest.Eventually(t, "the relay to look at the table", func() (known bool) {
			must(t, w.sql.QueryRow("SELECT shape <> '' FROM tiercache_outbox_watches").Scan(&known))
			return known
		})
		awaitRefusal := func(c *tiered.Cache[int, int64]) {
			redistest.Eventually(t, "a read to be refused", func() bool {
				_, err := c.Get(t.Context(), 7)
				return strings.Contains(fmt.Sprint(err), "row-level security")
			})
		}

		w.exec("ALTER TABLE posts ENABLE ROW LEVEL SECURITY")
		_, err := lists.Get(t.Context(), 7)
		wantLine(t, err, "row-level security")
		_, err = batch.Get(t.Context(), 1)
		wantLine(t, err, "row-level security")
		awaitRefusal(counts)
		want(t, bypassing, 7, 2)

		w.exec("ALTER TABLE posts FORCE ROW LEVEL SECURITY")
		awaitRefusal(bypassing)
		w.exec("ALTER TABLE posts DISABLE ROW LEVEL SECURITY")
		await(t, counts, 7, 2)
	})
}

func TestFilterTakesNoRowThatSecurityHidesForMissing(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		posts := table.Row[int64, post](db, table.Query{Table: "posts", By: []string{"id"}, Filter: true})
		w.start(db)
		awaitFilter(t, posts)

		w.exec("ALTER TABLE posts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
		before := posts.Stats().Filter
		must(t, posts.Clear(t.Context()))
		redistest.Eventually(t, "a build to fail, or its filter to be used", func() bool {
			now := posts.Stats().Filter
			return now.FailedBuilds > before.FailedBuilds || now.Builds > before.Builds && now.State == bloom.InSync
		})
		// The filter lets a sample of its rejections through, so one read would not tell.
		for range 30 {
			if _, err := posts.Get(t.Context(), 1); err == nil || errors.Is(err, tiered.ErrNotFound) {
				t.Fatalf("Get of a hidden row gives the error %v, want a refusal.", err)
			}
		}
	})
}

// awaitFilter returns once the cache's filter has been built.
func awaitFilter(tb testing.TB, c *tiered.Cache[int64, post]) {
	tb.Helper()
	redistest.Eventually(tb, "the filter to be built", func() bool { return c.Stats().Filter.State == bloom.InSync })
}

func TestMySQLsOwnTypesAndSettings(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE items (id bigint unsigned PRIMARY KEY, name varchar(9) CHARACTER SET latin1, mood enum('calm', 'wild'), raw varbinary(9), due datetime)",
			"INSERT INTO items VALUES (18446744073709551615, '?', 'calm', X'ff00', now()), (1, 'Zoë', 'wild', '', now())")
		db := w.open()
		byID, signed := table.Count[uint64](db, by("items", "id")), table.Count[int64](db, by("items", "id"))
		names, moods, raws := table.Count[string](db, by("items", "name")), table.Count[string](db, by("items", "mood")), table.Count[string](db, by("items", "raw"))
		folded := table.Count[string](db, table.Query{Table: "items", By: []string{"name"}, Fold: true})
		w.start(db)
		want(t, byID, math.MaxUint64, 1)
		want(t, signed, -1, 0)
		want(t, folded, "ZOË", 1)
		want(t, raws, "\xff\x00", 1)
		if found, err := names.GetMany(t.Context(), []string{"😀", "Zoë", "?"}); err != nil || fmt.Sprint(found) != "map[?:1 Zoë:1 😀:0]" {
			t.Errorf("The names have %v, %v.", found, err)
		}
		if found, err := moods.GetMany(t.Context(), []string{"calm", "CALM", "1"}); err != nil || fmt.Sprint(found) != "map[1:0 CALM:0 calm:1]" {
			t.Errorf("The moods have %v, %v.", found, err)
		}
		w.write(db, "DELETE FROM items")
		want(t, byID, math.MaxUint64, 0)
		want(t, folded, "ZOË", 0)
		want(t, raws, "\xff\x00", 0)

		odd, err := sql.Open(w.database.Driver, w.database.DSN()+"?autocommit=0")
		must(t, err)
		defer odd.Close()
		w.exec("INSERT INTO items (id, due) VALUES (1, now())")
		db = w.openOn(odd)
		table.Row[int, struct{ Due time.Time }](db, by("items", "id"))
		table.List[string, int](db, ids(by("items", "name")))
		table.Row[string, int](db, ids(table.Query{Table: "items", By: []string{"name"}, Filter: true}))
		if w.Name == "MariaDB" {
			w.exec("CREATE TABLE offers (id integer, due datetime, is_open boolean AS (due > now()) VIRTUAL)")
			table.Count[int](db, table.Query{Table: "offers", By: []string{"id"}, Where: "is_open"})
			wantLine(t, db.Start(t.Context()), `"is_open"`, "the time")
		}
		err = db.Start(t.Context())
		wantLine(t, err, "autocommit")
		wantLine(t, err, "parseTime")
		wantLine(t, err, "Filter")
	})
}

func TestRoleWithoutDDLStartsOnceAMigrationHasRunTheSQL(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.createPosts()
		w.exec("GRANT SELECT ON posts TO guest")
		guest := w.database
		guest.User = "guest"
		db := w.openOn(w.connect(guest))
		posts := table.Row[string, post](db, by("posts", "slug"))
		wantLine(t, db.Start(t.Context()), "InstallSQL")

		statements, err := db.InstallSQL(t.Context())
		must(t, err)
		migration := w.database.Open(t)
		migration.SetMaxOpenConns(1)
		dbtest.Exec(t, migration, statements...)
		for _, name := range []string{"tiercache_outbox", "tiercache_outbox_state", "tiercache_outbox_watches"} {
			w.exec("GRANT SELECT, UPDATE, DELETE ON " + name + " TO guest")
		}
		w.exec("GRANT SELECT, INSERT, UPDATE, DELETE ON tiercache_outbox_members TO guest")
		if w.dialect == outbox.MySQL {
			w.exec("GRANT TRIGGER ON posts TO guest", "GRANT TRIGGER ON tiercache_outbox_watches TO guest")
		}
		w.start(db)
		hold(t, posts, "one")
		w.exec("UPDATE posts SET author_id = 9")
		await(t, posts, "one", post{1, "one", 9})
	})
}

func TestStartWaitsOutALongTransaction(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		counts := table.Count[int](db, by("posts", "author_id"))
		long, err := w.sql.Begin()
		must(t, err)
		_, err = long.Exec("DELETE FROM posts WHERE id = 1")
		must(t, err)
		defer time.AfterFunc(3*time.Second, func() { _ = long.Commit() }).Stop()
		w.start(db)
		want(t, counts, 7, 1)
	})
}

func TestLoadsGoOnWhenAMigrationChangesAColumnsType(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.createPosts()
		pool := w.connect(w.database)
		pool.SetMaxOpenConns(1)
		db := w.openOn(pool)
		posts := table.Row[int64, post](db, by("posts", "id"))
		w.start(db)
		want(t, posts, 1, post{1, "one", 7})
		w.exec("ALTER TABLE posts ALTER author_id TYPE bigint")
		want(t, posts, 2, post{2, "two", 7})
	})
}

func TestFilterIsRebuiltWhenAMigrationChangesTheKeysType(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.createPosts()
		pool := w.connect(w.database)
		pool.SetMaxOpenConns(1)
		db := w.openOn(pool)
		posts := table.Row[int64, post](db, table.Query{Table: "posts", By: []string{"id"}, Filter: true})
		w.start(db)
		awaitFilter(t, posts)

		w.exec("ALTER TABLE posts ALTER id TYPE integer")
		before := posts.Stats().Filter
		must(t, posts.Clear(t.Context()))
		redistest.Eventually(t, "another build", func() bool { return posts.Stats().Filter.Builds > before.Builds })
		if failed := posts.Stats().Filter.FailedBuilds - before.FailedBuilds; failed > 0 {
			t.Errorf("%d builds failed, want none.", failed)
		}
	})
}

func TestDeclarationsPassAgainAfterAMigrationChangesAColumnsType(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.createPosts()
		pool := w.connect(w.database)
		pool.SetMaxOpenConns(1)
		db := w.openOn(pool)
		table.Row[int64, post](db, by("posts", "id"))
		table.List[string, int](db, ids(table.Query{Table: "posts", By: []string{"slug"}, Fold: true}))
		w.start(db)
		w.exec(`ALTER TABLE posts ALTER author_id TYPE bigint, ALTER slug TYPE text COLLATE "C"`)
		must(t, db.Prune(t.Context()))
	})
}

func TestReplicaGivesNoOldRowAndFailsNoRead(t *testing.T) {
	t.Parallel()
	pairs := map[outbox.Dialect]func(testing.TB) (*dbtest.Server, *dbtest.Replica){
		outbox.MySQL: func(tb testing.TB) (*dbtest.Server, *dbtest.Replica) {
			primary, standby := dbtest.StartMariaDBPair(tb)
			primary.Admin("SET GLOBAL log_bin_trust_function_creators = 1")
			return primary, standby
		},
		outbox.Postgres: func(tb testing.TB) (*dbtest.Server, *dbtest.Replica) {
			primary := dbtest.StartPostgres(tb)
			return primary, primary.NewStandby()
		},
	}
	for dialect, start := range pairs {
		t.Run(map[outbox.Dialect]string{outbox.Postgres: "PostgreSQL", outbox.MySQL: "MariaDB"}[dialect], func(t *testing.T) {
			t.Parallel()
			primary, standby := start(t)
			w := newWorld(t, dbtest.Engine{New: func(testing.TB) dbtest.Database { return primary.Database }})
			w.createPosts()
			db := w.open(func(cfg *table.Config) { cfg.Replica = w.connect(standby.Database) })
			counts := table.Count[int](db, by("posts", "author_id"))
			w.start(db)
			unknown := 100
			redistest.Eventually(t, "a load to use the replica", func() bool {
				unknown++
				want(t, counts, unknown, 0)
				return db.Fence().Stats().OnReplica > 0
			})
			hold(t, counts, 7)
			standby.Pause()
			w.write(db, "DELETE FROM posts WHERE id = 1")
			want(t, counts, 7, 1)
			standby.Kill()
			w.write(db, "DELETE FROM posts WHERE id = 2")
			want(t, counts, 7, 0)
		})
	}
}
