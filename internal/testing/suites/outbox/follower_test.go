package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestP12WritesReachEveryProcessWhileRedisIsDown(t *testing.T) { onEach(t, engines, testOutage) }

func testOutage(t *testing.T, w *world) {
	w.install(usersWatch)
	fleet := []*process{w.startRelay(options{filter: true}), w.startListener(options{filter: true}), w.startListener(options{})}
	fleet[0].holdShared(1)
	w.redis.Freeze()
	for _, p := range fleet {
		p.await("to follow", following)
		p.hold(1, "old")
	}
	for _, name := range []string{"a", "b"} {
		w.rename(1, name)
		for _, p := range fleet {
			p.hold(1, name)
		}
	}
	fleet[1].await("to see the backlog", func(s outbox.Stats) bool { return s.Backlog == 2 && s.Lag > 0 && !s.HasRelay })

	// Redis comes back with the old entry, which nobody may take.
	w.redis.Thaw()
	redistest.Eventually(t, "every process to use Redis again", func() bool {
		recovered := true
		for _, p := range fleet {
			if got := p.read(1); got != "b" {
				t.Fatalf("A process read %q after it had read b.", got)
			}
			s := p.box.Stats()
			recovered = recovered && s.HasRelay && !s.Following && s.Backlog == 0
		}
		return recovered && !w.redisHas(1, "old")
	})
	w.rename(1, "c")
	redistest.Eventually(t, "the key to be stored in Redis again", func() bool {
		must(t, fleet[2].users.Invalidate(t.Context(), 1))
		return fleet[2].read(1) == "c" && w.redisHas(1, "c")
	})
}

// The relay marks the rows, and its messages do not reach the follower.
func TestProcessThatIsCutOffFollowsRowsFromBeforeItNoticed(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		relay, cutOff := w.startRelay(options{}), w.startListener(options{})
		cutOff.holdShared(1)
		cutOff.link.Blackhole()
		w.rename(1, "new")
		relay.hold(1, "new")
		cutOff.hold(1, "new")
		cutOff.await("to follow", following)
		w.rename(1, "newer")
		cutOff.hold(1, "newer")
	})
}

// holdLease keeps any process from becoming the relay, until release is called.
func (w *world) holdLease() (release func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	db, state := w.state()
	renew := func() {
		_, _ = db.ExecContext(ctx, fmt.Sprint("UPDATE ", state, " SET lease_ends = ", time.Now().Add(5*time.Second).UnixMilli()))
	}
	renew()
	go func() {
		for task.Sleep(ctx, 200*time.Millisecond) {
			renew()
		}
	}()
	return func() {
		cancel()
		dbtest.Exec(w.t, db, "UPDATE "+state+" SET lease_ends = 0")
	}
}

func TestFollowedRowKeepsWhatItCoversFromBeingReadInRedis(t *testing.T) {
	many := make([]int, 20)
	for i := range many {
		many[i] = i + 100
	}
	for name, c := range map[string]struct {
		changes     []outbox.Change
		coversOther bool
	}{
		"a key":         {changes: []outbox.Change{outbox.Keys("users", 1)}},
		"a tag":         {changes: []outbox.Change{outbox.Tags("users", "user:1")}},
		"a Clear":       {changes: []outbox.Change{outbox.Clear("users")}, coversOther: true},
		"too many keys": {changes: []outbox.Change{outbox.Keys("users", 1), outbox.Keys("users", many...)}, coversOther: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := onAny(t)
			w.install()
			writer, p := w.start(options{stopped: true}), w.start(options{stopped: true, store: l2.Config{MaxJournal: 10}})
			p.holdShared(1)
			writer.holdShared(2)
			release := w.holdLease()
			p.run()
			w.rename(1, "new")
			must(t, w.box.Add(t.Context(), w.db, c.changes...))
			p.hold(1, "new")
			if !w.redisHas(1, "old") {
				t.Fatal("Redis has lost the old entry, so this shows nothing.")
			}
			if r, err := p.users.Lookup(t.Context(), 2); err != nil || (r.Source == tiered.SourceLoader) != c.coversOther {
				t.Errorf("Another key came from %v, with the error %v.", r.Source, err)
			}

			release()
			writer.hold(1, "new")
			redistest.Eventually(t, "the holds to end", func() bool {
				must(t, p.users.Invalidate(t.Context(), 1))
				writer.read(1)
				r, err := p.users.Lookup(t.Context(), 1)
				return err == nil && r.Source == tiered.SourceL2 && r.Value == "new"
			})
		})
	}
}

func TestFilterThatIsDownloadedBeforeTheRelayHasDeliveredHidesNoRow(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	w.start(options{filter: true, stopped: true}).awaitRedis()
	w.holdLease()
	w.exec("INSERT INTO users VALUES (4, 'added', 1)")

	p := w.start(options{filter: true, stopped: true, bypassed: true})
	p.run()
	p.await("to read the row", func(s outbox.Stats) bool { return s.Following && s.Backlog == 1 })
	p.store.SetBypass(false)
	p.awaitRedis()
	if _, err := p.users.Get(t.Context(), 5); !errors.Is(err, tiered.ErrNotFound) || p.users.Stats().Reads.Filtered != 1 {
		t.Fatalf("The filter is not in use: Get(5) = %v.", err)
	}
	if got := p.read(4); got != "added" {
		t.Errorf("The new row reads as %q.", got)
	}
}

func TestFollowerThatMissedDeletedRowsChecksItsCopies(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	relay := w.start(options{stopped: true})
	relay.timing().Retention = time.Millisecond
	relay.run()
	db := w.database.Open(t)
	db.SetMaxOpenConns(1)
	p := w.start(options{db: db, bypassed: true})
	p.await("to follow", following)
	p.hold(1, "old")

	only, err := db.Conn(t.Context()) // The follower cannot reach the database meanwhile.
	must(t, err)
	w.rename(1, "new")
	w.rename(2, "new")
	w.awaitDeletion()
	p.hold(1, "old")
	must(t, only.Close())
	p.hold(1, "new")
}

func TestOutboxThatIsMadeAgainIsFollowedFromItsStart(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		fleet := []*process{w.startRelay(options{}), w.start(options{bypassed: true})}
		for _, name := range []string{"a", "b", "c"} {
			w.rename(1, name)
		}
		for _, p := range fleet {
			p.hold(1, "c")
		}
		w.awaitDelivery()
		fleet[1].await("to catch up", func(s outbox.Stats) bool { return s.Following && s.Backlog == 0 })
		must(t, w.box.Uninstall(t.Context()))
		w.install(usersWatch)
		w.rename(1, "new")
		for _, p := range fleet {
			p.hold(1, "new")
		}
	})
}
