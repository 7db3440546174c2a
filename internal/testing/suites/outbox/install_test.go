package outbox_test

import (
	"database/sql"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/outbox"
)

func TestTriggersRecordOldAndNewKeysAndTags(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch,
			outbox.Watch{Table: "users", Cache: "by-name", KeyExpr: []string{"lower({name})"}},
			outbox.Watch{Table: "users", Cache: "lists", Tags: []string{"team:{team}"}})
		w.exec("INSERT INTO users VALUES (-9223372036854775807, 'Ada', 1)")
		w.wantRows("users key -9223372036854775807", "by-name key ada", "lists tag team:1")
		w.exec("UPDATE users SET name = 'OLD' WHERE id = 1")
		w.wantRows("users key 1", "by-name key old", "lists tag team:7")
		w.exec("UPDATE users SET id = 10, name = 'Eve', team = 9 WHERE id = 1")
		w.wantRows("users key 1", "users key 10", "by-name key old", "by-name key eve", "lists tag team:7", "lists tag team:9")
		w.exec("UPDATE users SET name = NULL, team = NULL WHERE id = 10")
		w.wantRows("users key 10", "by-name key eve", "by-name key %null", "lists tag team:9")
		w.exec("UPDATE users SET team = 2 WHERE id = 10")
		w.wantRows("users key 10", "by-name key %null", "lists tag team:2")
		w.exec("DELETE FROM users WHERE id = 2")
		w.wantRows("users key 2", "by-name key old", "lists tag team:7")
	})
}

// A collation that ignores case or trailing spaces must not hide that the key has changed.
func TestKeyThatChangesOnlyInCaseOrSpacesIsInvalidatedBothWays(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"{name}"}})
		w.rename(1, "OLD")
		w.rename(2, "old ")
		w.wantRows("c key old", "c key OLD", "c key old", "c key old ")
	})
}

func TestTriggersAndKeysWriteTheSameText(t *testing.T) {
	type key struct {
		Tenant [16]byte
		Name   string
		Team   sql.NullInt32
	}
	const uuid = "0f0e0d0c-0b0a-4908-8706-050403020100"
	tenant := [16]byte{15, 14, 13, 12, 11, 10, 0x49, 8, 0x87, 6, 5, 4, 3, 2, 1, 0}
	onEach(t, engines, func(t *testing.T, w *world) {
		uuidType := "uuid"
		if w.Name == "MySQL" {
			uuidType = "char(36) COLLATE utf8mb4_bin"
		}
		w.exec("CREATE TABLE pages (tenant " + uuidType + ", name " + w.exactText() + ", team integer)")
		w.install(outbox.Watch{Table: "pages", Cache: "pair", Key: []string{"tenant", "name", "team"}}, outbox.Watch{Table: "pages", Cache: "one", Key: []string{"name"}})
		insert := "INSERT INTO pages VALUES ('" + uuid + "', ?, NULL)"
		if w.dialect == outbox.Postgres {
			insert = strings.Replace(insert, "?", "$1", 1)
		}
		for name, escaped := range map[string]string{"": "", "a:b%3A": "a%3Ab%253A", `'); --\x00`: `'); --\x00`, "Zoë 🦊\n": "Zoë 🦊\n", "%null": "%25null"} {
			want := []string{"pair key " + uuid + ":" + escaped + ":%null", "one key " + name}
			_, err := w.db.ExecContext(t.Context(), insert, name)
			must(t, err)
			w.wantRows(want...)
			must(t, w.box.Add(t.Context(), w.db, outbox.Keys("pair", key{Tenant: tenant, Name: name}), outbox.Keys("one", name)))
			w.wantRows(want...)
		}
	})
}

func TestNamesAndTagsStayText(t *testing.T) {
	const table, column, tag = "my `table\" $$;", "a'b\"c`d ?", `it's \ 100% "é" $q$ ?`
	onEach(t, engines, func(t *testing.T, w *world) {
		mark := map[bool]string{true: "`", false: `"`}[w.dialect == outbox.MySQL]
		quote := func(name string) string { return mark + strings.ReplaceAll(name, mark, mark+mark) + mark }
		w.exec("CREATE TABLE " + quote(table) + " (" + quote(column) + " integer, " + quote("order") + " text)")
		w.install(
			outbox.Watch{Table: table, Cache: "c", Key: []string{column}, Tags: []string{tag + "{order}{" + column + "}", "all"}},
			outbox.Watch{Table: table, Cache: "d", KeyExpr: []string{"replace({order}, 'x', '{y}')"}})
		w.exec("INSERT INTO " + quote(table) + " VALUES (5, 'x')")
		w.wantRows("c key 5", "c tag "+tag+"x5", "c tag all", "d key {y}")
		must(t, w.box.Uninstall(t.Context()))
		w.exec("DELETE FROM " + quote(table))
	})
}

func TestInstallRefusesBadWatchesByNameAndChangesNothing(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE odd (price decimal(8, 2), weight float, born date)")
		for _, c := range []struct {
			watch outbox.Watch
			want  string
		}{
			{outbox.Watch{Table: "nope", Key: []string{"id"}}, `no table "nope"`},
			{outbox.Watch{Table: "users", Key: []string{"id", "nope"}}, `table "users" has no column "nope"`},
			{outbox.Watch{Table: "users", Tags: []string{"t:{nope}"}}, `no column "nope"`},
			{outbox.Watch{Table: "users", KeyExpr: []string{"lower({nope})"}}, `no column "nope"`},
			{outbox.Watch{Table: "users", KeyExpr: []string{"lower(name)"}}, "lower({email})"},
			{outbox.Watch{Table: "users", KeyExpr: []string{"{id}", "lower(name)"}}, "name"},
			{outbox.Watch{Table: "users", KeyExpr: []string{"nope({name})"}}, "nope"},
			{outbox.Watch{Table: "odd", Key: []string{"price"}}, `column "price" of table "odd" has the type`},
			{outbox.Watch{Table: "odd", Key: []string{"weight"}}, `column "weight"`},
			{outbox.Watch{Table: "odd", Tags: []string{"{born}"}}, `column "born" of table "odd" has the type "date"`},
			{outbox.Watch{Table: "users"}, "watches[1].Key is empty"},
			{outbox.Watch{Key: []string{"id"}}, "watches[1].Table"},
			{outbox.Watch{Table: "users", Key: []string{"id"}, KeyExpr: []string{"{id}"}}, "both set"},
		} {
			c.watch.Cache = "c"
			wantError(t, w.box.Install(t.Context(), usersWatch, c.watch), c.want)
		}
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "users", Cache: "a'b", Key: []string{"id"}}), "watches[0].Cache")
		_, err := w.box.ReadStats(t.Context())
		wantError(t, err, "which Install makes")
		w.rename(1, "no trigger fails")
	})
}

func TestInstallRefusesAnotherTableOfItsName(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE events (id bigint, payload text)")
		box, err := outbox.New(w.db, nil, outbox.Config{Dialect: w.dialect, Table: "events"})
		must(t, err)
		wantError(t, box.Install(t.Context(), usersWatch), "events")
		w.rename(1, "no trigger fails")
	})
}

func TestManyProcessesInstallAtOnceAndAgain(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		var installs errgroup.Group
		for range 12 {
			installs.Go(func() error { return w.box.Install(t.Context(), usersWatch) })
		}
		must(t, installs.Wait())
		// With nothing to change, it does not need the lock that a writer holds.
		tx := w.begin()
		_, err := tx.ExecContext(t.Context(), "UPDATE users SET name = 'new' WHERE id = 1")
		must(t, err)
		w.install(usersWatch)
		must(t, tx.Commit())
		w.wantRows("users key 1")
	})
}

func TestOtherWatchesStayUntilTheyAreRemoved(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		other := outbox.Watch{Table: "users", Cache: "other", Key: []string{"id"}}
		second, err := outbox.New(w.db, nil, outbox.Config{Dialect: w.dialect, Table: "tiercache_outbox_eu"})
		must(t, err)
		w.install(usersWatch)
		w.install(other)
		must(t, second.Install(t.Context(), usersWatch))
		w.rename(1, "a")
		if n := w.count("SELECT count(DISTINCT cache) FROM tiercache_outbox"); n != 2 {
			t.Errorf("The outbox has rows for %d caches, want 2.", n)
		}
		w.exec("DELETE FROM tiercache_outbox")
		must(t, w.box.Remove(t.Context(), usersWatch))
		w.rename(1, "b")
		w.wantRows("other key 1")
		w.install(usersWatch)
		wantError(t, w.box.Unwatch(t.Context(), "user"), `no table "user"`)
		must(t, w.box.Unwatch(t.Context(), "users"))
		w.rename(1, "unwatched")
		w.wantRows()
		w.install(other)
		for range 2 {
			must(t, w.box.Uninstall(t.Context()))
		}
		w.rename(1, "c")
		if n := w.count("SELECT count(*) FROM tiercache_outbox_eu"); n != 4 {
			t.Errorf("The second outbox has %d rows, want 4.", n)
		}
	})
}

// This is the manual's way to rename a column.
func TestMigrationRunsTheSameSQL(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		script := func(statements []string, err error) []string {
			must(t, err)
			return statements
		}
		cfg, renamed := outbox.Config{Dialect: w.dialect}, outbox.Watch{Table: "users", Cache: "users", Key: []string{"user_id"}}
		w.exec(script(outbox.InstallSQL(cfg, usersWatch))...)
		w.exec(script(outbox.InstallSQL(cfg, usersWatch))...)
		w.install(usersWatch)
		w.rename(1, "new")
		w.wantRows("users key 1")

		var err error
		for _, statement := range script(outbox.InstallSQL(cfg, renamed)) {
			if _, err = w.db.ExecContext(t.Context(), statement); err != nil {
				break
			}
		}
		wantError(t, err, "user_id")
		w.exec(script(outbox.RemoveSQL(cfg, usersWatch))...)
		w.exec("ALTER TABLE users RENAME COLUMN id TO user_id")
		w.exec(script(outbox.InstallSQL(cfg, renamed))...)
		w.exec("DELETE FROM users WHERE user_id = 2")
		w.wantRows("users key 2")
	})
}

// A later release has to find the triggers that this one has made.
func TestTriggersKeepTheirNames(t *testing.T) {
	watch := outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}, Tags: []string{"team:{team}"}}
	statements, err := outbox.RemoveSQL(outbox.Config{Dialect: outbox.MySQL}, watch, outbox.Watch{Table: "users", Cache: "c", KeyExpr: []string{"lower({name})"}})
	must(t, err)
	if want := "DROP TRIGGER IF EXISTS tiercache_outbox_67aad33edf9ba8d0_insert"; !slices.Contains(statements, want) {
		t.Errorf("The statements are %q, want one to be %q.", statements, want)
	}
}

func TestNewNamesEveryBadField(t *testing.T) {
	_, err := outbox.New(nil, nil, outbox.Config{Table: "a b"})
	wantError(t, err, "db is nil", "Config.Dialect", `Config.Table is "a b"`)
}

func TestAddCountsOnlyIfTheTransactionCommits(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install()
		for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
			tx := w.begin()
			must(t, w.box.Add(t.Context(), tx, outbox.Keys("a", 1, 2), outbox.Keys("b", "\x00\xff'?$1"), outbox.Tags("c", "t"), outbox.Clear("d"), outbox.Keys[int]("e")))
			must(t, end(tx))
		}
		w.wantRows("a key 1", "a key 2", "b key \x00\xff'?$1", "c tag t", "d clear ")

		err := w.box.Add(t.Context(), w.db, outbox.Keys("a", "fine", strings.Repeat("k", 1025)), outbox.Clear("a b"), outbox.Keys("a", 1.5))
		wantError(t, err, "1025 bytes", `cache name is "a b"`, "floating-point")
		w.wantRows()

		must(t, w.box.Add(t.Context(), w.db, outbox.Keys("a", make([]int, 1234)...)))
		if n := w.count("SELECT count(*) FROM tiercache_outbox"); n != 1234 {
			t.Errorf("The outbox has %d rows, want 1234.", n)
		}
	})
}
