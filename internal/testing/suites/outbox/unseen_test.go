//go:build databases && linux

package outbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// allUsers makes a cache whose every value lists the table, and which no row of the outbox names under the key 0.
func (w *world) allUsers(cfg *tiered.Config[int64, string]) {
	all := map[outbox.Dialect]string{outbox.Postgres: "string_agg(name || id, ' ' ORDER BY id)", outbox.MySQL: "GROUP_CONCAT(name, id ORDER BY id SEPARATOR ' ')"}[w.dialect]
	cfg.Load = func(ctx context.Context, _ int64) (list string, err error) {
		err = w.db.QueryRowContext(ctx, "SELECT coalesce("+all+", 'none') FROM users").Scan(&list)
		return list, err
	}
}

// afterShapeChanges does something, and waits until the relay has recorded another shape.
func (w *world) afterShapeChanges(do func()) {
	w.t.Helper()
	shape := func() (text string) {
		must(w.t, w.db.QueryRowContext(w.t.Context(), "SELECT shape FROM tiercache_outbox_watches").Scan(&text))
		return text
	}
	before := shape()
	do()
	redistest.Eventually(w.t, "the relay to record the table's shape", func() bool { return shape() != before })
}

// The servers are its own, since it sets them to replicate, and their counts of statements must be its own.
func TestP12RowsThatChangeWithoutATriggerOnMySQLEndTheirCache(t *testing.T) {
	onOwnServers(t, mySQLs, func(t *testing.T, w *world, _ *dbtest.Server) {
		for _, user := range []string{"app", "admin"} { // Only one of them has PROCESS.
			must(t, w.box.Uninstall(t.Context()))
			w.exec("DROP TABLE IF EXISTS users, spare", "CREATE TABLE users (id bigint PRIMARY KEY, name text) PARTITION BY HASH (id) PARTITIONS 3",
				"INSERT INTO users VALUES (1, 'old'), (2, 'old'), (3, 'old'), (4, 'old')",
				"CREATE TABLE spare (id bigint PRIMARY KEY, name text)")
			w.install(usersWatch)
			var p *process
			w.afterShapeChanges(func() { p = w.startRelay(options{db: w.as(user), cache: w.allUsers}) })
			must(t, p.users.Invalidate(t.Context(), 0))
			p.hold(0, "old1 old2 old3 old4")
			fillSpare := func() { w.exec("TRUNCATE spare", "INSERT INTO spare VALUES (5, 'spare')") }
			if user == "app" {
				w.afterShapeChanges(fillSpare)
			} else {
				fillSpare()
			}
			if strings.Contains(p.log.String(), "cleared") {
				t.Errorf("As %s, a statement on another table has cleared the cache.", user)
			}
			for _, step := range [][2]string{
				{"ALTER TABLE users TRUNCATE PARTITION p0", "old1 old2 old4"},
				{"ALTER TABLE users EXCHANGE PARTITION p2 WITH TABLE spare", "old1 old4 spare5"},
				{"TRUNCATE users", "none"},
			} {
				w.exec(step[0])
				p.hold(0, step[1])
			}
			// No relay looks in between. InnoDB's ID shows it even if the first row is the same again.
			reload := func(rows, before, name, after string) {
				w.awaitHandover() // By then it has recorded the shape for which it has cleared the cache.
				p.stop()
				w.exec("INSERT INTO users VALUES " + rows)
				must(t, p.users.Invalidate(t.Context(), 0))
				p.hold(0, before)
				w.exec("TRUNCATE users")
				if name != "" {
					w.exec("INSERT INTO users VALUES (1, '" + name + "')")
				}
				p.run()
				p.hold(0, after)
			}
			reload("(1, 'old')", "old1", "", "none")
			reload("(1, 'old')", "old1", "first", "first1")
			name := map[string]string{"app": "new", "admin": "first"}[user]
			reload("(4, 'old')", "first1 old4", name, name+"1")
			p.stop()
		}

		_, port, _ := strings.Cut(w.database.Addr, ":")
		dbtest.Exec(t, w.as("admin"), map[string][]string{ // The source is the server itself, and that thread does not connect to it.
			mariaDB.Name: {"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = " + port, "START SLAVE SQL_THREAD"},
			mySQL.Name:   {"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = " + port, "START REPLICA SQL_THREAD"},
		}[w.Name]...)
		p := w.start(options{db: w.as("admin")})
		redistest.Eventually(t, "a warning about replication", func() bool { return strings.Contains(p.log.String(), "row-based replication") })
	})
}

func TestP12EnumThatLosesALabelClearsTheCache(t *testing.T) {
	onEach(t, mySQLs, func(_ *testing.T, w *world) {
		w.exec("ALTER TABLE users MODIFY name enum('old', 'new')")
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.holdShared(1)
		dbtest.Exec(w.t, w.openWith("sql_mode=''"), "ALTER TABLE users MODIFY name enum('new', 'newer')")
		p.run()
		p.hold(1, "")
	})
}

func TestP12WritesOfASubscriptionAreSeen(t *testing.T) {
	onOwnServers(t, []dbtest.Engine{postgres18}, func(t *testing.T, w *world, server *dbtest.Server) {
		admin := w.as("admin")
		admin.SetMaxIdleConns(0)
		dbtest.Exec(t, admin, "ALTER SYSTEM SET wal_level = logical", "CREATE DATABASE source", "DELETE FROM users")
		server.Restart()
		source := w.database
		source.Name, source.User = "source", "admin"
		publisher := source.Open(t)
		dbtest.Exec(t, publisher, "CREATE TABLE users (id bigint PRIMARY KEY, name varchar(2000), team integer)", "INSERT INTO users VALUES (1, 'copied'), (2, 'copied')",
			"CREATE PUBLICATION users FOR TABLE users", "SELECT pg_create_logical_replication_slot('users', 'pgoutput')")
		p := w.startRelay(options{cache: func(cfg *tiered.Config[int64, string]) {
			cfg.Load = func(ctx context.Context, id int64) (name string, err error) {
				err = w.db.QueryRowContext(ctx, "SELECT coalesce(min(name), 'none') FROM users WHERE id = $1", id).Scan(&name)
				return name, err
			}
		}})
		p.hold(1, "none")
		dbtest.Exec(t, admin, "CREATE SUBSCRIPTION users CONNECTION '"+source.DSN()+"' PUBLICATION users WITH (create_slot = false)")
		p.hold(1, "copied")
		p.hold(2, "copied")
		dbtest.Exec(t, publisher, "UPDATE users SET name = 'new' WHERE id = 1", "DELETE FROM users WHERE id = 2")
		p.hold(1, "new")
		p.hold(2, "none")
		if p.outboxHasWarned() {
			t.Error("The triggers have not been enough.")
		}
		dbtest.Exec(t, publisher, "TRUNCATE users")
		p.hold(1, "none")
	})
}

func TestP12AccountThatMayNotSeeTriggersNoticesThatOneIsMissing(t *testing.T) {
	for name, tables := range map[string][]string{"on the database": {"*"}, "on each table": {"users", "tiercache_outbox", "tiercache_outbox_state", "tiercache_outbox_watches", "tiercache_outbox_members"}} {
		t.Run(name, func(t *testing.T) {
			onEach(t, mySQLs, func(t *testing.T, w *world) {
				w.exec("CREATE TABLE teams (id int PRIMARY KEY)", "INSERT INTO teams VALUES (7), (8)", "ALTER TABLE users ADD FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE")
				w.install(usersWatch)
				for _, table := range tables {
					w.exec("GRANT SELECT, INSERT, UPDATE, DELETE ON " + w.database.Name + "." + table + " TO guest")
				}
				var p *process
				w.afterShapeChanges(func() { p = w.startRelay(options{db: w.as("guest"), watches: []outbox.Watch{usersWatch}}) })
				p.holdShared(1)
				if p.outboxHasWarned() {
					t.Error("There is a warning, although all is well.")
				}
				backup := w.as("app")
				backup.SetMaxOpenConns(1)
				dbtest.Exec(t, backup, "LOCK TABLES tiercache_outbox_watches READ")
				p.await("to meet the lock", func(s outbox.Stats) bool { return s.Problem != "" })
				dbtest.Exec(t, backup, "UNLOCK TABLES")
				p.await("to recover", healthy)
				if strings.Contains(p.log.String(), "cleared") {
					t.Error("A backup's lock has cleared the cache.")
				}
				w.dropTrigger()
				w.rename(1, "unseen")
				p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "is missing") })
				redistest.Eventually(t, "the unseen write", func() bool { return p.read(1) == "unseen" })
				w.install(usersWatch)
				p.await("to recover", healthy)
			})
		})
	}
}

func TestP14ParentCanBeLockedAndWrittenAfterItsWatchedChildIsDropped(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		const create = "CREATE TABLE orders (id int PRIMARY KEY, user_id bigint, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE)"
		w.db.SetMaxOpenConns(1)
		w.exec(create)
		p := w.startRelay(options{watches: []outbox.Watch{{Table: "orders", Cache: "c", Key: []string{"id"}}}})
		w.exec("DROP TABLE orders")
		redistest.Eventually(t, "a write under LOCK TABLES", func() bool {
			defer w.exec("UNLOCK TABLES")
			_, err := w.db.ExecContext(t.Context(), "LOCK TABLES users WRITE")
			if err == nil {
				_, err = w.db.ExecContext(t.Context(), "DELETE FROM users WHERE id = 3")
			}
			return err == nil
		})
		onUsers := "SELECT count(*) FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND event_object_table = 'users'"
		redistest.Eventually(t, "the parent's triggers to go", func() bool { return w.count(onUsers) == 0 })
		w.exec(create)
		redistest.Eventually(t, "the parent's triggers to come back", func() bool { return w.count(onUsers) > 0 })
		p.await("to recover", healthy)
	})
}

func TestRowsAreRelayedWhileARepairWaitsForItsTurn(t *testing.T) {
	onEach(t, []dbtest.Engine{mariaDB}, func(t *testing.T, w *world) {
		p := w.startRelay(options{watches: []outbox.Watch{usersWatch}})
		other := w.as("app")
		other.SetMaxOpenConns(1)
		dbtest.Exec(t, other, "DO GET_LOCK(CONCAT('tiercache:', CRC32(DATABASE())), 10)")
		w.dropTrigger()
		waiting := func() bool {
			return w.count("SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'") > 0
		}
		redistest.Eventually(t, "a row to be relayed during a repair", func() bool {
			before := p.box.Stats().Relayed
			if !waiting() {
				return false
			}
			must(t, w.box.Add(t.Context(), w.db, outbox.Keys("other", 1)))
			p.await("to relay", func(s outbox.Stats) bool { return s.Relayed > before })
			return waiting()
		})
	})
}

func TestLockedTableThatNeedsARepairHoldsUpNoOther(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres}, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE big (id integer)")
		p := w.start(options{watches: []outbox.Watch{usersWatch, {Table: "big", Cache: "big", Key: []string{"id"}}}, stopped: true})
		w.exec("ALTER TABLE big DISABLE TRIGGER USER")
		migration := w.begin()
		defer func() { _ = migration.Rollback() }()
		_, err := migration.ExecContext(t.Context(), "LOCK big")
		must(t, err)
		p.run()
		p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, `table "big"`) })
		var longest int
		for end := time.Now().Add(6 * time.Second); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			longest = max(longest, w.count("SELECT coalesce(max(date_part('epoch', now() - query_start)), 0)::integer FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"))
		}
		if longest >= 4 {
			t.Errorf("Run has waited %d s for the table.", longest)
		}
	})
}

func TestP12CollationThatBecomesExactClearsTheCache(t *testing.T) {
	onEach(t, servers, func(_ *testing.T, w *world) {
		typ, value, others := w.looseText()
		w.exec("CREATE TABLE passes (code "+typ+", state text)", "INSERT INTO passes VALUES ('"+value+"', 'valid')")
		cache := w.startRelay(options{watches: []outbox.Watch{passesWatch}}).newPasses("passes", nil)
		w.awaitHandover()
		cache.hold(others[0], "valid")
		w.exec(map[outbox.Dialect]string{outbox.Postgres: "ALTER TABLE passes ALTER code TYPE text", outbox.MySQL: "ALTER TABLE passes MODIFY code varchar(20) COLLATE utf8mb4_bin"}[w.dialect])
		cache.hold(others[0], "")
	})
}

func TestP14RepairWaitsForARestore(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres}, func(t *testing.T, w *world) {
		p := w.startRelay(options{watches: []outbox.Watch{usersWatch}})
		restore, err := w.openWith("application_name=psql").BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = restore.Rollback() }()
		w.dropTrigger()
		p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "need Install") })
		time.Sleep(4 * time.Second) // That is more than two looks.
		if strings.Contains(p.log.String(), "triggers again") {
			t.Error("Run has made the trigger that the restore is about to make.")
		}
		must(t, restore.Commit())
		p.await("to recover", healthy)
	})
}

func TestP12RelayThatMayNotSeeATableReachesOtherSpellings(t *testing.T) {
	onEach(t, mySQLs, func(_ *testing.T, w *world) {
		w.exec("CREATE TABLE passes (code varchar(20), state text)", "INSERT INTO passes VALUES ('Walrus', 'valid')")
		w.install(passesWatch)
		for _, table := range []string{"", "_state", "_watches"} {
			w.exec("GRANT SELECT, UPDATE, DELETE ON tiercache_outbox" + table + " TO guest")
		}
		w.startRelay(options{db: w.as("guest")})
		cache := w.startListener(options{}).newPasses("passes", nil)
		for _, state := range []string{"valid", "revoked", "valid"} {
			w.exec("UPDATE passes SET state = '" + state + "'")
			cache.hold("walrus", state)
		}
	})
}
