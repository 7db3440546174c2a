package tiered_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestWhatIsLoadedWithinTheLagOfAWriteEndsWithThatLag(t *testing.T) {
	t.Parallel()
	forEachWrite(t, func(t *testing.T, write write, replica *database, cfg config) {
		bubble(t, func(t *testing.T) {
			cfg.ReplicaLag = time.Second
			c := open(t, cfg)
			page := open(t, config{Load: c.Get})
			pass(time.Minute)
			for _, old := range []string{"behind", ""} {
				replica.write(1, old)
				noError(t, write(t.Context(), c))
				pass(time.Second / 2)
				during := lookup(t, page, 1)
				replica.write(1, "caught up")
				pass(time.Second/2 - 1)
				equal(t, "the page's value", peek(t, page, 1) == "nothing", during == "not found")
				pass(1)
				want := map[bool]string{false: "caught up", true: "new"}[cfg.Name == "Set"]
				wantFresh(t, page, 1, want)
				pass(time.Minute)
				wantRead(t, c, 1, want+" from l1")
			}
		})
	})
}

func TestReplicaLagCountsFromTheLastWriteOfThatKey(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, ReplicaLag: time.Second})
		for range 3 {
			noError(t, c.Invalidate(t.Context(), 1))
			pass(time.Second / 2)
		}
		wantRows(t, c, 1, 2)
		pass(time.Second/2 - 1)
		wantRead(t, c, 1, "row 1 from l1")
		pass(1)
		wantRead(t, c, 1, "row 1 from loader")
		wantRead(t, c, 2, "row 2 from l1")
	})
}

func TestReplicaLagIsOffByDefault(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, lag := range []time.Duration{0, off} {
			c := open(t, config{Load: new(database).load, ReplicaLag: lag})
			noError(t, c.Invalidate(t.Context(), 1))
			wantRead(t, c, 1, "row 1 from loader")
			pass(30 * time.Minute)
			wantRead(t, c, 1, "row 1 from l1")
		}
	})
}

func TestStartCountsAsAWriteWhichWarmWaitsOut(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: new(database).load, ReplicaLag: time.Second})
		wantRead(t, c, 1, "row 1 from loader")
		equal(t, "Warm's wait", timed(func() { noError(t, errorOf(c.Warm(t.Context(), stream(2, 3), options{}))) }), time.Second)
		pass(time.Minute)
		wantRead(t, c, 1, "row 1 from loader")
		wantRead(t, c, 2, "row 2 from l1")
	})
}

func TestFloodOfWritesHidesNoneFromTheLag(t *testing.T) {
	bubble(t, func(t *testing.T) {
		replica := new(database)
		c := open(t, config{Load: replica.load, ReplicaLag: time.Second})
		pass(time.Minute)
		noError(t, c.Invalidate(t.Context(), span(1, 250_000)...))
		wantFresh(t, c, 1, "row 1")
		replica.write(1, "caught up")
		pass(time.Second)
		wantFresh(t, c, 1, "caught up")
	})
}

// joinPastLag returns a process whose start is more than its ReplicaLag ago.
func joinPastLag(t *testing.T, srv *redistest.Server, cfg config) process[int, string] {
	t.Helper()
	p := join(t, srv, cfg)
	noError(t, errorOf(p.Warm(t.Context(), stream(100, 101), options{})))
	return p
}

func TestReplicaLagHoldsWhateverBecameOfTheWriter(t *testing.T) {
	srv, replica := startRedis(t), new(database)
	cfg := config{Load: replica.load, ReplicaLag: time.Second}
	a, b := joinPastLag(t, srv, cfg), joinPastLag(t, srv, cfg)
	wantRead(t, a, 2, "row 2 from loader")

	// The message has not arrived when the lease is granted.
	a.link.HoldFeed()
	job := join(t, srv, config{Name: "job"}).store
	noError(t, job.Invalidate(t.Context(), "c", "1"))
	noError(t, job.Close())
	reached, resume := replica.pauseNext()
	read := startRead(t, a, 1)
	receive(t, reached)
	resume()
	wantWaiting(t, read)
	replica.write(1, "caught up")
	a.link.Heal()
	receive(t, read)
	eventuallyReads(t, b, 1, "caught up")
	eventuallyReads(t, a, 1, "caught up")
	wantRead(t, b, 2, "row 2 from l2")
}

func TestLoadWithoutAHeartbeatEndsWithTheLagOnlyIfItIsShared(t *testing.T) {
	srv, replica := startRedis(t), new(database)
	cfg := config{Load: replica.load, ReplicaLag: brief}
	deaf, other := joinPastLag(t, srv, cfg), joinPastLag(t, srv, cfg)
	deaf.loseFeed(t)
	noError(t, other.Invalidate(t.Context(), 1))
	noError(t, errorOf(deaf.Get(t.Context(), 1)))
	replica.write(1, "caught up")
	eventuallyReads(t, other, 1, "caught up")

	deaf.store.SetBypass(true)
	time.Sleep(2 * brief)
	wantRead(t, deaf, 2, "row 2 from loader")
	time.Sleep(2 * brief)
	wantRead(t, deaf, 2, "row 2 from l1")
}
