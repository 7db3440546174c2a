package outbox_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/outbox"
)

func healthy(s outbox.Stats) bool { return s.HasRelay && s.Problem == "" }

// dropTrigger drops the one that sees updates of users.
func (w *world) dropTrigger() {
	w.t.Helper()
	statements, err := outbox.RemoveSQL(outbox.Config{Dialect: outbox.SQLite}, usersWatch)
	must(w.t, err)
	statement := statements[len(statements)-1]
	if !strings.HasSuffix(statement, "_update") {
		statement = strings.Replace(statement, "_delete", "_update", 1)
	}
	if w.dialect == outbox.Postgres {
		statement = strings.Replace(statement, "_update", "_write ON users", 1)
	}
	w.exec(statement)
}

func (w *world) rebuildUsers() {
	w.t.Helper()
	w.exec("CREATE TABLE copy (id bigint PRIMARY KEY, name varchar(2000), team integer)", "INSERT INTO copy SELECT id, 'copied', team FROM users",
		"DROP TABLE users", "ALTER TABLE copy RENAME TO users")
}

func TestP12RebuiltTableGetsItsTriggersBack(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		// The relay cannot make them, as the command line's cannot.
		w.install(usersWatch)
		fleet := []*process{w.startRelay(options{}), w.startListener(options{watches: []outbox.Watch{usersWatch}}), w.start(options{stopped: true})}
		for _, p := range fleet {
			p.holdShared(1)
		}
		w.rebuildUsers()
		for _, p := range fleet {
			p.hold(1, "copied")
		}
		redistest.Eventually(w.t, "a row from the new triggers", func() bool {
			w.rename(2, "probe")
			return fleet[0].box.Stats().Relayed > 0
		})
		for _, p := range fleet[:2] {
			p.await("to recover", healthy)
		}
		fleet[2].hold(1, "copied")
		w.rename(1, "new")
		for _, p := range fleet {
			p.hold(1, "new")
		}
	})
}

func TestP12NothingStaysFreshWhileATriggerIsMissing(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		fleet := []*process{w.startRelay(options{}), w.startListener(options{})}
		fleet[0].holdShared(1)
		w.dropTrigger()
		for _, name := range []string{"unseen", "unseen again"} {
			w.rename(1, name)
			for _, p := range fleet {
				p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, `table "users" need Install`) })
				redistest.Eventually(t, "a process to read "+name, func() bool { return p.read(1) == name })
			}
		}
		w.install(usersWatch)
		for _, p := range fleet {
			p.await("to recover", healthy)
		}
		redistest.Eventually(t, "Redis to be used again", func() bool {
			must(t, fleet[1].users.Invalidate(t.Context(), 3))
			return fleet[1].read(3) == "old" && w.redisHas(3, "old")
		})
	})
}

func TestP12GapBetweenTwoRunsClearsTheCache(t *testing.T) {
	for name, migrate := range map[string]func(*world){"a rebuild": (*world).rebuildUsers, "a dropped trigger": (*world).dropTrigger} {
		t.Run(name, func(t *testing.T) {
			onEach(t, engines, func(_ *testing.T, w *world) {
				w.install(usersWatch)
				p := w.start(options{stopped: true})
				p.holdShared(1)
				migrate(w)
				w.rename(1, "unseen")
				w.install(usersWatch)
				p.run()
				p.hold(1, "unseen")
			})
		})
	}
}

func TestHarmlessMigrationsAndRemoveKeepTheCache(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		p := w.startRelay(options{watches: []outbox.Watch{usersWatch}})
		p.holdShared(1)
		shape := func() (text string) {
			must(t, w.db.QueryRowContext(t.Context(), "SELECT shape FROM tiercache_outbox_watches").Scan(&text))
			return text
		}
		before := shape()
		w.exec("CREATE INDEX by_team ON users (team)", "ALTER TABLE users ADD COLUMN age integer")
		redistest.Eventually(t, "the relay to see the column", func() bool { return shape() != before })
		must(t, w.box.Remove(t.Context(), usersWatch))
		time.Sleep(4 * time.Second) // A repair would take two passes.
		if sets, err := w.box.Installed(t.Context()); len(sets) > 0 || err != nil || strings.Contains(p.log.String(), "cleared") || !healthy(p.box.Stats()) {
			t.Errorf("Installed = %v, %v; want no triggers, no Clear and no problem.", sets, err)
		}
	})
}

func TestP14WritesGoOnAfterAWatchedColumnIsRenamedOrDropped(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.db.SetMaxOpenConns(1)
		w.install(outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}, Tags: []string{"team:{team}"}})
		w.rename(1, "warm")
		w.takeRows()
		wantCovered := func() {
			t.Helper()
			w.rename(1, "new")
			if rows := strings.Join(w.takeRows(), " "); !strings.Contains(rows, "users clear") && !strings.Contains(rows, "users tag team:7") {
				t.Errorf("The outbox has %q, which does not cover the row's tag.", rows)
			}
		}
		w.exec("ALTER TABLE users RENAME COLUMN team TO squad")
		wantCovered()
		if _, err := w.db.ExecContext(t.Context(), "ALTER TABLE users DROP COLUMN squad"); w.dialect == outbox.SQLite {
			wantError(t, err, "trigger tiercache_outbox_")
		} else {
			must(t, err)
		}
		wantCovered()

		w.install(usersWatch) // It drops the triggers that can no longer work.
		w.wantRows("users clear ")
		w.rename(1, "newer")
		w.wantRows("users key 1")
	})
}

func TestEarlierWatchesAreListedAndPruned(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.exec("CREATE TABLE teams (id integer)")
		teams, later := outbox.Watch{Table: "teams", Cache: "teams", Key: []string{"id"}}, usersWatch
		later.Tags = []string{"team:{team}"}
		w.install(usersWatch, teams)
		w.install(later)
		wantInstalled := func(want ...outbox.Watch) {
			t.Helper()
			sets, err := w.box.Installed(t.Context())
			must(t, err)
			for _, watch := range want {
				if len(sets) != len(want) || !slices.ContainsFunc(sets, func(s outbox.Triggers) bool { return reflect.DeepEqual(s.Watches, []outbox.Watch{watch}) }) {
					t.Errorf("Installed = %+v, want %d sets, and one with %+v.", sets, len(want), watch)
				}
			}
		}
		wantInstalled(usersWatch, teams, later)
		must(t, w.box.Prune(t.Context(), later))
		wantInstalled(teams, later)
		w.rename(1, "new")
		w.wantRows("users key 1", "users tag team:7")
		w.exec("DROP TABLE teams")
		must(t, w.box.Unwatch(t.Context(), "teams"))
		wantInstalled(later)
	})
}

func TestInstallForAnotherTableLeavesTriggersThatNoLongerFit(t *testing.T) {
	for _, migration := range []string{"ALTER TABLE users RENAME COLUMN team TO squad", "ALTER TABLE users RENAME TO people"} {
		t.Run(migration, func(t *testing.T) {
			onEach(t, engines, func(t *testing.T, w *world) {
				w.install(outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}, Tags: []string{"team:{team}"}})
				w.exec("CREATE TABLE profiles (id bigint)", migration)
				w.install(outbox.Watch{Table: "profiles", Cache: "users", Key: []string{"id"}})
				if sets, err := w.box.Installed(t.Context()); len(sets) != 2 || err != nil {
					t.Errorf("Installed = %+v, %v; want the triggers of both tables.", sets, err)
				}
			})
		})
	}
}

func TestInstallForARenamedTableReplacesItsTriggers(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("ALTER TABLE users RENAME TO people")
		w.install(outbox.Watch{Table: "people", Cache: "users", Key: []string{"id"}})
		w.takeRows()
		w.exec("UPDATE people SET name = 'new' WHERE id = 1")
		w.wantRows("users key 1")
	})
}

func TestP12DroppingTriggersThatMissedWritesClearsTheCache(t *testing.T) {
	for name, replace := range map[string]func(*world){
		"Install": func(w *world) { w.exec("ALTER TABLE users DROP COLUMN team"); w.install(usersWatch) },
		"Prune":   func(w *world) { must(w.t, w.box.Prune(w.t.Context(), usersWatch)) },
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, engines, func(_ *testing.T, w *world) {
				w.install(outbox.Watch{Table: "users", Cache: "users", Key: []string{"id"}, Tags: []string{"team:{team}"}})
				p := w.start(options{stopped: true})
				p.holdShared(1)
				w.rebuildUsers()
				replace(w)
				p.run()
				p.hold(1, "copied")
				p.await("to be healthy", healthy)
			})
		})
	}
}

func TestP12NothingStaysFreshWhileTheTriggersMissAReplace(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.rename(2, "two")
		w.rename(3, "three")
		w.install(usersWatch)
		p := w.startRelay(options{}) // It cannot make triggers.
		p.holdShared(1)
		w.exec("CREATE UNIQUE INDEX by_name ON users (name)")
		p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "REPLACE") })
		p.read(1)
		w.exec("REPLACE INTO users VALUES (4, 'old', 7)")
		redistest.Eventually(t, "the row to be gone", func() bool { return strings.Contains(p.read(1), "not found") })
	})
}

func TestRegistryThatIsLostIsAProblem(t *testing.T) {
	w := onAny(t)
	p := w.startRelay(options{watches: []outbox.Watch{usersWatch}})
	w.exec("ALTER TABLE users ADD COLUMN age integer", "UPDATE tiercache_outbox_watches SET shape = ''")
	redistest.Eventually(t, "the relay to read it", func() bool { return w.count("SELECT count(*) FROM tiercache_outbox_watches WHERE shape = ''") == 0 })
	w.exec("DROP TABLE tiercache_outbox_watches")
	p.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "tiercache_outbox_watches") })
}

func TestP12ColumnThatTakesAnothersNameClearsTheCache(t *testing.T) {
	rename := func(from, to string) string { return "ALTER TABLE users RENAME COLUMN " + from + " TO " + to }
	for name, migration := range map[string][]string{
		"after a drop": {"ALTER TABLE users DROP COLUMN name", rename("spare", "name")},
		"in a swap":    {rename("name", "former"), rename("spare", "name"), rename("former", "spare")},
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, engines, func(_ *testing.T, w *world) {
				w.exec("ALTER TABLE users ADD COLUMN spare varchar(2000) DEFAULT 'new'")
				w.install(usersWatch)
				p := w.start(options{stopped: true})
				p.holdShared(1)
				w.exec(migration...)
				p.run()
				p.hold(1, "new")
			})
		})
	}
}

func TestEarlierWatchesThatARebuildEndsAreNoProblemIfTheNewOnesCoverThem(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		later := usersWatch
		later.Tags = []string{"team:{team}"}
		w.install(usersWatch)
		p := w.startRelay(options{watches: []outbox.Watch{later}})
		p.holdShared(1)
		w.rebuildUsers()
		redistest.Eventually(t, "the repair", func() bool { return strings.Contains(p.log.String(), "triggers again") })
		p.await("to recover", healthy)
	})
}

func TestInstallDropsTheTriggersOfACacheThatWentWithItsColumn(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch, outbox.Watch{Table: "users", Cache: "by-team", Key: []string{"team"}})
		w.exec("ALTER TABLE users RENAME COLUMN team TO unused")
		w.install(usersWatch)
		w.takeRows()
		w.rename(1, "new")
		w.wantRows("users key 1")
	})
}

func TestUnwatchTakesTheNewNameOfATable(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("ALTER TABLE users RENAME TO people")
		must(t, w.box.Unwatch(t.Context(), "people"))
		if sets, err := w.box.Installed(t.Context()); err != nil || len(sets) > 0 {
			t.Errorf("Installed = %+v, %v; want none.", sets, err)
		}
	})
}

func TestRemoveChangesNothingIfItCannotReadTheRegistry(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		w.exec("ALTER TABLE tiercache_outbox_watches RENAME COLUMN shape TO other")
		wantError(t, w.box.Remove(t.Context(), usersWatch), "shape")
		w.rename(1, "new")
		w.wantRows("users key 1")
	})
}

func TestP12TableThatIsRebuiltInPlaceWithItsTriggersClearsTheCache(t *testing.T) {
	onEach(t, []dbtest.Engine{sqlite}, func(t *testing.T, w *world) {
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.holdShared(1)
		var definitions string
		must(t, w.db.QueryRowContext(t.Context(), "SELECT group_concat(sql, ';') FROM sqlite_master WHERE tbl_name = 'users'").Scan(&definitions))
		table, triggers, _ := strings.Cut(definitions, ";")
		w.exec("BEGIN; DROP TABLE users; " + table + "; INSERT INTO users VALUES (1, 'rebuilt', 7); " + triggers + "; COMMIT")
		p.run()
		p.hold(1, "rebuilt")
	})
}
