//go:build databases && linux

package outbox_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

// lastRelease is the commit whose tables, triggers and relays this one must take over from.
const lastRelease = "72e742b"

// buildLastRelease returns the path of that release's command line.
func buildLastRelease(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	extract := exec.CommandContext(t.Context(), "scripts/extract-commit.sh", lastRelease, dir)
	extract.Dir = "../../../.."
	build := exec.CommandContext(t.Context(), "go", "build", "-o", "tiercache", "./cmd/tiercache")
	build.Dir = dir
	for _, cmd := range []*exec.Cmd{extract, build} {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	return filepath.Join(dir, "tiercache")
}

// installWith runs the script of a command line.
func (w *world) installWith(command string) {
	w.t.Helper()
	dialect := map[outbox.Dialect]string{outbox.Postgres: "postgres", outbox.MySQL: "mysql", outbox.SQLite: "sqlite"}[w.dialect]
	out, err := exec.CommandContext(w.t.Context(), command, "outbox", "sql", "--json", "--dialect", dialect, "--table", "users", "--cache", "users", "--key", "id").Output()
	must(w.t, err)
	var script struct{ Statements []string }
	must(w.t, json.Unmarshal(out, &script))
	w.exec(script.Statements...)
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	former := buildLastRelease(t)
	t.Run("and rollback under writers lose no row", func(t *testing.T) { testUpgradeAndRollbackUnderWritersLoseNoRow(t, former) })
	t.Run("is finished by Run if the table was busy", func(t *testing.T) {
		onEach(t, servers, func(t *testing.T, w *world) {
			w.installWith(former)
			long := w.begin()
			_, err := long.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 2")
			must(t, err)
			p := w.start(options{watches: []outbox.Watch{usersWatch}})
			must(t, long.Commit())
			redistest.Eventually(t, "the upgrade", func() bool { return strings.Contains(p.log.String(), "has made a table's triggers again") })
			w.exec("ALTER TABLE users RENAME COLUMN id TO code", "UPDATE users SET name = 'no trigger fails'")
		})
	})
	t.Run("is finished by Run if SQLite was locked", func(t *testing.T) {
		onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
			w.installWith(former)
			long := w.begin()
			_, err := long.ExecContext(t.Context(), "UPDATE users SET name = 'slow' WHERE id = 2")
			must(t, err)
			w.start(options{watches: []outbox.Watch{usersWatch}})
			must(t, long.Commit())
			redistest.Eventually(t, "the upgrade", func() bool {
				sets, _ := w.box.Installed(t.Context())
				return len(sets) == 1 && sets[0].Watches != nil && w.count("SELECT count(*) FROM sqlite_master WHERE name = 'tiercache_outbox_prune'") == 1
			})
		})
	})
	t.Run("is made again after the former script", func(t *testing.T) {
		onEach(t, servers, func(_ *testing.T, w *world) {
			w.install(usersWatch)
			w.installWith(former)
			w.install(usersWatch)
			w.exec("ALTER TABLE users RENAME COLUMN id TO code", "UPDATE users SET name = 'no trigger fails'")
		})
	})
}

// Each write is to a row of its own, so no later invalidation can cover up for a lost one.
func testUpgradeAndRollbackUnderWritersLoseNoRow(t *testing.T, former string) {
	const rows = 400
	onEach(t, engines, func(t *testing.T, w *world) {
		w.addUsers(rows)
		w.installWith(former)
		startFormerRelay := func() (stop func()) {
			relay := exec.CommandContext(t.Context(), former, "outbox", "relay", "--db", w.database.URL(), "--redis", w.redis.Addr())
			must(t, relay.Start())
			stop = sync.OnceFunc(func() { _, _ = relay.Process.Signal(os.Interrupt), relay.Wait() })
			t.Cleanup(stop)
			return stop
		}
		stopFormer := startFormerRelay()
		bystander := w.start(options{stopped: true, cache: func(cfg *tiered.Config[int64, string]) { cfg.Limiter = unlimited(t) }})
		bystander.awaitRedis()
		for id := range int64(rows) {
			bystander.read(id + 1)
		}
		bystander.holdShared(rows)

		written := 0
		during := func(step func()) { // It waits until the writes that were made meanwhile have arrived.
			var writing errgroup.Group
			from := written
			writing.Go(func() (err error) {
				for ; err == nil && written < from+rows/4-1; time.Sleep(5 * time.Millisecond) {
					written++
					_, err = w.db.ExecContext(t.Context(), fmt.Sprint("UPDATE users SET name = 'new' WHERE id = ", written))
				}
				return err
			})
			time.Sleep(50 * time.Millisecond)
			step()
			must(t, writing.Wait())
			for id := from; id < written; id++ {
				bystander.hold(int64(id+1), "new")
			}
		}
		var p *process
		during(func() { p = w.start(options{watches: []outbox.Watch{usersWatch}}) })
		during(stopFormer)
		p.await("to take over", func(s outbox.Stats) bool { return s.Relaying && s.Problem == "" })
		during(func() { startFormerRelay() })
		during(p.stop)
		if sets, err := w.box.Installed(t.Context()); err != nil || len(sets) != 1 || sets[0].Watches == nil || p.outboxHasWarned() {
			t.Errorf("Installed = %+v, %v; want the one set, upgraded without a warning.", sets, err)
		}
		if !w.redisHas(rows, "old") {
			t.Error("The upgrade has cost the cache a value that nobody changed.")
		}
	})
}
