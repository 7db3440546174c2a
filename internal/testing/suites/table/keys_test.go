package table_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/table"
	"github.com/tiercache/tiercache/tiered"
)

func TestKeyThatTheColumnCannotHoldFailsNoOther(t *testing.T) {
	onEach(t, allEngines, func(t *testing.T, w *world) {
		w.createPosts()
		db := w.open()
		bySlug, lists := table.Row[string, post](db, by("posts", "slug")), table.List[string, int](db, ids(by("posts", "slug")))
		counts := table.Count[uint64](db, by("posts", "author_id"))
		w.start(db)
		slugs := []string{"one", "", "\xff\xfe", "a\x00b", "' OR '1'='1", "?", "$1", `\`, "%", "😀", strings.Repeat("x", 1000)}
		if found, err := bySlug.GetMany(t.Context(), slugs); err != nil || len(found) != 1 || found["one"].ID != 1 {
			t.Errorf("The rows are %v, %v.", found, err)
		}
		found, err := lists.GetMany(t.Context(), slugs)
		must(t, err)
		for _, slug := range slugs {
			if list := found[slug]; list == nil || (len(list) == 1) != (slug == "one") {
				t.Errorf("The list of %q is %#v.", slug, list)
			}
		}
		if found, err := counts.GetMany(t.Context(), []uint64{7, 1<<32 + 7, math.MaxUint64}); err != nil || fmt.Sprint(found) != "map[7:2 4294967303:0 18446744073709551615:0]" {
			t.Errorf("The counts are %v, %v.", found, err)
		}
	})
}

// The database is the judge of which spellings find a row.
func TestEverySpellingThatFindsARowFollowsItsWrites(t *testing.T) {
	spellings := []string{"José", "josé", "JOSÉ", "JOSé", "jose", "José ", "ÉCOLE", "école", "École", "ΟΔΟΣ", "οδοσ", "İz", "iz"}
	onEach(t, engines, func(t *testing.T, w *world) {
		types := strings.Split(w.pick(`text,char(9),varchar(9) COLLATE "und-x-icu",text COLLATE loose`,
			"varchar(9),varchar(9) COLLATE utf8mb4_bin", "text,text COLLATE NOCASE,text COLLATE RTRIM"), ",")
		if w.dialect == outbox.Postgres {
			w.exec("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
		}
		db := w.open()
		queries, writes := map[*tiered.Cache[string, int64]]string{}, []string{}
		for i, typ := range types {
			name := fmt.Sprint("names", i)
			w.exec("CREATE TABLE "+name+" (name "+typ+")", "INSERT INTO "+name+" VALUES ('José'), ('École'), ('ΟΔΟΣ'), ('İz')")
			writes = append(writes, "INSERT INTO "+name+" SELECT name FROM "+name)
			key := w.pick("$1", "?", "?")
			queries[table.Count[string](db, by(name, "name"))] = "SELECT count(*) FROM " + name + " WHERE name = " + key
			if !strings.Contains(typ, "RTRIM") {
				key = w.pick("$1::"+typ, key, key)
				if strings.Contains(typ, "_bin") {
					key += " COLLATE utf8mb4_bin"
				}
				queries[table.Count[string](db, table.Query{Table: name, By: []string{"name"}, Fold: true})] = "SELECT count(*) FROM " + name + " WHERE lower(name) = lower(" + key + ")"
			}
		}
		w.start(db)
		for round := range 2 {
			for c, query := range queries {
				for _, spelling := range spellings {
					var wanted int64
					must(t, w.sql.QueryRow(query, spelling).Scan(&wanted))
					if got, err := c.Get(t.Context(), spelling); got != wanted || err != nil {
						t.Errorf("Round %d: %q has %d, %v; want %d, as from %s.", round, spelling, got, err, wanted, query)
					}
				}
			}
			w.write(db, writes...)
		}
	})
}

func TestKeysOfSeveralPartsAndOfOtherTypes(t *testing.T) {
	type key struct {
		tenant string
		Active bool
		Parent sql.NullInt32
		Token  [16]byte
	}
	const token = "7d444840-9dc0-11d1-b245-5ffdce74fad2"
	id := [16]byte{0x7d, 0x44, 0x48, 0x40, 0x9d, 0xc0, 0x11, 0xd1, 0xb2, 0x45, 0x5f, 0xfd, 0xce, 0x74, 0xfa, 0xd2}
	onEach(t, allEngines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE things (id integer PRIMARY KEY, tenant varchar(9), active boolean, parent integer, token "+w.pick("uuid", "binary(16)", "text")+
			", UNIQUE (tenant, active, parent, token))",
			"INSERT INTO things VALUES (1, 'a:%', true, 0, "+w.pick("'"+token+"'", fmt.Sprintf("X'%x'", id), "'"+token+"'")+")")
		db := w.open()
		q := ids(by("things", "tenant", "active", "parent", "token"))
		q.Filter = w.dialect != outbox.MySQL
		things := table.Row[key, int](db, q)
		w.start(db)
		must(t, things.WaitReady(t.Context()))
		active, idle := key{"a:%", true, sql.NullInt32{Valid: true}, id}, key{"a:%", false, sql.NullInt32{Valid: true}, id}
		want(t, things, active, 1)
		wantNone(t, things, idle, key{"a:%", true, sql.NullInt32{}, id})
		hold(t, things, active)
		w.write(db, "UPDATE things SET active = false")
		want(t, things, idle, 1)
		wantNone(t, things, active)
	})
}

func TestRowThatIsNoLongerUniqueIsAnErrorAndNoGuess(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE codes (id integer, code integer)", "CREATE UNIQUE INDEX one_code ON codes (code)")
		db := w.open()
		codes := table.Row[int, int](db, ids(by("codes", "code")))
		w.start(db)
		w.write(db, "DROP INDEX one_code"+w.pick("", " ON codes", ""), "INSERT INTO codes VALUES (1, 5), (2, 5)")
		if got, err := codes.Get(t.Context(), 5); !errors.Is(err, tiered.ErrInvalidKey) {
			t.Errorf("Get = %d, %v; want an error.", got, err)
		}
	})
}

// The relay has not yet seen the new triggers, and the new process has only just begun to run its outbox.
func TestOtherSpellingFollowsAWriteStraightAfterADeploy(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		if w.dialect == outbox.Postgres {
			w.exec("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
		}
		w.exec("CREATE TABLE names (name "+w.pick("text COLLATE loose", "varchar(9)", "text COLLATE NOCASE")+")", "INSERT INTO names VALUES ('Ann')")
		old := w.open()
		w.start(old)
		redistest.Eventually(t, "a relay", func() bool { return old.Outbox().Stats().Relaying })
		db := w.open()
		counts := table.Count[string](db, by("names", "name"))
		w.start(db)
		for count := range int64(5) {
			want(t, counts, "ANN", count+1)
			w.write(db, "INSERT INTO names VALUES ('Ann')")
		}
	})
}

func TestOnlyTheMarkedPartOfAKeyIgnoresCase(t *testing.T) {
	type key struct{ Tenant, Email string }
	onEach(t, engines, func(t *testing.T, w *world) {
		exact := w.pick("text", "varchar(9) COLLATE utf8mb4_bin", "text")
		w.exec("CREATE TABLE users (id integer, tenant "+exact+", email "+w.pick("text", "varchar(9)", "text")+")", "INSERT INTO users VALUES (1, 'Ab', 'Ann@x')",
			"CREATE UNIQUE INDEX one_email ON users (tenant, "+w.pick("lower(email)", "email", "lower(email)")+")")
		unclear := w.open()
		table.Count[key](unclear, table.Query{Table: "users", By: []string{"tenant", "email"}, Fold: true})
		wantLine(t, unclear.Start(t.Context()), "several texts")
		db := w.open()
		users := table.Row[key, int](db, ids(by("users", "tenant", "lower(email)")))
		w.start(db)
		want(t, users, key{"Ab", "ANN@X"}, 1)
		wantNone(t, users, key{"aB", "ANN@X"})
		w.write(db, "UPDATE users SET id = 2")
		want(t, users, key{"Ab", "ANN@X"}, 2)
	})
}

func TestDayIsAKey(t *testing.T) {
	onEach(t, allEngines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE totals (id integer, day date PRIMARY KEY)", "INSERT INTO totals VALUES (1, '2020-01-02')")
		db := w.open()
		totals := table.Row[string, int](db, ids(table.Query{Table: "totals", By: []string{"day"}, Filter: true}))
		counts := table.Count[string](db, by("totals", "day"))
		w.start(db)
		must(t, totals.WaitReady(t.Context()))
		if found, err := totals.GetMany(t.Context(), []string{"2020-01-03", "2020-01-02"}); err != nil || fmt.Sprint(found) != "map[2020-01-02:1]" {
			t.Errorf("The totals are %v, %v.", found, err)
		}
		for _, other := range []string{"2020-1-2", "2020-01-02 00:00:00", "2020-02-30", "0000-01-01", "today", ""} {
			want(t, counts, other, 0)
		}
		hold(t, counts, "2020-01-02", "2020-01-03")
		w.write(db, "UPDATE totals SET day = '2020-01-03'")
		want(t, counts, "2020-01-02", 0)
		want(t, counts, "2020-01-03", 1)
		want(t, totals, "2020-01-03", 1)
	})
}
