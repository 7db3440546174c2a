package tiered_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

type UUID [2]byte

func (u UUID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, u[:]), nil }

func (u *UUID) UnmarshalText(text []byte) error {
	_, err := hex.Decode(u[:], text)
	return err
}

// tenantKey gets its MarshalText from UUID, so its text leaves Tenant out.
type tenantKey struct {
	Tenant int
	UUID
}

// pathKey has no methods, and fields that could run into each other.
type pathKey struct {
	Site, Path string
	Page       int
}

func spell[K comparable](_ context.Context, key K) (string, error) {
	return fmt.Sprintf("%#v", key), nil
}

func spelled[K comparable](key K) string { return fmt.Sprintf("%#v", key) }

func TestKeysWithOneTextNeverGetEachOthersValue(t *testing.T) {
	one, two, absent := tenantKey{1, UUID{7}}, tenantKey{2, UUID{7}}, tenantKey{3, UUID{7}}
	inEachTiering(t, func(t *testing.T, with func(tiered.Config[tenantKey, string]) *tiered.Cache[tenantKey, string]) {
		var log strings.Builder
		c := with(tiered.Config[tenantKey, string]{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			LoadMany: func(_ context.Context, keys []tenantKey) (map[tenantKey]string, error) {
				rows := map[tenantKey]string{}
				for _, key := range keys {
					rows[key] = spelled(key)
				}
				delete(rows, absent)
				return rows, nil
			},
		})
		for range 2 {
			wantValue(t, c, one, spelled(one))
			wantValue(t, c, two, spelled(two))
			wantError(t, errorOf(c.Get(t.Context(), absent)), tiered.ErrNotFound)
			got, err := c.GetMany(t.Context(), []tenantKey{one, absent, two})
			noError(t, err)
			equal(t, "GetMany", fmt.Sprint(len(got), got[one], got[two]), fmt.Sprint(2, spelled(one), spelled(two)))
		}
		noError(t, c.Set(t.Context(), one, "set"))
		wantValue(t, c, one, "set")
		wantValue(t, c, two, spelled(two))

		wantWarning(t, c.Stats(), "tenantKey", "MarshalText")
		noError(t, c.Close())
		equal(t, "lines about it in the log", strings.Count(log.String(), "tenantKey may share"), 1)
	})
}

func TestKeysWithOneTextShareNoFlightButAreInvalidatedTogether(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var version atomic.Int64
		c := open(t, tiered.Config[tenantKey, string]{Load: func(_ context.Context, key tenantKey) (string, error) {
			value := fmt.Sprint("tenant ", key.Tenant, " v", version.Load())
			time.Sleep(time.Second)
			return value, nil
		}})
		var reads []<-chan string
		for tenant := range 2 {
			reads = append(reads, inBackground(func() string { return describe(c.Lookup(t.Context(), tenantKey{Tenant: tenant})) }))
		}
		synctest.Wait()
		version.Add(1)
		noError(t, c.Invalidate(t.Context(), tenantKey{Tenant: 0}))
		wantResult(t, reads[0], "tenant 0 v0 from loader")
		wantResult(t, reads[1], "tenant 1 v0 from loader")
		wantValue(t, c, tenantKey{Tenant: 1}, "tenant 1 v1")
	})
}

func TestLoaderMayReadAKeyWithItsOwnText(t *testing.T) {
	srv := startRedis(t)
	var p process[tenantKey, string]
	p = join(t, srv, tiered.Config[tenantKey, string]{Load: func(ctx context.Context, key tenantKey) (string, error) {
		if key.Tenant == 0 {
			return "default", nil
		}
		return p.Get(ctx, tenantKey{0, key.UUID}) // This load holds that key's lease.
	}})
	wantResult(t, inBackground(func() string { return describe(p.Lookup(t.Context(), tenantKey{Tenant: 1})) }), "default from loader")
}

func TestStructKeyNeedsNoMethods(t *testing.T) {
	srv := startRedis(t)
	var loads atomic.Int64
	cfg := tiered.Config[pathKey, string]{Load: func(context.Context, pathKey) (string, error) { return fmt.Sprint("v", loads.Add(1)), nil }}
	a, b, key := join(t, srv, cfg), join(t, srv, cfg), pathKey{"shop", "a:b", 2}
	wantValue(t, a.Cache, key, "v1")
	wantValue(t, b.Cache, key, "v1")
	noError(t, a.store.Invalidate(t.Context(), "c", "shop:a%3Ab:2"))
	redistest.Eventually(t, "the other process to hear", func() bool {
		value, _ := b.Get(t.Context(), key)
		return value == "v2"
	})
	wantNoWarning(t, a.Stats())
}

func TestRandomKeysGetTheirOwnValues(t *testing.T) {
	srv := startRedis(t)
	piece := func(rng *rand.Rand) string { return []string{"", ":", "%", "%3A", "a", "a:", ":a", "1"}[rng.IntN(8)] }
	checkRandomKeys(t, srv, "paths", func(rng *rand.Rand) pathKey { return pathKey{piece(rng), piece(rng), rng.IntN(2)} })
	checkRandomKeys(t, srv, "tenants", func(rng *rand.Rand) tenantKey { return tenantKey{rng.IntN(4), UUID{byte(rng.IntN(3))}} })
}

// checkRandomKeys has several callers in two processes read and write keys from a small set.
func checkRandomKeys[K comparable](t *testing.T, srv *redistest.Server, name string, random func(*rand.Rand) K) {
	cfg := tiered.Config[K, string]{Name: name, Load: spell[K]}
	fleet := []process[K, string]{join(t, srv, cfg), join(t, srv, cfg)}
	var callers sync.WaitGroup
	for seed := range uint64(4) {
		callers.Go(func() {
			rng, p := rand.New(rand.NewPCG(seed, 0)), fleet[seed%2]
			for range 150 {
				key, got, err := random(rng), "", error(nil)
				switch rng.IntN(10) {
				case 0:
					err = p.Invalidate(t.Context(), key)
				case 1:
					err = p.Set(t.Context(), key, spelled(key))
				}
				if err == nil {
					got, err = p.Get(t.Context(), key)
				}
				if got != spelled(key) || err != nil {
					t.Errorf("seed %d: Get(%#v) = %q, %v", seed, key, got, err)
				}
			}
		})
	}
	callers.Wait()
}

// buffer hands out strings as Fiber and fasthttp do, over memory that it uses again.
type buffer [2]byte

func (b *buffer) holding(text string) string { return unsafe.String(&b[0], copy(b[:], text)) }

func TestUndeliveredInvalidationSurvivesReuseOfItsBuffer(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, tiered.Config[string, string]{Load: spell[string]})
	for name, write := range map[string]func(key string) error{
		"Invalidate":       func(key string) error { return p.Invalidate(t.Context(), key) },
		"Set":              func(key string) error { return p.Set(t.Context(), key, "set") },
		"Store.Invalidate": func(key string) error { return p.store.Invalidate(t.Context(), "c", key) },
	} {
		noError(t, p.Set(t.Context(), "aa", "old"))
		p.store.SetBypass(true)
		var b buffer
		noError(t, write(b.holding("aa")))
		b.holding("bb")
		p.recover(t)
		equal(t, "entries in Redis after "+name, entriesIn(srv), 0)
	}
}

func TestStoreKeepsTheNameOfACacheThatItInvalidates(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{})
	p.store.SetBypass(true)
	var b buffer
	noError(t, p.store.Invalidate(t.Context(), b.holding("aa"), "1"))
	b.holding("bb")
	wantError(t, p.store.Flush(cancelled(t)), context.Canceled, `cache "aa"`)
}

func TestBackgroundWorkSurvivesReuseOfTheKeysBuffer(t *testing.T) {
	bubble(t, func(t *testing.T) {
		checkReuse(t, func(text string) string { return text })
		checkReuse(t, func(text string) pathKey { return pathKey{Path: text} })
	})
}

func checkReuse[K comparable](t *testing.T, keyOf func(string) K) {
	c := open(t, tiered.Config[K, string]{ReplicaLag: time.Minute, Jitter: off, Load: func(ctx context.Context, key K) (string, error) {
		time.Sleep(time.Second)
		return spell(ctx, key)
	}})
	source := func(text string) tiered.Source {
		res, err := c.Lookup(t.Context(), keyOf(text))
		noError(t, err)
		equal(t, "the value of "+text, res.Value, spelled(keyOf(text)))
		equal(t, "stale", res.Stale, false)
		return res.Source
	}
	var b buffer

	wantError(t, errorOf(c.Get(expiring(t, time.Millisecond), keyOf(b.holding("aa")))), context.DeadlineExceeded)
	b.holding("bb")
	pass(time.Second)
	equal(t, "the source after a load that its caller left", source("aa"), tiered.SourceL1)

	pass(time.Hour)
	noError(t, errorOf(c.Get(t.Context(), keyOf(b.holding("aa")))))
	b.holding("bb")
	pass(time.Second)
	equal(t, "the source after a refresh", source("aa"), tiered.SourceL1)

	for range 100_000 {
		noError(t, errorOf(c.Get(t.Context(), keyOf(b.holding("aa")))))
	}
	b.holding("bb")
	equal(t, "the hottest key is aa", strings.Contains(c.Stats().MostRead[0].Key, "aa"), true)

	noError(t, c.Invalidate(t.Context(), keyOf(b.holding("aa"))))
	b.holding("bb")
	source("aa")
	pass(time.Minute)
	equal(t, "the source after a repeated invalidation", source("aa"), tiered.SourceLoader)

	noError(t, errorOf(c.Warm(t.Context(), func(yield func(K, error) bool) {
		_ = yield(keyOf(b.holding("cc")), nil) && yield(keyOf(b.holding("dd")), nil)
	}, options{})))
	equal(t, "the source after Warm", source("cc"), tiered.SourceL1)
}

func TestKeyDoesNotPinTheStringThatItWasCutFrom(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, tiered.Config[string, string]{Load: spell[string], ReplicaLag: time.Hour})
	body := strings.Repeat("x", 1<<20)
	alive := weak.Make(unsafe.StringData(body))
	for range 1000 {
		wantValue(t, p.Cache, body[:3], `"xxx"`)
	}
	noError(t, p.Set(t.Context(), body[:4], body[:4]))
	noError(t, p.Invalidate(t.Context(), body[:5]))
	noError(t, p.InvalidateTags(t.Context(), body[:6]))
	noError(t, p.store.Invalidate(t.Context(), body[:7], body[:7]))
	redistest.Eventually(t, "the string to be freed", func() bool {
		runtime.GC()
		return alive.Value() == nil
	})
}

func TestHitOfAStructKeyAllocatesNothing(t *testing.T) {
	c, key := open(t, tiered.Config[pathKey, string]{Load: spell[pathKey]}), pathKey{"shop", "a:b", 2}
	wantValue(t, c, key, spelled(key))
	equal(t, "allocations", testing.AllocsPerRun(1000, func() { _, _ = c.Get(context.Background(), key) }), 0)
}

func TestLoadManysRowsAreMatchedByTheKeysText(t *testing.T) {
	bubble(t, func(t *testing.T) {
		inIndia := func(at time.Time) time.Time { return at.In(time.FixedZone("IST", 19800)) }
		c := open(t, tiered.Config[time.Time, string]{LoadMany: func(_ context.Context, keys []time.Time) (map[time.Time]string, error) {
			return map[time.Time]string{inIndia(keys[0]): "row"}, nil
		}})
		wantValue(t, c, inIndia(time.Now()), "row")
		wantNoWarning(t, c.Stats())
		wantError(t, errorOf(c.Get(t.Context(), time.Now().UTC())), tiered.ErrInvalidKey, "not asked for", "time zone")
	})
}

func TestKeyThatIsTwiceInABatchGetsItsRowBothTimes(t *testing.T) {
	bubble(t, func(t *testing.T) {
		inIndia := func(seconds int64) time.Time { return time.Unix(seconds, 0).In(time.FixedZone("IST", 19800)) }
		c := open(t, tiered.Config[time.Time, string]{
			Limiter: ceiling(t, limiter.Config{Rate: 10, Burst: 1}),
			LoadMany: func(_ context.Context, keys []time.Time) (map[time.Time]string, error) {
				return map[time.Time]string{inIndia(keys[0].Unix()): "row"}, nil
			},
		})
		wantValue(t, c, inIndia(0), "row") // The next loads have to queue.
		var readers sync.WaitGroup
		readers.Go(func() { wantValue(t, c, inIndia(1), "row") })
		synctest.Wait()
		noError(t, c.Invalidate(t.Context(), inIndia(1)))
		readers.Go(func() { wantValue(t, c, inIndia(1), "row") })
		readers.Wait()
		equal(t, "calls", c.Stats().Limiter.Loads, 2)
	})
}
