//go:build databases && linux

package outbox_test

import (
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

func TestMembersCountThemselvesThroughATransactionPooler(t *testing.T) {
	onEach(t, []dbtest.Engine{pooled}, testMembersCountThemselves)
}

func TestMembersDoWithoutTheirTableUntilAMigrationMakesIt(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres, mariaDB}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("DROP TABLE tiercache_outbox_members")
		a := w.startMember(options{bypassed: true})
		a.awaitLog("tiercache_outbox_members")
		a.awaitLog("StartingShare")
		if s, problem := a.limiter.Stats().Fleet, a.box.Stats().Problem; !s.Starting || s.RateShare != 0.05 || strings.Contains(problem, "members") {
			t.Errorf("The process has %+v and the problem %q, want its starting share and a working outbox.", s, problem)
		}
		statements, err := outbox.InstallSQL(outbox.Config{Dialect: w.dialect}, usersWatch)
		must(t, err)
		w.exec(statements...)
		w.awaitShares("from the new table", true, 0.95, a)
	})
}

func TestRoleThatMayRunTheOutboxGetsTheTableOfMembers(t *testing.T) {
	onEach(t, postgreses, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("DROP TABLE tiercache_outbox_members", "GRANT SELECT, UPDATE ON tiercache_outbox_state TO guest")
		w.install(usersWatch)
		w.awaitShares("as that role", true, 0.95, w.startMember(options{db: w.asGuest(), bypassed: true}))
	})
}

func TestP14MembersUseNoTableThatAnotherRoleHasMade(t *testing.T) {
	onEach(t, postgreses, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("DROP TABLE tiercache_outbox_members")
		dbtest.Exec(t, w.asGuest(), "CREATE TABLE tiercache_outbox_members (budget text, id text, seq bigint, written_at bigint, words text)",
			"GRANT ALL ON tiercache_outbox_members TO app")
		w.install(usersWatch)
		w.startMember(options{bypassed: true}).awaitLog("belongs to a role")
		if n := w.count("SELECT count(*) FROM tiercache_outbox_members"); n != 0 {
			t.Errorf("That table has %d rows.", n)
		}
	})
}

func TestRowsOfDeadMembersAreDeleted(t *testing.T) {
	onEach(t, servers, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("INSERT INTO tiercache_outbox_members VALUES ('db', 'DEAD', 1, 1, ''), ('db', 'outside', 0, 1, '0')")
		a := w.startMember(options{bypassed: true})
		w.awaitShares("without Redis", true, 0.95, a)
		redistest.Eventually(t, "the dead row to go", func() bool { return w.count("SELECT count(*) FROM tiercache_outbox_members WHERE id = 'DEAD'") == 0 })
		if n := w.count("SELECT count(*) FROM tiercache_outbox_members WHERE id IN ('outside', 'default')"); n != 2 {
			t.Errorf("%d of the two lasting rows are left.", n)
		}
	})
}

func TestP14LockedRowsOfMembersUseUpNoConnections(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres, mySQL}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		a := w.startMember(options{bypassed: true})
		w.awaitShares("without Redis", true, 0.95, a)
		tx := w.begin()
		_, err := tx.ExecContext(t.Context(), "UPDATE tiercache_outbox_members SET seq = seq + 1")
		must(t, err)
		waiting := "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'UPDATE%members%seq <=%' AND wait_event_type = 'Lock'"
		if w.dialect == outbox.MySQL {
			waiting = "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '/*M%UPDATE%members%'"
		}
		redistest.Eventually(t, "a write to wait", func() bool { return w.count(waiting) == 1 })
		a.awaitLog("cannot count themselves")
		if n, s := w.count(waiting), a.limiter.Stats().Fleet; n > 1 || !s.Starting {
			t.Errorf("%d statements wait, and the process has %+v. Want one at most, and its starting share.", n, s)
		}
		must(t, tx.Rollback())
		w.awaitShares("again", true, 0.95, a)
	})
}
