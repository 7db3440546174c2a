package cachetest_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/cachetest"
	"github.com/tiercache/tiercache/l2"
)

// The root package's chaos_test.go has the other faults.
func TestFirstReadAfterSettleIsCurrent(t *testing.T) {
	for name, fault := range map[string]func(writer, reader *cachetest.Link){
		"the invalidation is undelivered": func(writer, _ *cachetest.Link) { writer.Cut() },
		"the invalidation is unheard":     func(_, reader *cachetest.Link) { reader.Delay(300 * time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			redis, db := cachetest.StartRedis(t), new(database)
			writerLink, readerLink := redis.Link(), redis.Link()
			stores := []*l2.Store{readerLink.Store(patient), writerLink.Store(patient)}
			reader, writer := newCache(t, stores[0], config{Load: db.load}), newCache(t, stores[1], config{Load: db.load})
			db.Store("ann", user{Name: "old"})
			cachetest.Settle(t, stores...)
			read(t, reader, "ann")

			fault(writerLink, readerLink)
			db.Store("ann", user{Name: "new"})
			must(t, writer.Invalidate(t.Context(), "ann"))
			writerLink.Heal()
			cachetest.Settle(t, stores...)
			readerLink.Heal()
			if got, err := reader.Get(t.Context(), "ann"); got.Name != "new" || err != nil {
				t.Errorf("Get = %+v, %v; want the new row", got, err)
			}
		})
	}
}

func TestSettleWaitsOutReplicaLag(t *testing.T) {
	const lag = 300 * time.Millisecond
	store := cachetest.StartRedis(t).Store(patient)
	c := newCache(t, store, config{Load: new(database).load, ReplicaLag: lag})
	cachetest.Settle(t, store)
	began := time.Now()
	must(t, c.Invalidate(t.Context(), "ann"))
	if cachetest.Settle(t, store); time.Since(began) < lag {
		t.Errorf("Settle returned %v after a write, want at least %v", time.Since(began), lag)
	}
}

func TestSettleSaysWhatEachProcessWaitsFor(t *testing.T) {
	redis := cachetest.StartRedis(t)
	loading, bypassing := redis.Store(patient), redis.Store(patient)
	began, finish := make(chan struct{}), make(chan struct{})
	c := newCache(t, loading, config{LoadTimeout: time.Hour, Load: func(context.Context, string) (user, error) {
		close(began)
		<-finish
		return user{}, nil
	}})
	cachetest.Settle(t, loading, bypassing)
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = c.Get(t.Context(), "ann") })
	<-began
	bypassing.SetBypass(true)

	restore := cachetest.GiveUpSoon(t)
	wantFailure(t, "process 1: cache \"users\": loads are running\nprocess 2: it bypasses Redis", func(tb testing.TB) { cachetest.Settle(tb, loading, bypassing) })
	restore()
	close(finish)
	bypassing.SetBypass(false)
	cachetest.Settle(t, loading, bypassing)
	reading.Wait()
}

func TestMisuseFailsWithItsCause(t *testing.T) {
	closed := cachetest.StartRedis(t).Store(patient)
	must(t, closed.Close())
	wantFailure(t, "process 1: l2: store is closed", func(tb testing.TB) { cachetest.Settle(tb, closed) })
	wantFailure(t, "pass the l2.Store", func(tb testing.TB) { cachetest.Settle(tb) })
	wantFailure(t, "pass the l2.Store", func(tb testing.TB) { cachetest.CheckAgreement(tb, nil) })
	wantFailure(t, "Timeout", func(tb testing.TB) { cachetest.StartRedis(tb).Store(l2.Config{Timeout: -1}) })
	wantFailure(t, "it is dead", func(tb testing.TB) {
		redis := cachetest.StartRedis(tb)
		redis.Kill()
		redis.Freeze()
	})
	t.Setenv("TIERCACHE_REDIS_SERVER", filepath.Join(t.TempDir(), "missing"))
	wantFailure(t, "install Redis 7.0 or later", func(tb testing.TB) { cachetest.StartRedis(tb) })
}
