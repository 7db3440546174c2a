//go:build databases && linux

package outbox_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

func (w *world) as(user string) *sql.DB {
	other := w.database
	other.User = user
	return other.Open(w.t)
}

func TestP14OpenConnectionsOutliveAChangeOfType(t *testing.T) {
	onEach(t, servers, func(_ *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.install(outbox.Watch{Table: "users", Cache: "c", Key: []string{"team"}, Columns: []string{"name"}})
		for i := range 10 {
			w.rename(1, fmt.Sprint(i))
		}
		w.takeRows()
		dbtest.Exec(w.t, w.as("app"), map[outbox.Dialect]string{outbox.Postgres: "ALTER TABLE users ALTER team TYPE bigint", outbox.MySQL: "ALTER TABLE users MODIFY team bigint"}[w.dialect])
		w.rename(1, "new")
		w.wantRows("c key 7")
	})
}

func TestP14KeyExprThatFailsClearsTheCacheAndNotTheWrite(t *testing.T) {
	onEach(t, postgreses, func(_ *testing.T, w *world) {
		w.install(outbox.Watch{Table: "users", Cache: "users", KeyExpr: []string{"{name}::integer"}})
		p := w.startRelay(options{})
		p.holdShared(1)
		w.rename(1, "no number")
		p.hold(1, "no number")
		p.await("to count the row", func(s outbox.Stats) bool { return s.BadRows == 1 })
	})
}

func TestP14LastvalIsTheWritersOwn(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.exec("CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY (START 500))")
		w.install(outbox.Watch{Table: "orders", Cache: "c", Key: []string{"id"}})
		w.exec("INSERT INTO orders DEFAULT VALUES")
		must(t, w.box.Add(t.Context(), w.db, outbox.Clear("c")))
		if got := w.count("SELECT lastval()"); got != 500 {
			t.Errorf("lastval() = %d, want 500.", got)
		}
	})
}

func TestP14OwnerOfATableCanAddAPartition(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		guest := w.asGuest()
		dbtest.Exec(t, guest, "CREATE TABLE events (id integer) PARTITION BY LIST (id)", "GRANT ALL ON events TO app")
		w.install(outbox.Watch{Table: "events", Cache: "c", Key: []string{"id"}})
		dbtest.Exec(t, guest, "CREATE TABLE one PARTITION OF events FOR VALUES IN (1)", "INSERT INTO events VALUES (1)")
		w.wantRows("c key 1")
	})
}

func TestP12RowsThatChangeWithoutATriggerOnPostgreSQLEndTheirCache(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("DROP TABLE users", "CREATE TABLE users (id bigint, name text) PARTITION BY LIST (id)")
		for id := 1; id <= 3; id++ {
			w.exec(fmt.Sprintf("CREATE TABLE p%d PARTITION OF users FOR VALUES IN (%[1]d)", id), fmt.Sprintf("INSERT INTO users VALUES (%d, 'old')", id))
		}
		p := w.startRelay(options{watches: []outbox.Watch{usersWatch}, cache: w.allUsers})
		p.hold(0, "old1 old2 old3")
		shapes := func() int { return w.count("SELECT length(shape) FROM tiercache_outbox_watches") }
		before := shapes()
		w.exec("CREATE TABLE p4 PARTITION OF users FOR VALUES IN (4)")
		redistest.Eventually(t, "the relay to see the partition", func() bool { return shapes() > before })
		if strings.Contains(p.log.String(), "cleared") {
			t.Error("An empty partition has cleared the cache.")
		}
		for _, step := range [][2]string{
			{"TRUNCATE p1", "old2 old3"},
			{"ALTER TABLE users DETACH PARTITION p2", "old3"},
			{"ALTER TABLE users ATTACH PARTITION p2 FOR VALUES IN (2)", "old2 old3"},
			{"ALTER TABLE users ALTER name TYPE text USING upper(name)", "OLD2 OLD3"},
		} {
			w.exec(step[0])
			p.hold(0, step[1])
		}
	})
}

func TestP12ChildrenThatInheritAreWatched(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE staff () INHERITS (users)")
		w.install(usersWatch)
		w.exec("INSERT INTO staff VALUES (4, 'old')", "TRUNCATE staff")
		w.wantRows("users key 4", "users clear ")

		p := w.startRelay(options{watches: []outbox.Watch{usersWatch}})
		w.exec("CREATE TABLE guests () INHERITS (staff)")
		redistest.Eventually(t, "the new child's triggers", func() bool { return w.count("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'guests'::regclass") == 2 })
		p.await("to recover", healthy)
	})
}

// A subscription's worker writes in this role.
func TestP12WritesOfReplicationAreSeen(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		dbtest.Exec(t, w.as("admin"), "SET session_replication_role = replica; UPDATE users SET name = 'new' WHERE id = 1")
		w.wantRows("users key 1")
	})
}

func TestVirtualColumnIsRefused(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres18}, func(t *testing.T, w *world) {
		w.exec("ALTER TABLE users ADD slug text GENERATED ALWAYS AS (lower(name))")
		watch := outbox.Watch{Table: "users", Cache: "c", Key: []string{"slug"}}
		wantError(t, w.box.Install(t.Context(), watch), `column "slug"`, "virtual")
		statements, err := outbox.InstallSQL(outbox.Config{Dialect: outbox.Postgres}, watch)
		must(t, err)
		_, err = w.db.ExecContext(t.Context(), statements[0])
		wantError(t, err, "virtual")
	})
}

func TestP12TextThatBecomesANumberClearsTheCache(t *testing.T) {
	onEach(t, mySQLs, func(_ *testing.T, w *world) {
		w.exec("UPDATE users SET name = '007.6'")
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.hold(1, "007.6")
		w.exec("ALTER TABLE users MODIFY name decimal(5, 2)")
		p.run()
		p.hold(1, "7.60")
	})
}

func TestBinaryKeysAreExactOrRefused(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE blobs (id " + map[outbox.Dialect]string{outbox.Postgres: "bytea", outbox.MySQL: "binary(16), name varbinary(9)"}[w.dialect] + ")")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "blobs", Cache: "c", KeyExpr: []string{"{id}"}}), `column "id"`, "convert it")
		if w.dialect == outbox.MySQL {
			w.install(outbox.Watch{Table: "blobs", Cache: "c", Key: []string{"name"}})
			w.exec("INSERT INTO blobs (name) VALUES (X'ff00fe')")
			w.wantRows("c key \xff\x00\xfe")
		}
	})
}

func TestP12CascadesOfMySQLAreSeen(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE orders (id int PRIMARY KEY, user_id bigint, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE)",
			"CREATE TABLE coupons (id int PRIMARY KEY)",
			`CREATE TABLE items (id int PRIMARY KEY, order_id int, coupon int, part_of int,
				FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE,
				FOREIGN KEY (coupon) REFERENCES coupons (id) ON DELETE SET NULL, FOREIGN KEY (part_of) REFERENCES items (id) ON DELETE CASCADE)`,
			"INSERT INTO orders VALUES (10, 1), (20, 2), (30, 3)", "INSERT INTO coupons VALUES (5)",
			"INSERT INTO items VALUES (11, 10, NULL, NULL), (12, 10, NULL, NULL), (21, 20, 5, NULL), (31, 30, NULL, NULL), (32, NULL, NULL, 31), (33, NULL, NULL, 32)")
		watch := outbox.Watch{Table: "items", Cache: "c", Key: []string{"id"}, Tags: []string{"order:{order_id}"}}
		w.install(watch)
		w.exec("DELETE FROM users WHERE id = 1")
		w.wantRowsInAnyOrder("c key 11", "c key 12", "c tag order:10")
		w.exec("DELETE FROM coupons", "UPDATE orders SET user_id = 3")
		w.wantRowsInAnyOrder("c key 21", "c tag order:20")
		w.exec("UPDATE orders SET id = 22 WHERE id = 20")
		w.wantRowsInAnyOrder("c clear ")
		w.exec("DELETE FROM items WHERE id = 31")
		w.wantRowsInAnyOrder("c key 31", "c tag order:30", "c key 32", "c clear ")

		w.exec("DROP TABLE items", "DELETE FROM users") // The triggers that look for its rows fail no write.
		must(t, w.box.Remove(t.Context(), watch))
		if n := w.count("SELECT count(*) FROM information_schema.triggers WHERE trigger_schema = DATABASE()"); n > 0 {
			t.Errorf("Remove has left %d triggers.", n)
		}
	})
}

func TestP14CascadeTouchesOnlyItsOwnRows(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.addUsers(600)
		w.exec("CREATE TABLE teams (id int PRIMARY KEY)", "INSERT INTO teams VALUES (7), (8), (9)", "UPDATE users SET team = IF(id % 10 = 0, 8, 7)",
			"ALTER TABLE users ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE", "ANALYZE TABLE users")
		w.install(outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}, Tags: []string{"name:{name}"}})
		w.exec("DELETE FROM teams WHERE NOT EXISTS (SELECT 1 FROM users WHERE team = teams.id)")
		w.wantRows()

		tx := w.begin()
		defer func() { _ = tx.Rollback() }()
		_, err := tx.ExecContext(t.Context(), "DELETE FROM teams WHERE id = 7")
		must(t, err)
		w.exec("SELECT id FROM users WHERE id = 300 FOR UPDATE NOWAIT")
	})
}

func TestP14InstallRefusesTriggersThatCouldNotWrite(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install()
		w.exec("GRANT SELECT, TRIGGER ON users TO guest", "GRANT SELECT ON tiercache_outbox TO guest", "GRANT SELECT ON tiercache_outbox_state TO guest",
			"GRANT ALL ON tiercache_outbox_watches TO guest")
		box, err := outbox.New(w.as("guest"), nil, outbox.Config{Dialect: w.dialect})
		must(t, err)
		wantError(t, box.Install(t.Context(), usersWatch), `table "users"`)
		w.rename(1, "no trigger fails")
		if w.dialect == outbox.MySQL {
			w.exec("ALTER TABLE users ENGINE = MyISAM")
			wantError(t, w.box.Install(t.Context(), usersWatch), "MyISAM")
		}
	})
}

func TestP14TriggersOutliveTheAccountThatInstalledThem(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		admin, user := w.as("admin"), "gone_"+w.database.Name
		installAsOther := func() {
			must(t, w.box.Unwatch(t.Context(), "users"))
			dbtest.Exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY '"+dbtest.Password+"'", "GRANT ALL ON "+w.database.Name+".* TO "+user)
			box, err := outbox.New(w.as(user), nil, outbox.Config{Dialect: outbox.MySQL})
			must(t, err)
			must(t, box.Install(t.Context(), usersWatch))
		}
		installAsOther()
		dbtest.Exec(t, admin, "DROP USER "+user)
		w.install(usersWatch)
		w.rename(1, "new")
		w.wantRows("users key 1")

		installAsOther()
		w.startRelay(options{watches: []outbox.Watch{usersWatch}})
		dbtest.Exec(t, admin, "DROP USER "+user)
		redistest.Eventually(t, "Run to repair the triggers", func() bool {
			_, err := w.db.ExecContext(t.Context(), "UPDATE users SET name = 'newer'")
			return err == nil
		})
	})
}

func TestP14EarlierWatchesOfAnAccountThatIsGoneFailNoWrite(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		admin, user, later := w.as("admin"), "earlier_"+w.database.Name, usersWatch
		later.Tags = []string{"team:{team}"}
		installAndLeave := func() {
			dbtest.Exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY '"+dbtest.Password+"'", "GRANT ALL ON "+w.database.Name+".* TO "+user)
			box, err := outbox.New(w.as(user), nil, outbox.Config{Dialect: outbox.MySQL})
			must(t, err)
			must(t, box.Remove(t.Context(), usersWatch))
			must(t, box.Install(t.Context(), usersWatch))
			dbtest.Exec(t, admin, "DROP USER "+user)
		}
		installAndLeave()
		w.install(later)
		w.rename(1, "new")
		w.wantRows("users key 1", "users tag team:7")

		installAndLeave()
		p := w.startRelay(options{})
		redistest.Eventually(t, "Run to drop the triggers", func() bool {
			_, err := w.db.ExecContext(t.Context(), "UPDATE users SET name = 'newer'")
			return err == nil
		})
		p.await("to recover", healthy)
	})
}
