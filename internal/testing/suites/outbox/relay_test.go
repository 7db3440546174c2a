package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/outbox"
	"github.com/tiercache/tiercache/tiered"
)

func TestP12CommittedWriteReachesEveryProcess(t *testing.T) { onEach(t, engines, testWritesArrive) }

func testWritesArrive(t *testing.T, w *world) {
	w.install(usersWatch)
	relay, listener := w.startRelay(options{filter: true}), w.startListener(options{filter: true})
	bystander := w.start(options{stopped: true})
	fleet := []*process{relay, listener, bystander}
	for _, p := range fleet {
		p.holdShared(1)
		p.holdShared(2)
		if _, err := p.users.Get(t.Context(), 4); !errors.Is(err, tiered.ErrNotFound) {
			t.Fatalf("Get(4) = %v before the insert.", err)
		}
	}
	w.exec("UPDATE users SET name = 'new' WHERE id = 1", "DELETE FROM users WHERE id = 2", "INSERT INTO users VALUES (4, 'added', 1)")
	for _, p := range fleet {
		p.hold(4, "added")
		p.hold(1, "new")
		if _, err := p.users.Get(t.Context(), 2); !errors.Is(err, tiered.ErrNotFound) {
			t.Errorf("Get(2) = %v after the delete.", err)
		}
	}
	relay.await("to count its rows", func(s outbox.Stats) bool { return s.Relayed == 3 && s.Backlog == 0 && s.Problem == "" })
	if got := listener.users.Stats().L2.Outbox; got == nil || !got.HasRelay || bystander.users.Stats().L2.Outbox != nil {
		t.Errorf("The cache's statistics have %+v, and should have them only where an outbox runs.", got)
	}

	must(t, w.box.Remove(t.Context(), usersWatch))
	for name, change := range map[string]outbox.Change{"tagged": outbox.Tags("users", "user:1"), "cleared": outbox.Clear("users")} {
		w.rename(1, name)
		must(t, w.box.Add(t.Context(), w.db, change))
		for _, p := range fleet {
			p.hold(1, name)
		}
	}
}

func TestAnotherProcessTakesOverFromARelayThatStopsOrIsCutOff(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		first, second := w.startRelay(options{}), w.startListener(options{})
		bystander := w.start(options{stopped: true})
		bystander.holdShared(1)
		first.link.Blackhole()
		w.rename(1, "a")
		bystander.hold(1, "a")
		first.hold(1, "a")
		if !second.box.Stats().Relaying {
			t.Error("The row was delivered, but not by the second process.")
		}
		first.link.Heal()
		second.stop()
		w.rename(1, "b")
		bystander.hold(1, "b")
	})
}

func TestLeaseOfADeadRelayRunsOut(t *testing.T) {
	onEach(t, engines, func(_ *testing.T, w *world) {
		w.install(usersWatch)
		db := w.database.Open(w.t)
		first := w.startRelay(options{db: db})
		second := w.startListener(options{})
		must(w.t, db.Close()) // It can no longer resign.
		first.stop()
		second.await("to take over", func(s outbox.Stats) bool { return s.Relaying })
	})
}

// Each write might wait for Timeout, and the relay's own process reads no new row meanwhile.
func TestRelayWaitsOnlyOnceForARedisThatHasStopped(t *testing.T) {
	w := onAny(t)
	w.install()
	p := w.startRelay(options{})
	w.redis.Freeze()
	must(t, w.box.Add(t.Context(), w.db, keyOf500Caches(1)...))
	p.await("to follow", following)
}

func keyOf500Caches(key int) (changes []outbox.Change) {
	for i := range 500 {
		changes = append(changes, outbox.Keys(fmt.Sprint("cache-", i), key))
	}
	return changes
}

// One after another, the caches would take 500 round trips of 20 ms for each page.
func TestWritesToManyCachesShareTheirRoundTrips(t *testing.T) {
	w := onAny(t)
	w.install()
	p := w.startRelay(options{})
	p.link.SetDistance(20 * time.Millisecond)
	key := 0
	redistest.Eventually(t, "500 caches' rows to be relayed within 3 s", func() bool {
		began := time.Now()
		key++
		must(t, w.box.Add(t.Context(), w.db, keyOf500Caches(key)...))
		w.awaitDelivery()
		return time.Since(began) < 3*time.Second
	})
}

func TestOneProcessClaimsToRelayWhileManyCachesAreWritten(t *testing.T) {
	w := onAny(t)
	w.install()
	fleet := []*process{w.startRelay(options{}), w.startListener(options{})}
	for _, p := range fleet {
		p.link.SetDistance(2 * time.Millisecond)
	}
	// A relay that a busy machine has stalled may lose its lease, and learns that in its next round.
	samples, both := 0, 0
	for key := range 16 { // That is 2,000 rows a second, for longer than a lease.
		must(t, w.box.Add(t.Context(), w.db, keyOf500Caches(key)...))
		for range 10 {
			time.Sleep(25 * time.Millisecond)
			if samples++; fleet[0].box.Stats().Relaying && fleet[1].box.Stats().Relaying {
				both++
			}
		}
	}
	w.awaitDelivery()
	if both > samples/10 {
		t.Errorf("Both processes claimed to relay in %d of %d samples.", both, samples)
	}
}

// A Redis that thaws runs the post whose timeout made the relay resign.
func TestLateProgressOfAFormerRelayIsNotListenedTo(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	w.startRelay(options{}).stop()
	var former int64
	db, state := w.state()
	must(t, db.QueryRowContext(t.Context(), "SELECT relay FROM "+state).Scan(&former))
	w.redis.Do("SET", format.RelayKey("tc", former), "0 0 0")

	p := w.start(options{stopped: true})
	p.holdShared(1)
	p.run()
	w.rename(1, "new")
	p.hold(1, "new")
}

func TestNewRelaySendsAgainWhatAFailoverHasUndone(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	master, replica := w.redis, redistest.Start(t)
	replication := redistest.NewLink(t, master.Addr())
	// A master changes its replication ID for its first replica. A failover from an ID that no
	// store has seen counts as a restart, after which the old entry is a miss anyway.
	replica.FollowAt(master, replication.Addr())
	first := w.startRelay(options{})
	first.holdShared(1)
	w.redis = replica
	redistest.Eventually(t, "the replica to have the entry", func() bool { return w.redisHas(1, "old") })

	replication.Cut()
	w.rename(1, "new")
	w.awaitDelivery()
	first.stop()
	_ = first.store.Close() // What it remembers of its writes dies with it.
	master.Kill()
	replica.Do("REPLICAOF", "NO", "ONE")

	second := w.start(options{stopped: true})
	second.holdShared(1)
	second.run()
	second.hold(1, "new")
}

func TestRowsAreRelayedWhileRedisIsOutOfMemory(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	bystander := w.start(options{stopped: true})
	bystander.holdShared(1)
	w.redis.Do("CONFIG", "SET", "maxmemory", "1")
	w.startRelay(options{})
	w.startListener(options{})
	w.rename(1, "new")
	bystander.hold(1, "new")
}

func TestBadRowsAreReportedAndBlockNoOther(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		p := w.startRelay(options{})
		p.holdShared(1)
		w.exec("INSERT INTO tiercache_outbox (cache, kind, item) VALUES ('a b', 'key', '1'), ('users', 'Key', '1'), " +
			"('users', 'key', '" + strings.Repeat("1", 100_000) + "'), ('users', 'key', 'user:1'), ('usres', 'tag', 'x'), ('shared', 'key', '')")
		w.start(options{stopped: true, cache: func(cfg *tiered.Config[int64, string]) { cfg.Name = "shared" }})
		w.rename(1, "new")
		p.hold(1, "new")
		p.await("to report them", func(s outbox.Stats) bool { return s.BadRows == 3 && slices.Equal(s.UnusedCaches, []string{"usres"}) })
		for _, want := range []string{`its cache is \"a b\"`, `its kind is \"Key\"`, "longer than 1024 bytes", "cache=usres", "whose text no int64 can have"} {
			if !strings.Contains(p.log.String(), want) {
				t.Errorf("The log lacks %s.", want)
			}
		}
	})
}

func TestTagThatIsTooLongClearsItsCache(t *testing.T) {
	w := onAny(t)
	w.install()
	p := w.startRelay(options{})
	p.holdShared(1)
	w.rename(1, "new")
	must(t, w.box.Add(t.Context(), w.db, outbox.Tags("users", strings.Repeat("t", 2000))))
	p.hold(1, "new")
}

func TestLargeWriteIsRelayedAndThenDeleted(t *testing.T) {
	const rows = 9000 // More than two pages.
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		p := w.start(options{stopped: true})
		p.timing().Retention = time.Second
		p.holdShared(1)
		keys := make([]int, rows-1)
		for i := range keys {
			keys[i] = i + 10
		}
		must(t, w.box.Add(t.Context(), w.db, outbox.Keys("users", keys...)))
		w.rename(1, "new")
		if s, err := w.box.ReadStats(t.Context()); err != nil || s.Backlog < rows || s.HasRelay {
			t.Errorf("ReadStats = %+v, %v; want a backlog of %d and no relay.", s, err, rows)
		}
		p.run()
		w.awaitDeletion()
		if s := p.box.Stats(); s.Relayed < rows || w.redisHas(1, "old") {
			t.Errorf("The rows were deleted after %d of %d were relayed.", s.Relayed, rows)
		}
		p.hold(1, "new")
		w.rename(1, "newer")
		p.hold(1, "newer")
	})
}

func TestRunWaitsForInstallAndEndsWithTheStore(t *testing.T) {
	w := onAny(t)
	p := w.start(options{stopped: true})
	ended := make(chan error)
	go func() { ended <- p.box.Run(t.Context()) }()
	p.await("to miss its table", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "which Install makes") })
	wantError(t, p.box.Run(t.Context()), "running already")
	wantError(t, w.box.Run(t.Context()), "needs a store")
	w.install(usersWatch)
	p.await("to recover", func(s outbox.Stats) bool { return s.Relaying && s.Problem == "" })
	w.exec("UPDATE tiercache_outbox_state SET format = 2")
	p.await("to refuse a later format", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "format 2") })
	must(t, p.store.Close())
	if err := <-ended; !errors.Is(err, l2.ErrClosed) {
		t.Errorf("Run = %v, want l2.ErrClosed.", err)
	}
}

func TestTwoDeploymentsOnOneTableAreReported(t *testing.T) {
	w := onAny(t)
	w.install(usersWatch)
	w.startRelay(options{})
	other := w.start(options{store: l2.Config{Prefix: "eu"}})
	other.await("to say so", func(s outbox.Stats) bool { return strings.Contains(s.Problem, "its own Config.Table") })
}

func TestChangeOfRelayInvalidatesNothingAgain(t *testing.T) {
	onEach(t, engines, func(t *testing.T, w *world) {
		w.install(usersWatch)
		first, second := w.startRelay(options{}), w.startListener(options{})
		w.rename(1, "new")
		w.awaitDelivery()
		second.share(1, "new")
		first.stop()
		second.await("to take over", func(s outbox.Stats) bool { return s.Relaying })
		for _, name := range []string{"a", "b"} { // The second comes after a whole round.
			w.rename(2, name)
			w.awaitDelivery()
		}
		if !w.redisHas(1, "new") {
			t.Error("The new relay has invalidated the key again.")
		}
	})
}
