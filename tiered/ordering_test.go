package tiered_test

// Each test here forces a race that one ordering in the read or write path
// closes, and fails if that ordering is given up.

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

const controlKey = "tc:{c}:control"

// record returns a function that lists the commands that srv has run since,
// including those of scripts.
func record(srv *redistest.Server) func() [][]any {
	srv.Do("config", "set", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
	return func() (commands [][]any) {
		entries, _ := srv.Do("slowlog", "get", -1).([]any)
		for _, entry := range slices.Backward(entries) {
			commands = append(commands, entry.([]any)[3].([]any))
		}
		return commands
	}
}

// The journal.

func TestReadWaitsForAnInvalidationThatIsOnItsWay(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	wantRead(t, p, 1, "row 1 from loader")
	db.write(1, "new")
	held, release := p.link.HoldNext(command("del", 1))
	invalidated := inBackground(func() error { return p.Invalidate(t.Context(), 1) })
	receive(t, held)

	read := startRead(t, p, 1) // It may take neither L1's copy nor Redis's, and should not give Redis up.
	wantWaiting(t, read)
	release()
	wantResult(t, invalidated, nil)
	wantResult(t, read, "new from loader")
	wantRead(t, join(t, srv, config{}), 1, "new from l2")
}

func TestLateAcknowledgementDoesNotCoverANewerInvalidation(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p, other := join(t, srv, config{}), join(t, srv, config{Load: db.load, L1: withoutL1})
	noError(t, p.Invalidate(t.Context(), 0)) // Redis learns the script, so that the next is one round trip.
	held, release := p.link.HoldNextReply(command("del", 1))
	first := inBackground(func() error { return p.Invalidate(t.Context(), 1) })
	receive(t, held)
	wantRead(t, other, 1, "row 1 from loader")

	db.write(1, "new")
	p.store.SetBypass(true)
	noError(t, p.Invalidate(t.Context(), 1))
	release()
	wantResult(t, first, nil)
	p.recover(t)
	wantRead(t, other, 1, "new from loader")
}

// What a read notes before it asks.

func TestReplyFromBeforeAWriteStaysOutOfL1(t *testing.T) {
	srv := startRedis(t)
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		p, other := join(t, srv, cfg), join(t, srv, cfg)
		wantRead(t, other, 1, "row 1 from loader")
		catchUp := p.hearing(t)
		held, release := p.link.HoldNextReply("tc:" + cfg.Name + ":1\r\n")
		read := startRead(t, p, 1)
		receive(t, held)
		db.write(1, "new")
		noError(t, write(t.Context(), other.Cache))
		catchUp()
		release()
		receive(t, read)
		wantFresh(t, p, 1, "new")
	})
}

func TestReplyFromBeforeAGapIsNotTrustedAfterIt(t *testing.T) {
	srv, db := startRedis(t), new(database)
	// Holding the reply itself might hold up the store's recovery along with it.
	held, released := make(chan struct{}), make(chan struct{})
	hold := once(func() { close(held); <-released })
	p := join(t, srv, config{Load: db.load, Codec: textCodec{unmarshal: func(string) error { hold(); return nil }}})
	other := join(t, srv, config{Load: db.load})
	wantRead(t, other, 1, "row 1 from loader")
	read := startRead(t, p, 1)
	receive(t, held)
	p.loseFeed(t)
	db.write(1, "new")
	noError(t, other.Invalidate(t.Context(), 1))
	p.recover(t)
	close(released)
	receive(t, read)
	wantRead(t, p, 1, "new from loader")
}

func TestTrustRunsFromWhenRedisWasAsked(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load, L1: l1.Config{TTL: 2 * brief}})
	wantRead(t, join(t, srv, config{Load: db.load}), 1, "row 1 from loader")
	held, release := p.link.HoldNextReply(command("get", 1))
	read := startRead(t, p, 1)
	receive(t, held)
	db.write(1, "new")
	srv.Do("del", entryKey(1)) // An invalidation that p never hears of.
	time.Sleep(2 * brief)
	release()
	receive(t, read)
	wantRead(t, p, 1, "new from loader")
}

func TestCallerDoesNotTakeTheResultOfAFlightFromBeforeAWrite(t *testing.T) {
	t.Parallel()
	forEachWrite(t, func(t *testing.T, write write, db *database, cfg config) {
		bubble(t, func(t *testing.T) {
			c := open(t, cfg)
			_, resume := db.pauseNext()
			before := startRead(t, c, 1)
			pass(time.Millisecond)
			db.write(1, "new")
			noError(t, write(t.Context(), c))
			after := inBackground(func() string { got, _ := c.Get(t.Context(), 1); return got })
			pass(time.Millisecond)
			resume()
			wantResult(t, before, "row 1 from loader")
			wantResult(t, after, "new")
			wantRead(t, c, 1, "new from l1")
		})
	})
}

func TestCallerDoesNotJoinAFlightFromBeforeAGap(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p, other := join(t, srv, config{Load: db.load}), join(t, srv, config{})
	reached, resume := db.pauseNext()
	before := startRead(t, p, 1)
	receive(t, reached)
	p.loseFeed(t)
	db.write(1, "new")
	noError(t, other.Invalidate(t.Context(), 1))
	p.recover(t)
	wantResult(t, startRead(t, p, 1), "new from loader")
	resume()
	wantResult(t, before, "row 1 from loader")
	wantRead(t, p, 1, "new from l1")
}

// The epoch.

func TestCopyTakenWhileSubscribingIsNotTrusted(t *testing.T) {
	t.Parallel()
	for _, subscription := range []string{"first", "later"} {
		t.Run(subscription, func(t *testing.T) {
			srv, db := startRedis(t), new(database)
			other, link := join(t, srv, config{}), redistest.NewLink(t, srv.Addr())
			if subscription == "first" {
				link.CutFeed()
			}
			p := connect(t, link, l2.Config{}, config{Load: db.load})
			if subscription == "later" {
				p.waitReady(t)
				p.loseFeed(t)
			}
			wantRead(t, p, 0, "row 0 from loader")
			held, release := link.HoldNext("\r\nsubscribe\r\n")
			link.Heal()
			receive(t, held)
			wantRead(t, p, 1, "row 1 from loader")
			db.write(1, "new")
			noError(t, other.Invalidate(t.Context(), 1))
			release()
			p.waitReady(t)
			wantRead(t, p, 1, "new from loader")
			wantRead(t, p, 0, "row 0 from l2") // A gap sends no key to the database needlessly.
		})
	}
}

// The lease.

func TestLoaderStartsOnlyOnceTheLeaseIsGranted(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p, other := join(t, srv, config{Load: db.load}), join(t, srv, config{})
	held, release := p.link.HoldNext(script(t, srv, "acquire"))
	read := startRead(t, p, 1)
	receive(t, held)
	wantWaiting(t, read)
	db.write(1, "new")
	noError(t, other.Invalidate(t.Context(), 1)) // It finds no lease to revoke.
	release()
	wantResult(t, read, "new from loader")
	wantRead(t, other, 1, "new from l2")
}

func TestReplayedAcquireDoesNotReviveARevokedLease(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p, other := join(t, srv, config{Load: db.load}), join(t, srv, config{})
	acquire, recorded := script(t, srv, "acquire"), record(srv)
	reached, resume := db.pauseNext()
	read := startRead(t, p, 1)
	receive(t, reached)
	commands := recorded()

	p.link.HoldFeed() // Only the lease stands in the old value's way.
	noError(t, other.Invalidate(t.Context(), 1))
	srv.Do(commands[slices.IndexFunc(commands, func(args []any) bool { return slices.Contains(args, any(acquire)) })]...)
	equal(t, "the replay took a lease", inRedis(srv, 1), true)
	resume()
	wantResult(t, read, "row 1 from loader")
	equal(t, "what Redis has", peek(t, other.Cache, 1), "nothing")
	equal(t, "what the loader's process has", peek(t, p.Cache, 1), "nothing")
}

func TestRenewStoreAndReleaseCreateNoKey(t *testing.T) {
	srv := startRedis(t)
	for want, err := range map[string]error{"row 1 from loader": nil, "database error": errDatabase} {
		db := &database{err: err}
		p, renew := joinWith(t, srv, l2.Config{LeaseTTL: 3 * brief}, config{Load: db.load}), script(t, srv, "renew")
		reached, resume := db.pauseNext()
		read := startRead(t, p, 1)
		receive(t, reached)
		srv.Do("del", entryKey(1))
		for range 2 { // The first may have been sent before the delete.
			renewed, release := p.link.HoldNextReply(renew)
			receive(t, renewed)
			equal(t, "it is in Redis after a renewal", inRedis(srv, 1), false)
			release()
		}
		resume()
		wantResult(t, read, want)
		equal(t, "it is in Redis after "+want, inRedis(srv, 1), false)
	}
}

func TestLoadThatIsQueueingHoldsNoLease(t *testing.T) {
	srv, db := startRedis(t), new(database)
	busy := join(t, srv, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: 2 * forever})})
	end := occupy(t, busy.Cache)
	queued := startRead(t, busy, 1)
	redistest.Eventually(t, "the read to queue", func() bool { return busy.Stats().Limiter.Queued == 1 })
	wantResult(t, startRead(t, join(t, srv, config{Load: db.load}), 1), "row 1 from loader")
	end()
	wantResult(t, queued, "row 1 from l2")
}

func TestFailedLoadGivesItsLeaseBack(t *testing.T) {
	srv, db := startRedis(t), new(database)
	sick, other := join(t, srv, config{Load: (&database{err: errDatabase}).load}), join(t, srv, config{Load: db.load})
	wantRead(t, sick, 1, "database error")
	equal(t, "it is in Redis", inRedis(srv, 1), false)

	// Over an expired entry, it leaves that as it was.
	noError(t, join(t, srv, config{TTL: 1}).Set(t.Context(), 2, "expired"))
	got, err := sick.GetOrLoad(t.Context(), 2, giving("", errDatabase))
	noError(t, err)
	equal(t, "the last good value", got, "expired")
	equal(t, "what Redis has", peek(t, other.Cache, 2), "expired from l2, stale")
	eventuallyReads(t, other, 2, "row 2")
}

func TestWaitForAnothersLeaseNeedsNoPlaceAtTheLimiter(t *testing.T) {
	srv, db := startRedis(t), new(database)
	holder := join(t, srv, config{Load: db.load})
	busy := join(t, srv, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: off})})
	occupy(t, busy.Cache)
	reached, resume := db.pauseNext()
	startRead(t, holder, 1)
	receive(t, reached)
	read := startRead(t, busy, 1)
	wantWaiting(t, read)
	resume()
	wantResult(t, read, "row 1 from l2")
}

func TestGetManyLoadsItsOwnKeysBeforeItWaitsForOthers(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p, other := join(t, srv, config{LoadMany: db.loadMany}), join(t, srv, config{LoadMany: db.loadMany})
	var resumes []func()
	for key, holder := range []reader{p, other} {
		reached, resume := db.pauseNext()
		startRead(t, holder, key)
		receive(t, reached)
		resumes = append(resumes, resume)
	}
	batch := startRows(t, p.Cache, 0, 1, 2)
	redistest.Eventually(t, "key 2 to be stored", func() bool { return peek(t, other.Cache, 2) != "nothing" })
	for _, resume := range resumes {
		resume()
	}
	wantResult(t, batch, nil)
	wantSizes(t, db, 1, 1, 1)
}

func TestRejectedEntryIsReplacedInRedis(t *testing.T) {
	srv, db := startRedis(t), new(database)
	picky := textCodec{unmarshal: func(v string) error { return map[string]error{"undecodable": errors.New("refused")}[v] }}
	writer, p := join(t, srv, config{}), join(t, srv, config{Load: db.load, Codec: picky, L1: withoutL1})
	noError(t, errors.Join(writer.Set(t.Context(), 1, "of an old generation"), p.Clear(t.Context())))
	writer.hearing(t)()
	noError(t, writer.Set(t.Context(), 2, "undecodable"))
	for _, key := range []int{1, 2} {
		wantRead(t, p, key, row(key)+" from loader")
		wantRead(t, p, key, row(key)+" from l2")
	}
}

// A failing Redis.

func TestReadThatRedisFailedOnceDoesNotAskAgain(t *testing.T) {
	srv := startRedis(t)
	p := joinWith(t, srv, l2.Config{Timeout: 3 * brief}, config{Load: new(database).load})
	for key, read := range []func(){
		func() { wantRead(t, p, 0, "row 0 from loader") },
		func() { wantRows(t, p.Cache, 1) },
	} {
		_, release := p.link.HoldNext(command("get", key)) // Redis would answer anything else.
		read()
		release()
		equal(t, "the read went on to use Redis", inRedis(srv, key), false)
	}
}

func TestBreakerClosesOnAProbeWhileTheJournalIsNotEmpty(t *testing.T) {
	store := l2.Config{Breaker: breaker.Config{MinCalls: 1, FailureRatio: 0.001, OpenFor: brief}}
	p := joinWith(t, startRedis(t), store, config{})
	p.link.Cut()
	redistest.Eventually(t, "the breaker to open", func() bool { return p.node().Breaker.State == breaker.Open })
	noError(t, p.Invalidate(t.Context(), 1))
	_, release := p.link.HoldNext(command("del", 1))
	defer release()
	p.link.Heal()
	redistest.Eventually(t, "the breaker to close", func() bool { return p.node().Breaker.State == breaker.Closed })
	equal(t, "undelivered", p.Stats().L2.JournalDepth, 1)
}

// Generations.

func TestGenerationNeverGoesBack(t *testing.T) {
	t.Parallel()
	now, ahead := time.Now().UnixMicro(), time.Now().Add(24*time.Hour).UnixMicro()
	cfg := config{Load: new(database).load, L1: withoutL1}
	t.Run("when Redis's clock does", func(t *testing.T) {
		srv := startRedis(t)
		unaware := join(t, srv, cfg)
		held, release := unaware.link.HoldNext(controlKey) // It stops reading the control key.
		defer release()
		receive(t, held)
		srv.Do("hset", controlKey, "latest", ahead)
		wantRead(t, join(t, srv, cfg), 1, "row 1 from loader")
		noError(t, unaware.Clear(t.Context()))
		wantRead(t, unaware, 1, "row 1 from loader")
	})
	t.Run("when the control key does too", func(t *testing.T) {
		srv := startRedis(t)
		noError(t, join(t, srv, cfg).store.Close())
		srv.Do("hset", controlKey, "latest", ahead)
		p := join(t, srv, cfg)
		wantRead(t, p, 1, "row 1 from loader")
		srv.Do("hset", controlKey, "latest", now)
		noError(t, p.Clear(t.Context()))
		wantRead(t, p, 1, "row 1 from loader")
	})
	t.Run("when nobody remembers it", func(t *testing.T) {
		srv := startRedis(t)
		p := join(t, srv, cfg)
		wantRead(t, p, 1, "row 1 from loader")
		noError(t, errors.Join(p.Clear(t.Context()), p.store.Close()))
		srv.Do("del", controlKey)
		wantRead(t, join(t, srv, cfg), 1, "row 1 from loader")
	})
}

func TestQueuedClearOrTagBlocksTheReadsThatItAffects(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Clear", "InvalidateTags"} {
		t.Run(name, func(t *testing.T) {
			srv, db := startRedis(t), new(database)
			p := join(t, srv, config{Load: db.load, Tags: tagged, L1: withoutL1})
			wantRows(t, p.Cache, 1, 2)
			db.write(1, "new")
			// Redis is to refuse the script that raises generations, and nothing else. A read of the
			// control key would also find the later format, and end the use of every entry.
			held, release := p.link.HoldNext(controlKey)
			defer release()
			receive(t, held)
			srv.Do("hset", controlKey, "format", 99)
			noError(t, writes[name](t.Context(), p.Cache))
			equal(t, "undelivered", p.Stats().L2.JournalDepth, 1)
			wantRead(t, p, 1, "new from loader")
			wantRead(t, p, 2, map[string]string{"Clear": "row 2 from loader", "InvalidateTags": "row 2 from l2"}[name])
		})
	}
}

// The filter.

func TestFiltersBitsAreSetBeforeTheKeyIsAnnounced(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	p := join(t, srv, db.config())
	script(t, srv, "filter_add")
	recorded := record(srv)
	db.insert(t, p.Cache, -1)
	var order []string
	for _, args := range recorded() {
		if name := strings.ToLower(fmt.Sprint(args[0])); name == "setbit" || name == "publish" {
			order = append(order, name)
		}
	}
	equal(t, "the order", fmt.Sprint(slices.Compact(order)), "[setbit publish]")
}

func TestFilterIsNotDownloadedBeforeTheFeedIsUp(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	writer, link := join(t, srv, db.config()), redistest.NewLink(t, srv.Addr())
	link.CutFeed()
	p := connect(t, link, l2.Config{}, db.config())
	wantRead(t, p, 1, "row 1 from loader")
	wantError(t, p.WaitReady(expiring(t, brief)), nil)
	equal(t, "the state", p.Stats().Filter.State, bloom.Void)
	db.insert(t, writer.Cache, -1)
	p.recover(t)
	wantRead(t, p, -1, "inserted from loader")
}

func TestKeyAddedDuringADownloadIsKept(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	writer, p := join(t, srv, db.config()), join(t, srv, config{})
	catchUp := p.hearing(t)
	held, release := p.link.HoldNextReply(script(t, srv, "filter_read"))
	cfg := db.config()
	cfg.L2 = p.store
	c := open(t, cfg)
	receive(t, held)
	db.insert(t, writer.Cache, -1)
	catchUp()
	release()
	noError(t, c.WaitReady(expiring(t, forever)))
	wantRead(t, c, -1, "inserted from loader")
}

func TestAnyWriterAddsToTheBitmapThatIsThere(t *testing.T) {
	srv, db := startRedis(t), &table{end: 100}
	join(t, srv, db.config())
	otherSize := db.config()
	otherSize.Bloom.Capacity, otherSize.Bloom.FalsePositiveRate = 50_000, 0.001
	db.insert(t, join(t, srv, otherSize).Cache, -1)
	unfiltered := join(t, srv, config{})
	db.insert(t, unfiltered.Cache, -2)
	db.write(-4, "inserted")
	noError(t, errors.Join(unfiltered.Set(t.Context(), -3, "inserted"), unfiltered.store.Invalidate(t.Context(), "c", "-4")))

	newcomer := join(t, srv, db.config())
	for key := -4; key < 0; key++ {
		wantFresh(t, newcomer, key, "inserted")
	}
	equal(t, "scans", db.scans.Load(), 1)
}

func TestBuildThatSawAGapHidesNoKey(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"the feed", "the additions too"} {
		t.Run(lost, func(t *testing.T) {
			srv, db := startRedis(t), &table{end: 100}
			reached, resume := db.pauseScan()
			builder, writer := connect(t, redistest.NewLink(t, srv.Addr()), l2.Config{}, db.config()), join(t, srv, config{})
			receive(t, reached)
			builder.loseFeed(t)
			db.insert(t, writer.Cache, -1)
			if lost != "the feed" {
				srv.Do("del", filterKey+":next")
			}
			builder.link.Heal()
			resume()
			builder.waitReady(t)
			wantRead(t, builder, -1, "inserted from loader")
		})
	}
}

// Feed messages.

func TestMessageOfAnUnknownVersionEndsTrust(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load})
	wantRead(t, p, 1, "row 1 from loader")
	db.write(1, "new")
	srv.Do("del", entryKey(1))
	srv.Do("publish", "tc:feed:0", "tm\x7fk"+"12345678"+"\x01c") // Read as version 1, it would name no key.
	p.hearing(t)()
	wantRead(t, p, 1, "new from loader")
}

func TestProcessIgnoresItsOwnMessages(t *testing.T) {
	p := join(t, startRedis(t), config{})
	p.link.HoldFeed()
	noError(t, p.Set(t.Context(), 1, "set"))
	p.link.Heal()
	p.hearing(t)()
	wantRead(t, p, 1, "set from l1")
}

func TestOtherPrefixesAndDatabasesAreNotHeard(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{Load: new(database).load})
	wantRead(t, p, 1, "row 1 from loader")
	for number, prefix := range []string{"other", "tc"} {
		client := redis.NewClient(&redis.Options{Addr: srv.Addr(), DB: number})
		stranger, err := l2.New(client, l2.Config{Prefix: prefix, Timeout: forever, Logger: slog.New(slog.DiscardHandler)})
		noError(t, err)
		noError(t, errors.Join(stranger.Invalidate(t.Context(), "c", "1"), stranger.Flush(expiring(t, forever)), stranger.Close(), client.Close()))
	}
	p.hearing(t)()
	wantRead(t, p, 1, "row 1 from l1")
}
