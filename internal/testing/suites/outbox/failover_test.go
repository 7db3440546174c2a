//go:build databases && linux

package outbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// onOwnServer runs a test on each kind of server that it may restart.
func onOwnServer(t *testing.T, test func(t *testing.T, w *world, server *dbtest.Server)) {
	t.Helper()
	onOwnServers(t, []dbtest.Engine{postgres18, mariaDB, mySQL}, test)
}

func onOwnServers(t *testing.T, kinds []dbtest.Engine, test func(t *testing.T, w *world, server *dbtest.Server)) {
	t.Helper()
	t.Parallel()
	start := map[string]func(testing.TB) *dbtest.Server{postgres18.Name: dbtest.StartPostgres18, mariaDB.Name: dbtest.StartMariaDB, mySQL.Name: dbtest.StartMySQL}
	for _, kind := range kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			server := start[kind.Name](t)
			kind.New = func(testing.TB) dbtest.Database { return server.Database }
			w := newWorld(t, kind)
			w.db.SetMaxIdleConns(0)
			w.install(usersWatch)
			test(t, w, server)
		})
	}
}

// awaitHandover waits until the relay has left notes for the next one that vouch for the present.
func (w *world) awaitHandover() {
	w.t.Helper()
	now := time.Now().UnixMicro()
	redistest.Eventually(w.t, "the relay's handover", func() bool {
		keys, _ := w.redis.Do("KEYS", "tc:{-*}:relay").([]any)
		return slices.ContainsFunc(keys, func(key any) bool {
			var h struct{ Vouched int64 }
			text, _ := w.redis.Do("GET", key).(string)
			return json.Unmarshal([]byte(text), &h) == nil && h.Vouched >= now
		})
	})
}

func TestP12ValuesOfCommitsThatAFailoverLosesAreEnded(t *testing.T) {
	onOwnServer(t, func(t *testing.T, w *world, server *dbtest.Server) {
		fleet := []*process{w.startRelay(options{}), w.startListener(options{}), w.start(options{stopped: true}), w.start(options{bypassed: true})}
		fleet[3].hold(3, "old")
		server.Snapshot()
		w.rename(1, "lost")
		for _, p := range fleet {
			p.hold(1, "lost")
		}
		time.Sleep(3 * time.Second) // The values are no longer among the latest.
		server.FailOver()
		back := time.Now()
		w.rename(3, "new") // Its row takes the lost one's position.
		for _, p := range fleet {
			p.hold(1, "old")
			p.hold(3, "new")
		}
		t.Logf("The lost value was gone everywhere after %v.", time.Since(back))
	})
}

func TestP12FollowerMissesNoneOfTheCommitsThatTakeTheLostOnesPositions(t *testing.T) {
	const rows = 200
	onOwnServers(t, []dbtest.Engine{postgres18, mariaDB}, func(t *testing.T, w *world, server *dbtest.Server) {
		w.addUsers(rows)
		p := w.start(options{bypassed: true, cache: func(cfg *tiered.Config[int64, string]) { cfg.Limiter = unlimited(t) }})
		server.Snapshot()
		for i := range 30 {
			w.rename(1, fmt.Sprint("lost", i))
		}
		p.hold(1, "lost29")
		for id := int64(2); id <= rows; id++ {
			p.hold(id, "old")
		}
		server.FailOver()
		w.db.SetMaxIdleConns(2)
		for id := rows; id > 0; id-- {
			w.rename(id, "new")
		}
		for id := range int64(rows) {
			p.hold(id+1, "new")
		}
	})
}

func TestP12ValueOfACommitThatIsLostBeforeAnyoneSawItsRowIsEnded(t *testing.T) {
	onOwnServer(t, func(t *testing.T, w *world, server *dbtest.Server) {
		db := w.database.Open(t)
		db.SetMaxOpenConns(1)
		relay, bystander := w.startRelay(options{db: db}), w.start(options{stopped: true})
		relay.holdShared(2)
		server.Snapshot()
		only, err := db.Conn(t.Context()) // The relay cannot reach the database meanwhile.
		must(t, err)
		w.rename(1, "lost")
		relay.hold(1, "lost")
		bystander.hold(1, "lost")
		server.FailOver()
		_ = only.Close()
		relay.hold(1, "old")
		bystander.hold(1, "old")
	})
}

func TestP12LostCommitIsEndedAlthoughItsLoaderHasDiedOrRunsNoOutbox(t *testing.T) {
	onOwnServers(t, []dbtest.Engine{postgres18, mariaDB}, func(t *testing.T, w *world, server *dbtest.Server) {
		db := w.database.Open(t)
		db.SetMaxOpenConns(1)
		relay, bystander := w.startRelay(options{db: db}), w.start(options{stopped: true})
		w.awaitHandover()
		server.Snapshot()
		only, err := db.Conn(t.Context())
		must(t, err)
		w.exec("UPDATE users SET name = 'lost' WHERE id < 3")
		for id, p := range map[int64]*process{1: relay, 2: bystander} {
			p.share(id, "lost")
		}
		relay.stop()
		server.FailOver()
		_ = only.Close()
		for _, p := range []*process{w.start(options{}), bystander} {
			p.hold(1, "old")
			p.hold(2, "old")
		}
	})
}

func TestP12RestoreIsNoticedByAFleetThatStartsAfterIt(t *testing.T) {
	onOwnServer(t, func(_ *testing.T, w *world, server *dbtest.Server) {
		first := w.startRelay(options{})
		server.Snapshot()
		w.rename(1, "lost")
		first.share(1, "lost")
		w.awaitHandover()
		first.read(1)
		first.stop()
		server.FailOver()
		w.rename(2, "new")
		second := w.start(options{stopped: true})
		second.hold(1, "lost")
		second.run()
		second.hold(1, "old")
	})
}

func TestRestartThatLosesNothingKeepsTheCache(t *testing.T) {
	onOwnServer(t, func(t *testing.T, w *world, server *dbtest.Server) {
		quick := options{cache: func(cfg *tiered.Config[int64, string]) { cfg.LoadTimeout = time.Second }}
		fleet := []*process{w.startRelay(quick), w.startListener(quick)}
		w.rename(2, "new")
		for _, p := range fleet {
			p.holdShared(1)
		}
		time.Sleep(4 * time.Second) // The value is no longer among the latest.
		w.awaitHandover()
		server.Restart()
		for _, p := range fleet {
			redistest.Eventually(t, "a process to notice", func() bool { return strings.Contains(p.log.String(), "just before") })
		}
		w.rename(2, "newer")
		for _, p := range fleet {
			p.await("to recover", healthy)
			p.hold(2, "newer")
			if strings.Contains(p.log.String(), "clear") || !w.redisHas(1, "old") {
				t.Error("The restart has cost the cache its value.")
			}
		}
		redistest.Eventually(t, "the relay to doubt the last loads", func() bool { return w.redis.Do("HEXISTS", "tc:{users}:control", "doubts") == int64(1) })
		quick.cache = func(cfg *tiered.Config[int64, string]) {
			cfg.LoadTimeout, cfg.Load = time.Second, func(context.Context, int64) (string, error) { return "loaded again", nil }
		}
		late := w.start(quick)
		late.awaitRedis()
		late.hold(1, "old")
	})
}

func TestRelayMendsPositionsThatAreOutOfOrder(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	w.exec("UPDATE tiercache_outbox_state SET delivered = 500, checkpoint = 400, settled = 300")
	bystander := w.start(options{stopped: true})
	bystander.holdShared(1)
	w.rename(1, "new")
	w.startRelay(options{})
	bystander.hold(1, "new")
}

func TestProcessThatCannotBecomeTheRelayClearsOnlyOnce(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		first := w.startRelay(options{})
		w.rename(1, "lost")
		first.await("to relay the row", func(s outbox.Stats) bool { return s.Relayed > 0 })
		w.awaitHandover()
		first.stop()
		w.exec("DELETE FROM tiercache_outbox", "UPDATE tiercache_outbox_state SET last_seq = 0, delivered = 0")
		second := w.start(options{db: w.openWith("default_transaction_read_only=on"), stopped: true})
		second.timing().StepPause = 10 * time.Millisecond
		second.run()
		second.await("to fail to take the lease", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "read-only") })
		time.Sleep(time.Second)
		if clears := strings.Count(second.log.String(), "clears the caches"); clears != 1 {
			t.Errorf("It has cleared the caches %d times, want once.", clears)
		}
	})
}

func TestP12RestoreToBeforeTheFirstRelayIsNoticed(t *testing.T) {
	onEach(t, []dbtest.Engine{postgres}, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		first := w.startRelay(options{})
		w.rename(1, "lost")
		w.awaitDelivery()
		w.awaitHandover()
		first.share(1, "lost")
		first.stop()
		w.rename(1, "old")
		w.exec("DELETE FROM tiercache_outbox", "UPDATE tiercache_outbox_state SET relay = 0, last_seq = 0, delivered = 0, checkpoint = 0")
		w.start(options{}).hold(1, "old")
	})
}

func TestCrashOfOneBackendCountsAsARestart(t *testing.T) {
	onOwnServers(t, []dbtest.Engine{postgres18}, func(t *testing.T, w *world, _ *dbtest.Server) {
		p := w.startRelay(options{})
		conn, err := w.db.Conn(t.Context())
		must(t, err)
		defer conn.Close()
		var backend int
		must(t, conn.QueryRowContext(t.Context(), "SELECT pg_backend_pid()").Scan(&backend))
		must(t, syscall.Kill(backend, syscall.SIGKILL))
		redistest.Eventually(t, "the relay to notice", func() bool { return strings.Contains(p.log.String(), "just before") })
	})
}
