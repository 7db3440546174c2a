//go:build databases && linux

package outbox_test

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

// openWith returns a pool whose connections have a setting.
func (w *world) openWith(setting string) *sql.DB {
	separator := "?"
	if strings.Contains(w.database.DSN()[strings.LastIndex(w.database.DSN(), "/"):], "?") {
		separator = "&"
	}
	db, err := sql.Open(w.database.Driver, w.database.DSN()+separator+setting)
	must(w.t, err)
	w.t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestOutboxWorksWhateverMySQLsSessionIsSetTo(t *testing.T) {
	for _, setting := range []string{"autocommit=0", "sql_safe_updates=1", "transaction_isolation='READ-UNCOMMITTED'"} {
		t.Run(setting, func(t *testing.T) {
			onEach(t, mySQLs, func(t *testing.T, w *world) {
				setting := setting // Each server has its own name for one.
				if w.Name == mariaDB.Name {
					setting = strings.Replace(setting, "transaction_", "tx_", 1)
				}
				p := w.start(options{db: w.openWith(setting), watches: []outbox.Watch{usersWatch}, stopped: true})
				p.timing().Retention = 100 * time.Millisecond
				p.run()
				p.holdShared(1)
				p.holdShared(2)
				slow := w.begin()
				defer slow.Rollback() //nolint:errcheck // It fails after the commit.
				_, err := slow.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 1")
				must(t, err)
				w.rename(2, "quick")
				p.hold(2, "quick")
				p.hold(1, "old")
				must(t, slow.Commit())
				p.hold(1, "slow")
				w.awaitDeletion()
				if strings.Contains(p.log.String(), "has a problem") {
					t.Error("The outbox has had a problem.")
				}
			})
		})
	}
}

func TestOutboxWorksWithAnEmptySearchPath(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		db, watch := w.openWith("search_path="), outbox.Watch{Table: "public.users", Cache: "users", Key: []string{"id"}}
		box, err := outbox.New(db, nil, outbox.Config{Dialect: outbox.Postgres})
		must(t, err)
		wantError(t, box.Install(t.Context(), watch), "put one in Config.Table")
		p := w.startRelay(options{db: db, outbox: outbox.Config{Table: "public.changes"}, watches: []outbox.Watch{watch}})
		p.holdShared(1)
		dbtest.Exec(t, db, "UPDATE public.users SET name = 'new'")
		p.hold(1, "new")
	})
}

func TestRowSecurityThatHidesTheRowsIsReportedAndKeepsNothingFresh(t *testing.T) {
	onEach(t, postgreses, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("GRANT SELECT, UPDATE, DELETE ON tiercache_outbox, tiercache_outbox_state, tiercache_outbox_watches TO guest")
		p := w.startRelay(options{db: w.as("guest")})
		p.holdShared(1)
		w.exec("CREATE POLICY other_role ON tiercache_outbox TO app USING (true)", "CREATE POLICY reading ON tiercache_outbox FOR SELECT USING (true)",
			"ALTER TABLE tiercache_outbox ENABLE ROW LEVEL SECURITY")
		w.rename(1, "new")
		p.hold(1, "new")
		p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "row-level security") })
		w.exec("CREATE POLICY relay ON tiercache_outbox TO guest USING (true)")
		p.await("to recover", func(s outbox.Stats) bool { return healthy(s) && s.Relayed == 1 })
		w.exec("DROP POLICY other_role ON tiercache_outbox", "ALTER TABLE tiercache_outbox FORCE ROW LEVEL SECURITY")
		p.await("to say that the triggers fail", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "keeps from writing") })
	})
}

func TestP14LocksThatAreHeldForLongUseUpNoConnections(t *testing.T) {
	for name, lock := range map[string]string{"a backup's": "LOCK TABLES tiercache_outbox READ, tiercache_outbox_state READ", "a row's": "SELECT * FROM tiercache_outbox_state FOR UPDATE"} {
		t.Run(name, func(t *testing.T) {
			onEach(t, mySQLs, func(t *testing.T, w *world) {
				w.install(usersWatch)
				const processes = 20
				p := w.startRelay(options{})
				p.holdShared(1)
				for range processes - 1 {
					w.start(options{})
				}
				locker, err := w.db.Conn(t.Context())
				must(t, err)
				defer locker.Close()
				run := func(statements ...string) {
					for _, statement := range statements {
						_, err := locker.ExecContext(t.Context(), statement)
						must(t, err)
					}
				}
				run("BEGIN", lock)
				for end := time.Now().Add(13 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
					if n := w.count("SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() " +
						"AND time >= 1 AND (state LIKE 'Waiting for table%' OR info LIKE '%UPDATE /*+%')"); n > processes {
						t.Errorf("%d processes have %d connections waiting.", processes, n)
						break
					}
				}
				run("UNLOCK TABLES", "COMMIT")
				w.rename(1, "new")
				p.hold(1, "new")
			})
		})
	}
}

// Such an account must not take the triggers that it cannot see for missing ones.
func TestRunNeedsNoPrivilegeOnTheWatchedTables(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		if w.dialect == outbox.Postgres {
			w.db.SetMaxOpenConns(1)
			w.exec("CREATE SCHEMA shop", "ALTER TABLE users SET SCHEMA shop", "SET search_path = public, shop")
		}
		w.install(usersWatch)
		for _, table := range []string{"", "_state", "_watches"} {
			w.exec("GRANT SELECT, UPDATE, DELETE ON tiercache_outbox" + table + " TO guest")
		}
		p := w.startRelay(options{db: w.as("guest")})
		for _, name := range []string{"a", "b"} {
			w.rename(1, name)
			w.awaitDelivery()
		}
		p.holdShared(2)
		if log := p.log.String(); strings.Contains(log, "problem") || strings.Contains(log, "cannot notice") != (w.dialect == outbox.MySQL) {
			t.Error("Run must have no problem, and must warn only if it is not shown the triggers.")
		}
	})
}

func TestP14WritesGoOnAfterATransactionResetsItsSettings(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		tx := w.begin()
		for range 3 {
			_, err := tx.ExecContext(t.Context(), "UPDATE users SET team = team + 1; RESET ALL")
			must(t, err)
		}
		must(t, tx.Commit())
		if rows := w.takeRows(); len(rows) != 9 {
			t.Errorf("The outbox has %q, want nine rows.", rows)
		}
	})
}

func TestP14WriterCannotTakeTheIDsOfAnotherTransaction(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("SET LOCAL tiercache.rows = 999999999999; UPDATE users SET name = 'new' WHERE id = 1")
		if w.count("SELECT count(*) FROM tiercache_outbox WHERE id >> 28 = xmin::text::bigint") != 1 {
			t.Error("The row's ID is not among those of its transaction.")
		}
	})
}

func TestTimeZoneOfASessionIsNoMigration(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("ALTER TABLE users ADD COLUMN age integer")
		shapes := "SELECT length(shape) FROM tiercache_outbox_watches"
		before := w.count(shapes)
		p := w.startRelay(options{db: w.openWith("time_zone='%2B05:00'")})
		redistest.Eventually(t, "the relay to see the column", func() bool { return w.count(shapes) != before })
		if strings.Contains(p.log.String(), "cleared") {
			t.Error("The relay has cleared the cache.")
		}
	})
}
