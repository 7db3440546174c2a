//go:build databases && linux

package outbox_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestOutboxWorksThroughATransactionPooler(t *testing.T) {
	t.Run("with Redis up", func(t *testing.T) { onEach(t, []dbtest.Engine{pooled}, testWritesArrive) })
	t.Run("with Redis down", func(t *testing.T) { onEach(t, []dbtest.Engine{pooled}, testOutage) })
}

// The open transaction must hold up neither the later rows nor their deletion.
func TestRowThatCommitsOutOfOrderIsNotLost(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install(usersWatch)
		relay := w.start(options{stopped: true})
		relay.timing().Retention = 2 * time.Second
		relay.run()
		fleet := []*process{relay, w.start(options{bypassed: true})}
		relay.holdShared(1)
		fleet[1].hold(1, "old")
		slow := w.begin()
		_, err := slow.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 1")
		must(t, err)
		for _, name := range []string{"quick", "quicker"} {
			w.rename(2, name)
			for _, p := range fleet {
				p.hold(2, name)
			}
		}
		w.awaitDeletion()
		must(t, slow.Commit())
		for _, p := range fleet {
			p.hold(1, "slow")
		}
	})
}

// Every process numbers rows while Redis is down, and each must see each row.
func TestFollowersThatRaceToNumberRowsLoseNone(t *testing.T) {
	const writers, writes = 6, 150
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install()
		var version atomic.Value
		version.Store("old")
		var fleet []*process
		for range 4 {
			p := w.start(options{stopped: true, bypassed: true, cache: func(cfg *tiered.Config[int64, string]) {
				cfg.Load = func(context.Context, int64) (string, error) { return version.Load().(string), nil }
				cfg.Limiter = unlimited(t)
			}})
			p.timing().StepPause = time.Millisecond
			p.run()
			p.await("to follow", following)
			for id := range int64(writers * writes) {
				if got := p.read(id); got != "old" {
					t.Fatalf("User %d reads as %q.", id, got)
				}
			}
			fleet = append(fleet, p)
		}
		version.Store("new")
		var writing errgroup.Group
		for writer := range writers {
			writing.Go(func() error {
				for i := range writes {
					tx, err := w.db.BeginTx(t.Context(), nil)
					if err != nil {
						return err
					}
					err = w.box.Add(t.Context(), tx, outbox.Keys("users", writer*writes+i))
					time.Sleep(rand.N(3 * time.Millisecond))
					if err := errors.Join(err, tx.Commit()); err != nil {
						return err
					}
				}
				return nil
			})
		}
		must(t, writing.Wait())
		for _, p := range fleet {
			for id := range int64(writers * writes) {
				redistest.Eventually(t, "a follower to see each row", func() bool { return p.read(id) == "new" })
			}
		}
	})
}

func TestOutageOfTheDatabaseLosesNoRow(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install(usersWatch)
		link, through := redistest.NewLink(t, w.database.Addr), w.database
		through.Addr = link.Addr()
		p := w.startRelay(options{db: through.Open(t)})
		p.holdShared(1)
		link.Cut()
		p.await("to report the outage", func(s outbox.Stats) bool { return s.Problem != "" && !s.HasRelay })
		w.rename(1, "new")
		link.Heal()
		p.hold(1, "new")
		p.await("to recover", func(s outbox.Stats) bool { return s.Problem == "" && s.HasRelay })
	})
}

func TestInstallGivesUpOnABusyTable(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		db := w.database.Open(t)
		db.SetMaxOpenConns(1)
		setting := func() (value string) {
			query := map[outbox.Dialect]string{outbox.Postgres: "SHOW lock_timeout", outbox.MySQL: "SELECT @@lock_wait_timeout"}[w.dialect]
			must(t, db.QueryRowContext(t.Context(), query).Scan(&value))
			return value
		}
		box, err := outbox.New(db, nil, outbox.Config{Dialect: w.dialect})
		must(t, err)
		before, long := setting(), w.begin()
		_, err = long.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 1")
		must(t, err)
		patient, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		wantError(t, box.Install(patient, usersWatch), `table "users"`, "timeout")
		w.rename(2, "not blocked")
		if after := setting(); after != before {
			t.Errorf("The connection's limit has changed from %s to %s.", before, after)
		}
		must(t, long.Commit())
		must(t, box.Install(t.Context(), usersWatch))
	})
}

func TestWriterNeedsNoNewPrivilege(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("GRANT SELECT, UPDATE ON users TO guest")
		guest := w.database
		guest.User = "guest"
		db := guest.Open(t)
		db.SetMaxOpenConns(1)
		if w.dialect == outbox.Postgres { // Nor can it divert the trigger.
			dbtest.Exec(t, db, "CREATE TEMPORARY TABLE tiercache_outbox (cache text, kind text, item bytea)")
		} else {
			wantError(t, w.box.Add(t.Context(), db, outbox.Clear("users")), "denied")
		}
		dbtest.Exec(t, db, "UPDATE users SET name = 'new' WHERE id = 1")
		w.wantRows("users key 1")
	})
}

func TestPostgreSQLsOwnFeatures(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE SCHEMA shop", "CREATE DOMAIN sku AS varchar(20)", "CREATE TYPE mood AS ENUM ('calm')", "CREATE EXTENSION citext",
			`CREATE TABLE shop."Items" (sku sku, mood mood, owner bigint REFERENCES users ON DELETE CASCADE, code char(4), mail citext) PARTITION BY LIST (mood)`,
			`CREATE TABLE shop.rest PARTITION OF shop."Items" DEFAULT`)
		watch := outbox.Watch{Table: "shop.Items", Cache: "items", Key: []string{"sku", "mood"}}
		w.install(watch)
		w.exec("INSERT INTO shop.rest VALUES ('a', 'calm', 1)", "DELETE FROM users WHERE id = 1", `TRUNCATE shop."Items"`)
		w.wantRows("items key a:calm", "items key a:calm", "items clear ")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "shop.Items", Cache: "c", Key: []string{"code", "mail"}}), `"character"`, `"citext"`)

		w.exec(`ALTER TABLE shop."Items" DISABLE TRIGGER USER`)
		w.install(watch)
		w.exec(`TRUNCATE shop."Items"`)
		w.wantRows("items clear ")

		inSchema, err := outbox.New(w.db, nil, outbox.Config{Dialect: outbox.Postgres, Table: "shop.changes"})
		must(t, err)
		must(t, inSchema.Install(t.Context(), usersWatch))
		w.rename(2, "new")
		if s, err := inSchema.ReadStats(t.Context()); err != nil || s.Backlog != 1 {
			t.Errorf("ReadStats = %+v, %v; want one row.", s, err)
		}
		must(t, inSchema.Uninstall(t.Context()))
		w.rename(2, "no trigger fails")
	})
}

func TestOutboxesOfOneNameInTwoSchemasEachGetTheirRows(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.exec("CREATE SCHEMA eu", "CREATE SCHEMA us")
		var boxes []*outbox.Outbox
		for _, table := range []string{"eu.changes", "us.changes"} {
			box, err := outbox.New(w.db, nil, outbox.Config{Dialect: outbox.Postgres, Table: table})
			must(t, err)
			must(t, box.Install(t.Context(), usersWatch))
			boxes = append(boxes, box)
		}
		w.rename(1, "new")
		must(t, boxes[0].Unwatch(t.Context(), "users"))
		w.rename(2, "new")
		for i, box := range boxes {
			if s, err := box.ReadStats(t.Context()); err != nil || int(s.Backlog) != i+1 {
				t.Errorf("Outbox %d has %+v, %v; want %d rows.", i, s, err, i+1)
			}
		}
	})
}

func TestTriggerOfAnOutboxOnAnotherSearchPathIsNotTakenForOurs(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.exec("CREATE SCHEMA eu", "CREATE SCHEMA us", "SET search_path = eu, public")
		w.install(usersWatch)
		w.exec("SET search_path = us, public")
		wantError(t, w.box.Install(t.Context(), usersWatch), "already exists")
	})
}

func TestOutboxLeavesTheTriggersOfOneLaterOnItsSearchPathAlone(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.exec("CREATE SCHEMA app", "SET search_path = app")
		w.install()
		w.exec("SET search_path = public")
		w.install(usersWatch)

		w.exec("SET search_path = app, public")
		wantError(t, w.box.Install(t.Context(), usersWatch), "already exists")
		must(t, w.box.Unwatch(t.Context(), "users"))
		must(t, w.box.Remove(t.Context(), usersWatch))

		w.exec("SET search_path = public")
		w.rename(1, "new")
		w.wantRows("users key 1")
	})
}

func TestUninstallFindsTriggersThatWereMadeUnderAnotherSearchPath(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.install()
		w.exec("CREATE SCHEMA tenant", "SET search_path = tenant, public")
		w.install(usersWatch)
		w.rename(1, "new")
		w.wantRows("users key 1")
		must(t, w.box.Uninstall(t.Context()))
		w.rename(1, "no trigger fails")
	})
}

func TestScriptLeavesTheSettingsOfAMigrationAsTheyWere(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		statements, err := outbox.InstallSQL(outbox.Config{Dialect: outbox.Postgres}, usersWatch)
		must(t, err)
		tx, err := w.db.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		for _, statement := range append([]string{"SET LOCAL lock_timeout = '7s'", "SET LOCAL search_path = public"}, statements...) {
			_, err := tx.ExecContext(t.Context(), statement)
			must(t, err)
		}
		var settings string
		must(t, tx.QueryRowContext(t.Context(), "SELECT current_setting('lock_timeout') || ' ' || current_setting('search_path')").Scan(&settings))
		if settings != "7s public" {
			t.Errorf("The settings are %q afterwards.", settings)
		}
	})
}

func TestStricterIsolationIsReportedAndLosesNoRow(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("ALTER DATABASE " + w.database.Name + " SET default_transaction_isolation = serializable")
		rival := w.begin()
		_, err := rival.ExecContext(t.Context(), "UPDATE tiercache_outbox_state SET checkpoint_at = 1")
		must(t, err)
		w.rename(1, "new")
		p := w.start(options{bypassed: true})
		redistest.Eventually(t, "the process to wait for its rival", func() bool {
			return w.count("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
		})
		must(t, rival.Commit())
		p.hold(1, "new")
		w.rename(1, "newer")
		p.hold(1, "newer")
		if log := p.log.String(); strings.Count(log, "SERIALIZABLE") != 1 || strings.Contains(log, "40001") {
			t.Error("The process must warn once of the isolation, and not of the race that it lost.")
		}
	})
}

func TestMySQLsOwnTypes(t *testing.T) {
	onEach(t, mySQLs, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE items (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, name varchar(9) COLLATE latin1_bin, padded int(5) zerofill, raw binary(16)) AUTO_INCREMENT = 50")
		wantError(t, w.box.Install(t.Context(), outbox.Watch{Table: "items", Cache: "c", Key: []string{"padded", "raw"}}), "zerofill", "binary(16)")
		w.install(outbox.Watch{Table: "items", Cache: "c", Key: []string{"ID", "name"}})
		result, err := w.db.ExecContext(t.Context(), "INSERT INTO items (name) VALUES ('Zoë')")
		must(t, err)
		if id, _ := result.LastInsertId(); id != 50 {
			t.Errorf("The trigger has changed the last ID to %d.", id)
		}
		w.exec("UPDATE items SET id = 18446744073709551615")
		w.wantRows("c key 50:Zoë", "c key 50:Zoë", "c key 18446744073709551615:Zoë")
	})
}

func TestAddTakesANativePgxTransaction(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install()
		conn, err := pgx.Connect(t.Context(), w.database.DSN())
		must(t, err)
		defer conn.Close(t.Context())
		for id, end := range []func(pgx.Tx, context.Context) error{pgx.Tx.Rollback, pgx.Tx.Commit} {
			tx, err := conn.Begin(t.Context())
			must(t, err)
			must(t, w.box.Add(t.Context(), outbox.Pgx(tx), outbox.Keys("users", id)))
			must(t, end(tx, t.Context()))
		}
		w.wantRows("users key 1")
	})
}

func unlimited(tb testing.TB) *limiter.Limiter {
	tb.Helper()
	l, err := limiter.New(limiter.Config{Rate: 100_000})
	must(tb, err)
	return l
}
