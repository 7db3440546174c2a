package tiered_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// P15. The limiter's places go to loads that are needed.

// everyWrite has the writes that end key 1's copy and its flight.
var everyWrite = map[string]func(context.Context, *tiered.Cache[int, string]) error{
	"Invalidate": func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.Invalidate(ctx, 1) },
	"Clear":      func(ctx context.Context, c *tiered.Cache[int, string]) error { return c.Clear(ctx) },
}

func TestP15WritesWhileALoadQueuesAddNoLoad(t *testing.T) {
	for name, invalidate := range everyWrite {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db := new(database)
				c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: forever})})
				end := occupy(t, c)
				var reads []<-chan string
				for i := range 200 {
					db.write(1, strconv.Itoa(i))
					noError(t, invalidate(t.Context(), c))
					reads = append(reads, startRead(t, c, 1))
					synctest.Wait()
				}
				end()
				for _, read := range reads {
					wantResult(t, read, "199 from loader")
				}
				equal(t, "loads", db.loadsOf(1), 1)
				wantRead(t, c, 1, "199 from l1")
			})
		})
	}
}

func TestP15OftenWrittenKeyHoldsOneSlotAndGivesNoOldValue(t *testing.T) {
	for name, invalidate := range everyWrite {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				const loadTime, writeEvery, writes = 100 * time.Millisecond, 7 * time.Millisecond, 1000
				db := &database{delay: loadTime}
				c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 3})})
				var reads sync.WaitGroup
				for i := range writes {
					db.write(1, strconv.Itoa(i))
					noError(t, invalidate(t.Context(), c))
					reads.Go(func() {
						began := time.Now()
						text, err := c.Get(t.Context(), 1)
						if got, _ := strconv.Atoi(text); got < i || err != nil || time.Since(began) > 2*loadTime {
							t.Errorf("after write %d, Get = %q, %v in %v", i, text, err, time.Since(began))
						}
					})
					pass(writeEvery)
				}
				reads.Wait()
				within(t, "loads", db.calls(), 1, int(writes*writeEvery/loadTime)+3)
			})
		})
	}
}

func TestHungLoadsHoldUpTheirKeyForAQuarterOfLoadTimeout(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, LoadTimeout: 4 * time.Second})
		for range 2 {
			reached, _ := db.pauseNext()
			equal(t, "the wait for a load to begin", timed(func() { startRead(t, c, 1); receive(t, reached) }), 0)
			noError(t, c.Invalidate(t.Context(), 1))
		}
		equal(t, "the third read's time", timed(func() { wantRead(t, c, 1, "row 1 from loader") }), time.Second)
	})
}

func TestKeyWaitsOnlyForItsOwnTurn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load})
		var resumeLatest func()
		for _, key := range []int{1, 1, 2, 2} {
			reached, resume := db.pauseNext()
			startRead(t, c, key)
			receive(t, reached)
			resumeLatest = resume
			noError(t, c.Invalidate(t.Context(), key))
		}
		inBackground(func() error { return errorOf(c.GetMany(t.Context(), []int{1, 2})) })
		synctest.Wait()
		resumeLatest()
		equal(t, "the wait for key 2", timed(func() { wantFresh(t, c, 2, "row 2") }), 0)
	})
}

func TestFunctionFromBeforeAWriteServesNoLaterCallerAndFillsNoCopy(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		end := occupy(t, c)
		for _, key := range []int{1, 2} {
			inBackground(func() error { return errorOf(c.GetOrLoad(t.Context(), key, giving("from a snapshot", nil))) })
		}
		synctest.Wait()
		noError(t, c.Invalidate(t.Context(), 1, 2))
		late := startRead(t, c, 1)
		synctest.Wait()
		end()
		wantResult(t, late, "row 1 from loader")
		synctest.Wait()
		wantRead(t, c, 1, "row 1 from l1")
		wantRead(t, c, 2, "row 2 from loader")
	})
}

func TestLoadThatWasQueueingDoesNotReplaceAValueThatWasSet(t *testing.T) {
	srv, replica := startRedis(t), new(database)
	p := join(t, srv, config{Load: replica.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: 2 * forever})})
	p.store.SetBypass(true)
	end := occupy(t, p.Cache)
	queued := startRead(t, p, 1)
	redistest.Eventually(t, "the read to queue", func() bool { return p.Stats().Limiter.Queued == 1 })
	noError(t, p.Set(t.Context(), 1, "set"))
	end()
	receive(t, queued)
	wantFresh(t, p, 1, "set")
}

func TestBatchWhoseCallerHasLeftKeepsOnePlaceInTheQueue(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, LoadMany: db.loadMany, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1})})
		occupy(t, c)
		wantError(t, errorOf(c.GetMany(expiring(t, time.Millisecond), span(0, 100))), context.DeadlineExceeded)
		synctest.Wait()
		equal(t, "loads that wait", c.Stats().Limiter.Queued, 1)
	})
}

func TestP15LoadsWhoseCallersHaveLeftKeepOutNoRead(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{Rate: 10, Burst: 1, MaxWait: time.Second})})
		for key := range 11 { // They would take all of the next second.
			_, _ = c.Get(expiring(t, time.Microsecond), key)
		}
		synctest.Wait()
		within(t, "a read's wait", timed(func() { wantRead(t, c, 100, "row 100 from loader") }), 0, 100*time.Millisecond)
	})
}

func TestLoadKeepsItsPlaceWhileOneCallerIsLeft(t *testing.T) {
	bubble(t, func(t *testing.T) {
		db := new(database)
		c := open(t, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: forever})})
		end := occupy(t, c)
		patient := startRead(t, c, 1)
		synctest.Wait()
		wantError(t, errorOf(c.Get(expiring(t, time.Millisecond), 1)), context.DeadlineExceeded)
		pass(time.Second)
		end()
		wantResult(t, patient, "row 1 from loader")
	})
}

func TestCallerWhoJoinsAfterAWriteGetsNoEntryFromBeforeIt(t *testing.T) {
	srv, db := startRedis(t), new(database)
	decoding, released := make(chan struct{}), make(chan struct{})
	hold := once(func() { close(decoding); <-released })
	p := join(t, srv, config{Load: db.load, Codec: textCodec{unmarshal: func(string) error { hold(); return nil }}})
	holder := join(t, srv, config{Load: db.load, Codec: textCodec{}})
	reached, resume := db.pauseNext()
	startRead(t, holder, 1)
	receive(t, reached)
	startRead(t, p, 1)
	redistest.Eventually(t, "the read to wait for the holder", func() bool { return p.Stats().Loads.LeaseWaits == 1 })
	resume()
	receive(t, decoding)

	db.write(1, "new")
	noError(t, p.Invalidate(t.Context(), 1))
	late := startRead(t, p, 1)
	wantWaiting(t, late)
	close(released)
	equal(t, "the late caller's value", strings.Fields(receive(t, late))[0], "new")
}

func TestP15LeaseIsTakenAheadOfItsSlotAndGivenBackIfNoneComes(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load, Limiter: ceiling(t, limiter.Config{MaxInFlight: 1, MaxWait: 2 * forever})})
	other, acquire := join(t, srv, config{Load: db.load}), script(t, srv, "acquire")
	held, release := p.link.HoldNext(acquire)
	first := startRead(t, p, 1)
	receive(t, held)
	time.Sleep(2 * time.Second) // The limiter learns that Redis takes longer than the database.
	release()
	wantResult(t, first, "row 1 from loader")

	end := occupy(t, p.Cache)
	held, release = p.link.HoldNextReply(acquire)
	queued := startRead(t, p, 2)
	receive(t, held)
	release()
	wantResult(t, startRead(t, other, 2), "row 2 from loader")
	end()
	wantResult(t, queued, "row 2 from l2")
}
