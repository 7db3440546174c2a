//go:build databases && linux

package outbox_test

import (
	"database/sql"
	"flag"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

var bulkRows = flag.Int("bulk", 60_000, "how many rows the tests of large transactions write")

// addRows puts that many rows for another cache in the outbox, with one statement.
func (w *world) addRows(db outbox.Tx, count int) {
	w.t.Helper()
	item := "CAST(seq AS char)"
	if w.dialect == outbox.Postgres {
		item = "seq::text::bytea"
	}
	_, err := db.ExecContext(w.t.Context(), "INSERT INTO tiercache_outbox (cache, kind, item) SELECT 'bulk', 'key', "+item+" FROM "+w.numbers(count+3))
	must(w.t, err)
}

func TestLaterWriteOvertakesALargeOne(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		relay, bystander := w.start(options{stopped: true}), w.start(options{stopped: true})
		bystander.holdShared(1)
		w.addRows(w.db, *bulkRows)
		relay.link.SetDistance(5 * time.Millisecond)
		relay.run()
		relay.await("to start on the rows", func(s outbox.Stats) bool { return s.Relayed > 0 })
		took := timeOf(func() {
			w.rename(1, "new")
			bystander.hold(1, "new")
		})
		relayed := relay.box.Stats().Relayed
		t.Logf("The write took %v to arrive, by when %d rows had been relayed.", took, relayed)
		if relayed >= uint64(*bulkRows) {
			t.Error("The write has waited for all the rows before it.")
		}
	})
}

// busyTime returns how many of a pool's connections are in use, on average.
func busyTime(db *sql.DB, window time.Duration) (share float64) {
	var busy, samples float64
	for end := time.Now().Add(window); time.Now().Before(end); time.Sleep(time.Millisecond) {
		busy, samples = busy+float64(db.Stats().InUse), samples+1
	}
	return busy / samples
}

func awaitIdle(t *testing.T, db *sql.DB) {
	t.Helper()
	var share float64
	redistest.Eventually(t, "the relay to leave the database mostly alone", func() bool {
		share = busyTime(db, 2*time.Second)
		return share < 0.15
	})
	t.Logf("The relay kept a connection busy for %.1f%% of the time.", 100*share)
}

// startRelayThatSeldomSweeps returns one that gets its rows from the polls between sweeps, or not at all.
func (w *world) startRelayThatSeldomSweeps(db *sql.DB) *process {
	p := w.start(options{db: db, stopped: true})
	p.timing().SweepRest = time.Hour
	p.run()
	p.await("to be the relay", func(s outbox.Stats) bool { return s.Relaying })
	return p
}

func TestPollsPassOverALargeOpenTransaction(t *testing.T) {
	aloneOnEach(t, []dbtest.Engine{postgres18, mySQL, mariaDB}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		db := w.database.Open(t)
		p := w.startRelayThatSeldomSweeps(db)
		p.holdShared(1)
		p.holdShared(2)
		slow, bulk := w.begin(), w.begin()
		defer func() { _, _ = slow.Rollback(), bulk.Rollback() }()
		_, err := slow.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 1")
		must(t, err)
		rows := *bulkRows
		if w.dialect == outbox.Postgres { // It passes over a row about ten times as fast.
			rows *= 10
		}
		w.addRows(bulk, rows)
		awaitIdle(t, db)
		w.rename(2, "quick")
		t.Logf("A later write arrived after %v.", timeOf(func() { p.hold(2, "quick") }))
		must(t, slow.Commit())
		t.Logf("An earlier one arrived after %v.", timeOf(func() { p.hold(1, "slow") }))
		must(t, bulk.Commit())
		t.Logf("The large one began to after %v.", timeOf(func() { p.await("to see the commit", func(s outbox.Stats) bool { return s.Relayed > 2 }) }))
	})
}

func TestPollsPassOverRowsThatAnOldSnapshotKeeps(t *testing.T) {
	aloneOnEach(t, []dbtest.Engine{postgres, mariaDB}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		backup, err := w.db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		must(t, err)
		defer func() { _ = backup.Rollback() }()
		var users int
		must(t, backup.QueryRowContext(t.Context(), "SELECT count(*) FROM users").Scan(&users))
		db := w.database.Open(t)
		p := w.startRelayThatSeldomSweeps(db)
		for sent := 0; sent < *bulkRows; sent += 10_000 {
			w.addRows(w.db, 10_000)
			w.awaitDelivery()
		}
		p.holdShared(1)
		awaitIdle(t, db)
		w.rename(1, "new")
		t.Logf("A later write arrived after %v.", timeOf(func() { p.hold(1, "new") }))
	})
}
