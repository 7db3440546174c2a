package l2_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error %q does not say %q", err, part)
		}
	}
}

func TestNewNamesEveryBadFieldAndTakesEachLimit(t *testing.T) {
	w := newWorld(t)
	for _, cfg := range []l2.Config{
		{Prefix: "a{b}", Timeout: -1, LeaseTTL: time.Millisecond - 1, MaxValueBytes: -1},
		{Prefix: "a b", Timeout: time.Hour + 1, LeaseTTL: 10*time.Minute + 1, MaxValueBytes: 256<<20 + 1},
		{Prefix: strings.Repeat("p", 129), Timeout: -1, LeaseTTL: -1, MaxValueBytes: -1},
	} {
		cfg.MaxJournal, cfg.Breaker = -1, breaker.Config{Window: -1}
		_, err := l2.New(nil, cfg)
		wantError(t, err, "client is nil", "Config.Prefix", "Config.Timeout", "Config.LeaseTTL",
			"Config.MaxValueBytes", "Config.MaxJournal", "Config.Breaker.Window")
	}
	limits := l2.Config{Prefix: strings.Repeat("p", 128), Timeout: time.Hour, LeaseTTL: 10 * time.Minute, MaxValueBytes: 256 << 20}
	w.ready(w.Client(), limits, cacheConfig{}).want(1, "v0 from loader")
	w.ready(w.Client(), limits, cacheConfig{}).want(1, "v0 from l2")
}

func TestNewRefusesClientsThatCouldBringOldValuesBack(t *testing.T) {
	w := newWorld(t)
	addrs := []string{w.Addr()}
	for why, client := range map[string]redis.UniversalClient{
		"a Ring is not supported":        redis.NewRing(&redis.RingOptions{}),
		"reads from replicas (ReadOnly,": redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, ReadOnly: true}),
		"RouteRandomly":                  redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, RouteRandomly: true}),
		"client-side cache":              redis.NewClient(&redis.Options{Addr: w.Addr(), ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}),
		"want a *redis.Client":           struct{ *redis.Client }{redis.NewClient(w.Options())},
	} {
		_, err := l2.New(client, l2.Config{})
		wantError(t, err, why)
		must(t, client.Close())
	}
	_, err := l2.New((*redis.Client)(nil), l2.Config{})
	wantError(t, err, "client is nil")
}

func TestPrefixesAndDatabasesShareNothing(t *testing.T) {
	w := newWorld(t)
	options := w.Options()
	options.DB = 1
	otherDB := redis.NewClient(options)
	t.Cleanup(func() { must(t, otherDB.Close()) })
	strict := cacheConfig{Strict: true} // It would have heard a message meant for it.
	all := []process{w.plain(), w.ready(otherDB, l2.Config{}, strict), w.ready(w.Client(), l2.Config{Prefix: "other"}, strict)}
	for _, p := range all {
		p.want(1, "v0 from loader")
	}
	must(t, all[0].Invalidate(t.Context(), 1))
	must(t, all[0].Clear(t.Context()))
	for _, p := range all[1:] {
		p.want(1, "v0 from l1")
	}
}

func TestJobInvalidatesEveryValidKeyEvenWhenCancelled(t *testing.T) {
	w := newWorld(t)
	reader, job := w.ready(w.Client(), l2.Config{}, cacheConfig{Strict: true}), w.newStore(w.Client(), l2.Config{})
	for key := range 3 {
		reader.want(key, "v0 from loader")
	}
	w.version.Add(1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := job.Invalidate(ctx, "orders", "0", strings.Repeat("k", 1025), "", strings.Repeat("k", 1024), "1")
	if !errors.Is(err, tiered.ErrInvalidKey) || strings.Count(err.Error(), "bytes long") != 1 {
		t.Errorf("Invalidate = %v, want one invalid key", err)
	}
	wantError(t, job.Invalidate(ctx, "no:colons", "2"), `cache name is "no:colons"`)
	reader.want(0, "v1 from loader")
	reader.want(1, "v1 from loader")
	reader.want(2, "v0 from l1")

	must(t, reader.store.Invalidate(ctx, "orders", "2")) // Its own store's caches hear it too.
	reader.want(2, "v1 from loader")
}

func TestJobInvalidatesTagsAndClearsWithoutACache(t *testing.T) {
	w := newWorld(t)
	reader, job := w.tagged(l2.Config{}), w.newStore(w.Client(), l2.Config{})
	strictReader := w.ready(w.Client(), l2.Config{}, strict(tagPerRow))
	w.load(reader, 1, 2)
	must(t, job.InvalidateTags(t.Context(), "orders", "row 1"))
	strictReader.want(1, "v1 from loader")
	strictReader.want(2, "v0 from l2")
	must(t, job.Clear(t.Context(), "orders"))
	strictReader.want(2, "v1 from loader")
	wantError(t, job.InvalidateTags(t.Context(), "no:colons", "row 1"), `cache name is "no:colons"`)
	wantError(t, job.Clear(t.Context(), ""), `cache name is ""`)
}

func TestStoreServesALimitedNumberOfCacheNames(t *testing.T) {
	w := newWorld(t)
	store := w.newStore(w.Client(), l2.Config{})
	for n := range 10_000 {
		must(t, store.Invalidate(t.Context(), fmt.Sprint("c", n)))
	}
	wantError(t, store.Invalidate(t.Context(), "extra", "1"), `"extra" would be one more than the 10000`)
	must(t, store.Invalidate(t.Context(), "c0", "1"))
}

func TestBypassSendsRedisNothingAndLosesNoInvalidation(t *testing.T) {
	w := newWorld(t)
	p := w.plain()
	p.want(1, "v0 from loader")
	p.store.SetBypass(true)
	redistest.Eventually(t, "the feed to end", func() bool { return w.Info("pubsub_channels") == "0" })
	w.Do("CONFIG", "RESETSTAT")

	w.version.Add(1)
	must(t, p.Invalidate(t.Context(), 1))
	p.want(1, "v1 from loader")
	p.want(2, "v1 from loader")
	ctx, cancel := context.WithTimeout(t.Context(), 1200*time.Millisecond) // Longer than any background interval.
	defer cancel()
	wantError(t, p.store.Flush(ctx), `cache "orders" has 1 invalidation undelivered`, "deadline exceeded")
	for _, command := range []string{"get", "mget", "del", "evalsha", "publish", "time", "subscribe"} {
		wantEqual(t, "the count of "+command, w.Info("cmdstat_"+command), "")
	}
	wantEqual(t, "Bypassed", p.Stats().L2.Bypassed, true)

	p.store.SetBypass(false)
	must(t, p.store.Flush(patient(t)))
	w.plain().want(1, "v1 from loader")
	must(t, p.WaitReady(patient(t)))
}

func TestCloseReportsWhatWasUndelivered(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	p := w.ready(w.Client(), l2.Config{Breaker: hairTrigger}, cacheConfig{})
	w.Kill()
	must(t, p.Invalidate(ctx, 1, 2, 2))
	must(t, p.Clear(ctx))
	must(t, p.store.Invalidate(ctx, "users", "ann"))
	for _, err := range []error{p.store.Close(), p.store.Close(), p.store.Flush(ctx)} {
		wantError(t, err, `cache "orders" has 2 invalidations and 1 Clear undelivered`, `cache "users" has 1 invalidation undelivered`)
	}
}

func TestCloseDeliversWhatItCanAndLeavesTheClientOpen(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	client := w.Client()
	p := w.ready(client, l2.Config{}, cacheConfig{})
	p.want(1, "v0 from loader")
	p.store.SetBypass(true)
	must(t, p.Invalidate(ctx, 1))
	p.store.SetBypass(false)
	must(t, p.store.Close())

	n, err := client.Exists(ctx, "tc:orders:1").Result()
	must(t, err)
	wantEqual(t, "the number of entries", n, 0)
	redistest.Eventually(t, "the feed to end", func() bool { return w.Info("pubsub_channels") == "0" })
	p.want(2, "v0 from loader")
	wantError(t, p.store.Invalidate(ctx, "orders", "2"), "store is closed")
	_, err = tiered.New(cacheConfig{Name: "late", TTL: time.Hour, L2: p.store})
	wantError(t, err, "store is closed")
}

func TestOversizedValueIsServedButStaysOutOfRedis(t *testing.T) {
	w := newWorld(t)
	p := w.ready(w.Client(), l2.Config{MaxValueBytes: len("v0")}, cacheConfig{})
	p.want(1, "v0 from loader")
	w.version.Store(10)
	p.want(2, "v10 from loader")
	p.want(2, "v10 from l1")
	other := w.plain()
	other.want(1, "v0 from l2")
	wantEqual(t, "the number of entries", w.Do("EXISTS", "tc:orders:2"), any(int64(0)))

	must(t, p.Set(t.Context(), 1, "long"))
	other.await(1, "v10 from loader")
	wantEqual(t, "Oversized", p.Stats().L2.Oversized, 2)
}
