//go:build databases && linux

package outbox_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

func TestSyncFindsARowThatCommitsOutOfOrderAndWaitsForNoTransaction(t *testing.T) {
	onEach(t, append([]dbtest.Engine{pooled}, servers...), func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.startRelay(options{})
		p := w.startListener(options{})
		p.holdShared(2)
		slow := w.begin()
		_, err := slow.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 2")
		must(t, err)
		p.wantOwnWrites()
		must(t, slow.Commit())
		p.sync()
		if got := p.read(2); got != "slow" {
			t.Errorf("After Sync, the user is %q, want \"slow\".", got)
		}
	})
}

func TestSyncFindsRowsThatTakeThePlaceOfLostOnes(t *testing.T) {
	onOwnServer(t, func(t *testing.T, w *world, server *dbtest.Server) {
		fleet := []*process{w.start(options{db: w.db, stopped: true}).awaitRedis(), w.start(options{db: w.db, stopped: true, bypassed: true})}
		addOthers := func(rows int) { // So many are given positions.
			must(t, w.box.Add(t.Context(), w.db, outbox.Keys("others", make([]int, rows)...)))
		}
		server.Snapshot()
		addOthers(1000)
		for _, p := range fleet {
			p.sync()
			p.hold(1, "old")
		}
		server.FailOver()
		w.rename(1, "new")
		addOthers(2000)
		for i, p := range fleet {
			p.sync()
			if got := p.read(1); got != "new" {
				t.Errorf("After Sync, process %d has %q, want \"new\".", i, got)
			}
		}
	})
}
