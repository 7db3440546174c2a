package tiered_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func startReads(t *testing.T, c reader, keys ...int) []<-chan string {
	reads := make([]<-chan string, len(keys))
	for i, key := range keys {
		reads[i] = startRead(t, c, key)
	}
	return reads
}

func TestCallersShareOneLoadAndItsOutcome(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for name, tc := range map[string]struct {
			cfg  config
			err  error
			want string
		}{
			"a row":             {want: "row 0 from loader"},
			"no row":            {err: tiered.ErrNotFound, want: "not found"},
			"an error":          {err: errDatabase, want: "database error"},
			"no tier":           {cfg: config{L1: withoutL1}, want: "row 0 from loader"},
			"not to be cached":  {cfg: config{TTLFor: lasting(0)}, want: "row 0 from loader"},
			"an uncached error": {cfg: config{NotFoundTTL: off}, err: tiered.ErrNotFound, want: "not found"},
		} {
			db := &database{err: tc.err, delay: time.Second}
			tc.cfg.Load = db.load
			c := open(t, tc.cfg)
			reads := startReads(t, c, make([]int, 25)...)
			pass(time.Millisecond)
			for _, read := range append(reads, startReads(t, c, make([]int, 25)...)...) {
				equal(t, name, receive(t, read), tc.want)
			}
			equal(t, name+": loads", db.calls(), 1)
		}
	})
}

func TestCancellationFailsNoOtherCallerAndTheLoadStillFills(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := &database{delay: time.Second}
		c := open(t, config{Load: db.load, LoadContext: func(caller context.Context) context.Context { return caller }})
		for key := range 2 {
			equal(t, "the wait", timed(func() {
				wantError(t, errorOf(c.Get(expiring(t, time.Millisecond), key)), context.DeadlineExceeded)
			}), time.Millisecond)
		}
		wantRead(t, c, 0, "row 0 from loader")
		pass(time.Second)
		wantRead(t, c, 1, "row 1 from l1")
		equal(t, "loads", db.calls(), 2)
	})
}

func TestLateCallerDoesNotTakeAResultThatHadAlreadyExpired(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, TTL: time.Second, Strict: true})
		_, resume := db.pauseNext()
		early := startRead(t, c, 1)
		pass(2 * time.Second)
		db.write(1, "new")
		late := startRead(t, c, 1)
		synctest.Wait()
		resume()
		wantResult(t, early, "row 1 from loader")
		wantResult(t, late, "new from loader")
	})
}

func TestExpiredValueIsRebuiltOnceAndNobodyWaits(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off})
		wantRead(t, c, 1, "row 1 from loader")
		db.write(1, "new")
		db.slowTo(time.Second)
		pass(time.Hour)
		for range 10 {
			equal(t, "the wait", timed(func() { wantRead(t, c, 1, "row 1 from l1, stale") }), 0)
			pass(time.Second / 10)
		}
		wantRead(t, c, 1, "new from l1")
		equal(t, "loads", db.calls(), 2)
	})
}

func TestRefusedRefreshesDoNotUseUpTheirAllowance(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Jitter: off, Limiter: ceiling(t, limiter.Config{Rate: 1, Burst: 1})})
		wantRead(t, c, 1, "row 1 from loader")
		db.write(1, "new")
		pass(time.Hour)
		wantRead(t, c, 2, "row 2 from loader") // It takes the only token.
		for range 10_001 {                     // One more than may run at once.
			wantRead(t, c, 1, "row 1 from l1, stale")
			synctest.Wait()
		}
		pass(time.Second)
		wantRead(t, c, 1, "row 1 from l1, stale")
		synctest.Wait()
		wantRead(t, c, 1, "new from l1")
	})
}

func TestFleetLoadsAKeyOnceEvenIfThatOutlastsTheLease(t *testing.T) {
	srv, db := startRedis(t), new(database)
	const leaseTTL = 1500 * time.Millisecond
	var fleet []process[int, string]
	for range 4 {
		fleet = append(fleet, joinWith(t, srv, l2.Config{LeaseTTL: leaseTTL}, config{Load: db.load}))
	}
	reached, resume := db.pauseNext()
	var reads []<-chan string
	for _, p := range fleet {
		reads = append(reads, startReads(t, p, make([]int, 50)...)...)
	}
	receive(t, reached)
	time.Sleep(leaseTTL + 3*brief)
	resume()
	for _, read := range reads {
		if got := receive(t, read); !strings.HasPrefix(got, "row 0 from") {
			t.Errorf("a caller got %q", got)
		}
	}
	equal(t, "loads", db.calls(), 1)
}

func TestFleetRebuildsAnExpiredKeyOnceAndNobodyWaits(t *testing.T) {
	srv, db := startRedis(t), new(database)
	wantRead(t, join(t, srv, config{Load: db.load, TTL: 1, StaleWhileRevalidate: time.Hour}), 1, "row 1 from loader, stale")
	db.write(1, "new")
	fleet := []process[int, string]{join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})}
	reached, resume := db.pauseNext()
	for _, p := range fleet {
		wantRead(t, p, 1, "row 1 from l2, stale")
		receive(t, reached)
		wantRead(t, p, 1, "row 1 from l1, stale")
	}
	resume()
	for _, p := range fleet {
		eventuallyReads(t, p, 1, "new")
	}
	equal(t, "loads", db.calls(), 2)
}

func TestWaiterTakesOverTheLeaseOfAProcessThatIsGone(t *testing.T) {
	srv, db := startRedis(t), new(database)
	gone, waiter := joinWith(t, srv, l2.Config{LeaseTTL: 3 * brief}, config{Load: db.load}), join(t, srv, config{Load: db.load})
	reached, _ := db.pauseNext()
	startRead(t, gone, 1)
	receive(t, reached)
	gone.link.Cut()
	wantResult(t, startRead(t, waiter, 1), "row 1 from loader")
	equal(t, "it is in Redis", inRedis(srv, 1), true)
}

func TestWaiterLoadsForItselfIfTheHolderNeverFinishes(t *testing.T) {
	srv, db := startRedis(t), new(database)
	holder, waiter := join(t, srv, config{Load: db.load}), joinWith(t, srv, l2.Config{LeaseTTL: time.Millisecond}, config{Load: db.load, LoadTimeout: time.Second})
	reached, _ := db.pauseNext()
	startRead(t, holder, 1)
	receive(t, reached)
	wantResult(t, startRead(t, waiter, 1), "row 1 from loader")
}

func TestWaiterThatKeepsLosingLoadsForItself(t *testing.T) {
	srv, db := startRedis(t), new(database)
	rival, waiter := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: new(database).load})
	takeLease := func() {
		noError(t, rival.Invalidate(t.Context(), 1))
		reached, _ := db.pauseNext()
		startRead(t, rival, 1)
		receive(t, reached)
	}
	takeLease()
	read := startRead(t, waiter, 1)
	redistest.Eventually(t, "a wait for the lease", func() bool { return waiter.Stats().Loads.LeaseWaits == 1 })
	held, release := waiter.link.HoldNext(command("get", 1))
	for range 3 { // The lease changes hands before each poll.
		receive(t, held)
		takeLease()
		poll := release
		held, release = waiter.link.HoldNext(command("get", 1))
		poll()
	}
	wantResult(t, read, "row 1 from loader")
}

func TestWaiterLoadsForItselfIfRedisGoesAway(t *testing.T) {
	srv, db := startRedis(t), new(database)
	holder, waiter := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load})
	reached, _ := db.pauseNext()
	startRead(t, holder, 1)
	receive(t, reached)
	read := startRead(t, waiter, 1)
	redistest.Eventually(t, "a wait for the lease", func() bool { return waiter.Stats().Loads.LeaseWaits == 1 })
	waiter.link.Cut()
	wantResult(t, read, "row 1 from loader")
}

func TestLoadGoesOnIfRedisFailsAtAnyStepOfItsLease(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"acquire", "store"} {
		t.Run(step, func(t *testing.T) {
			srv := startRedis(t)
			p := join(t, srv, config{Load: new(database).load})
			held, _ := p.link.HoldNext(script(t, srv, step))
			read := startRead(t, p, 1)
			receive(t, held)
			p.link.Cut()
			wantResult(t, read, "row 1 from loader")
			wantRead(t, p, 1, "row 1 from l1")
		})
	}
}

func TestLoaderThatCrashesHarmsOnlyThatLoad(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c, key := with(config{Load: new(database).load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: forever})}), 0
		try := func(word string, crash func()) {
			key++
			_, err := c.GetOrLoad(t.Context(), key, func(context.Context) (string, error) { crash(); return "", nil })
			wantError(t, err, nil, word)
			equal(t, "it counts as not found", errors.Is(err, tiered.ErrNotFound), false)
			wantResult(t, startRead(t, c, key), row(key)+" from loader")
		}
		for word, crash := range crashes {
			try(word, crash)
		}
		try("panic", func() { panic(tiered.ErrNotFound) })
	})
}

func TestLoadEndsAtLoadTimeout(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for setting, limit := range map[time.Duration]time.Duration{0: 5 * time.Second, time.Minute: time.Minute} {
			db := &database{delay: limit - 1}
			c := open(t, config{Load: db.load, LoadTimeout: setting})
			wantRead(t, c, 1, "row 1 from loader")
			db.slowTo(limit + 1)
			equal(t, "the wait", timed(func() { wantError(t, errorOf(c.Get(t.Context(), 2)), context.DeadlineExceeded) }), limit)
			synctest.Wait()
			equal(t, "loads in flight", c.Stats().Limiter.InFlight, 0)
		}
	})
}

func TestLoaderThatIgnoresItsTimeoutKeepsItsSlotButNotItsKey(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{Load: new(database).load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 2})})
		stuck := func(context.Context) (string, error) { time.Sleep(time.Minute); return "late", nil }
		wantError(t, errorOf(c.GetOrLoad(t.Context(), 1, stuck)), context.DeadlineExceeded, "LoadTimeout")
		wantRead(t, c, 1, "row 1 from loader")
		wantError(t, errorOf(c.GetOrLoad(t.Context(), 2, stuck)), context.DeadlineExceeded)
		wantRead(t, c, 3, "overloaded")
		pass(time.Minute)
		wantRead(t, c, 1, "row 1 from l1")
		wantRead(t, c, 2, "row 2 from loader")
		equal(t, "failed loads", c.Stats().Loads.Failed, 2)
	})
}

func TestLoaderThatReturnsAtItsTimeoutIsCountedOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, config{LoadTimeout: time.Second, Load: func(ctx context.Context, key int) (string, error) {
			<-ctx.Done()
			return row(key), nil
		}})
		for key, read := range startReads(t, c, span(0, 19)...) { // One too few to open the breaker.
			got := receive(t, read)
			if loaded := got == row(key)+" from loader"; loaded != (peek(t, c, key) != "nothing") || (!loaded && !strings.Contains(got, "LoadTimeout")) {
				t.Errorf("the caller got %q, and the cache has %s", got, peek(t, c, key))
			}
		}
		synctest.Wait()
		s := c.Stats()
		equal(t, "loads", s.Loads.OK+s.Loads.Failed, 19)
		equal(t, "loads in flight", s.Limiter.InFlight, 0)
	})
}

func TestLoaderSeesOnlyTheValuesThatLoadContextGives(t *testing.T) {
	bubble(t, func(t *testing.T) {
		type name string
		caller := context.WithValue(context.WithValue(t.Context(), name("trace"), "trace "), name("tx"), "tx ")
		for want, loadContext := range map[string]func(context.Context) context.Context{
			"":          nil,
			"trace tx ": func(ctx context.Context) context.Context { return ctx },
			"trace ": func(ctx context.Context) context.Context {
				return context.WithValue(context.Background(), name("trace"), ctx.Value(name("trace")))
			},
		} {
			seen := make(chan string, 1)
			c := open(t, config{Jitter: off, LoadContext: loadContext, Load: func(ctx context.Context, _ int) (string, error) {
				trace, _ := ctx.Value(name("trace")).(string)
				tx, _ := ctx.Value(name("tx")).(string)
				seen <- trace + tx
				return "", nil
			}})
			for range 2 { // A load, and a refresh.
				noError(t, errorOf(c.Get(caller, 1)))
				wantResult(t, seen, want)
				pass(time.Hour)
			}
		}
	})
}
