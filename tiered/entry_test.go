package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

type policy = fallback.Policy[int, string]

func lasting(d time.Duration) func(int, string) time.Duration {
	return func(int, string) time.Duration { return d }
}

func TestWindowsEndOnTime(t *testing.T) {
	t.Parallel()
	const s, m, h = time.Second, time.Minute, time.Hour
	for name, tc := range map[string]struct {
		cfg config
		// The ages at which a value stops being fresh, being served without a wait, and being served at all.
		fresh, atOnce, ifError time.Duration
	}{
		"defaults":                {config{TTL: h}, h, h + m, h + 10*m},
		"defaults of a short TTL": {config{TTL: 10 * s}, 10 * s, 20 * s, 10*s + 10*m},
		"set":                     {config{TTL: m, StaleWhileRevalidate: 2 * m, Fallback: policy{StaleIfError: h}}, m, 3 * m, m + h},
		"no StaleWhileRevalidate": {config{TTL: m, StaleWhileRevalidate: off}, m, m, 11 * m},
		"no StaleIfError":         {config{TTL: m, Fallback: policy{StaleIfError: off}}, m, 2 * m, 2 * m},
		"Strict":                  {config{TTL: m, Strict: true, StaleWhileRevalidate: h, Fallback: policy{StaleIfError: h}}, m, m, m},
		"TTLFor":                  {config{TTL: h, TTLFor: lasting(m)}, m, m, m},
		"TTLFor beyond TTL":       {config{TTL: m, TTLFor: lasting(5 * m)}, m, 2 * m, 5 * m},
		"L1.TTL without L2":       {config{TTL: h, L1: l1.Config{TTL: s}}, h, h + m, h + 10*m},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				db, cfg := new(database), tc.cfg
				cfg.Load, cfg.Jitter = db.load, off
				c := open(t, cfg)
				// Ages count from the start of the load, however long that takes.
				db.slowTo(s)
				for key, age := range []time.Duration{tc.fresh - 1, tc.fresh, tc.atOnce - 1, tc.atOnce, tc.ifError - 1, tc.ifError} {
					db.failWith(nil)
					wantRead(t, c, key, row(key)+" from loader")
					db.failWith(errDatabase)
					pass(age - s)
					var got string
					waited := timed(func() { got = lookup(t, c, key) }) > 0
					want := "database error"
					if age < tc.fresh {
						want = row(key) + " from l1"
					} else if age < tc.atOnce || age+s < tc.ifError {
						want = row(key) + " from l1, stale"
					}
					equal(t, fmt.Sprint("the read at ", age), got, want)
					equal(t, fmt.Sprint("it waited at ", age), waited, age >= tc.atOnce)
				}
				db.failWith(nil)
				wantRead(t, c, 9, "row 9 from loader")
				db.failWith(errDatabase)
				db.slowTo(0)
				pass(tc.ifError - s - 1)
				noError(t, errorOf(c.Get(t.Context(), 9)))
				pass(1)
				wantRead(t, c, 9, "database error")
			})
		})
	}
}

func TestJitterSpreadsExpiriesBelowTTL(t *testing.T) {
	t.Parallel()
	for setting, jitter := range map[float64]float64{0: 0.1, 0.5: 0.5, 1: 1} {
		t.Run(fmt.Sprint(setting), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				c, keys := open(t, config{Jitter: setting, LoadMany: new(database).loadMany}), span(0, 400)
				noError(t, errorOf(c.GetMany(t.Context(), keys)))
				fresh := func() (n int) {
					for _, key := range keys {
						if res, ok := c.Peek(t.Context(), key); ok && !res.Stale {
							n++
						}
					}
					return n
				}
				spread := time.Duration(jitter * float64(time.Hour))
				pass(time.Hour - spread)
				equal(t, "fresh before the spread", fresh(), 400)
				pass(spread / 2)
				within(t, "fresh halfway through", fresh(), 130, 270) // Seven standard deviations.
				pass(spread / 2)
				equal(t, "fresh at TTL", fresh(), 0)
			})
		})
	}
}

func TestLargestDurationsWork(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		const most = math.MaxInt64
		db := new(database)
		for i, ttlFor := range []func(int, string) time.Duration{nil, lasting(most)} {
			c := with(config{
				Name: fmt.Sprint("c", i), Load: db.load, TTL: most, TTLFor: ttlFor, Jitter: off, StaleWhileRevalidate: most, NotFoundTTL: most,
				LoadTimeout: most, ReplicaLag: most, MaxBatch: math.MaxInt, L1: l1.Config{TTL: most}, Fallback: policy{StaleIfError: most, Patience: most},
			})
			noError(t, c.Set(t.Context(), 2, "set"))
			for range 2 {
				wantFresh(t, c, 1, "row 1")
				wantFresh(t, c, 2, "set")
				wantRead(t, c, -1, "not found")
			}
			equal(t, "loads", db.calls(), 2*(i+1))
		}
	})
}

func TestSmallestTTLStillAnswers(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		db := new(database)
		c := with(config{Load: db.load, TTL: 1})
		for range 3 {
			got, err := c.Get(t.Context(), 1)
			noError(t, err)
			equal(t, "the value", got, "row 1")
			wantRead(t, c, -1, "not found")
		}
	})
}

func TestTTLForOfZeroOrLessDoesNotCache(t *testing.T) {
	inEachTiering(t, func(t *testing.T, with opener) {
		c := with(config{Load: new(database).load, TTLFor: func(key int, value string) time.Duration {
			if value == "set" {
				return time.Hour
			}
			return -time.Duration(key)
		}})
		for key := range 2 {
			wantRead(t, c, key, row(key)+" from loader")
			wantRead(t, c, key, row(key)+" from loader")
			noError(t, c.Set(t.Context(), key, "set"))
			wantFresh(t, c, key, "set")
			noError(t, c.Set(t.Context(), key, "uncacheable"))
			wantRead(t, c, key, row(key)+" from loader")
		}
	})
}

func TestCopyFromL2KeepsItsAgeAndExpiry(t *testing.T) {
	srv, db := startRedis(t), new(database)
	const ttl = 5 * brief
	first, second := join(t, srv, config{Load: db.load, TTL: ttl}), join(t, srv, config{})
	wantRead(t, first, 1, "row 1 from loader")
	loaded := time.Now()
	time.Sleep(ttl / 2)
	noError(t, errorOf(second.Get(t.Context(), 1)))
	time.Sleep(time.Until(loaded.Add(ttl)))
	redistest.Eventually(t, "the copy to expire, although its own TTL is an hour", func() bool {
		res, _ := second.Lookup(t.Context(), 1)
		return res.Stale && res.Age > ttl/2
	})
}

func TestReaderAppliesItsOwnShorterTTL(t *testing.T) {
	srv, db := startRedis(t), new(database)
	wantRead(t, join(t, srv, config{Load: db.load}), 1, "row 1 from loader")
	db.write(1, "new")
	eventuallyReads(t, join(t, srv, config{Load: db.load, TTL: 5 * brief}), 1, "new")
}

func TestTTLForIsADeadlineInEveryProcess(t *testing.T) {
	srv, db := startRedis(t), new(database)
	first, second := join(t, srv, config{Load: db.load, TTLFor: lasting(5 * brief)}), join(t, srv, config{Load: db.load})
	wantRead(t, first, 1, "row 1 from loader")
	noError(t, errorOf(second.Get(t.Context(), 1)))
	db.failWith(errDatabase)
	redistest.Eventually(t, "the deadline", func() bool {
		got := lookup(t, second, 1)
		equal(t, "stale", strings.HasSuffix(got, "stale"), false)
		return got == "database error" || db.loadsOf(1) > 1 // It loaded for itself if the machine stalled.
	})
}

func TestRedisKeepsAnEntryForItsWindowsAndNoLonger(t *testing.T) {
	srv := startRedis(t)
	p := join(t, srv, config{Load: new(database).load, Jitter: off})
	wantRead(t, p, 1, "row 1 from loader")
	wantRead(t, p, -1, "not found")
	noError(t, p.Set(t.Context(), 2, "set"))
	for key, want := range map[int]time.Duration{1: 70 * time.Minute, 2: 70 * time.Minute, -1: time.Minute} {
		ms, _ := srv.Do("pttl", entryKey(key)).(int64)
		within(t, "the TTL of "+entryKey(key), time.Duration(ms)*time.Millisecond, want-forever, want)
	}
}

func TestCopyIsCheckedWithRedisAfterL1TTL(t *testing.T) {
	srv, db := startRedis(t), new(database)
	p := join(t, srv, config{Load: db.load, L1: l1.Config{TTL: brief}})
	wantRead(t, p, 1, "row 1 from loader")
	time.Sleep(brief)
	wantRead(t, p, 1, "row 1 from l2")

	db.write(1, "new")
	srv.Do("del", entryKey(1)) // An invalidation that p never hears of.
	time.Sleep(brief)
	wantRead(t, p, 1, "new from loader")
}

func TestOtherVersionIsAMissAndInvalidationReachesBoth(t *testing.T) {
	srv, db := startRedis(t), new(database)
	older, newer := join(t, srv, config{Load: db.load}), join(t, srv, config{Load: db.load, Version: 2})
	wantRead(t, older, 1, "row 1 from loader")
	wantRead(t, newer, 1, "row 1 from loader")
	wantRead(t, join(t, srv, config{Version: 2}), 1, "row 1 from l2")
	db.write(1, "new")
	noError(t, older.Invalidate(t.Context(), 1))
	eventuallyReads(t, newer, 1, "new")
}

func TestDamagedEntryIsRepaired(t *testing.T) {
	srv, db := startRedis(t), new(database)
	cfg := config{Load: db.load, L1: withoutL1, Codec: textCodec{unmarshal: func(v string) error {
		if strings.HasSuffix(v, "!") {
			panic("unreadable")
		} else if strings.HasSuffix(v, "?") {
			return errors.New("unreadable")
		}
		return nil
	}}}
	p := join(t, srv, cfg)
	wantRead(t, p, 1, "row 1 from loader")
	key := entryKey(1)
	good, _ := srv.Do("get", key).(string)
	for name, damage := range map[string][]any{
		"garbage":               {"set", key, "garbage"},
		"nothing":               {"set", key, ""},
		"cut short":             {"set", key, good[:len(good)-1]},
		"cut within its head":   {"set", key, good[:20]},
		"too long":              {"set", key, good + "x"},
		"all ones":              {"set", key, good[:4] + strings.Repeat("\xff", 100)},
		"refused by the codec":  {"set", key, good[:len(good)-1] + "?"},
		"makes the codec panic": {"set", key, good[:len(good)-1] + "!"},
		"a list":                {"rpush", key, "x"},
		"a hash":                {"hset", key, "x", "y"},
		"in a later format":     {"set", key, "te\x7f" + good[3:]},
	} {
		for call, read := range map[string]func() error{
			"Get":     func() error { return errorOf(p.Get(expiring(t, forever), 1)) },
			"GetMany": func() error { return errorOf(p.GetMany(expiring(t, forever), []int{1, 2})) },
		} {
			srv.Do("del", key)
			srv.Do(damage...)
			before := db.loadsOf(1)
			noError(t, read())
			what := name + ", after " + call
			equal(t, what, lookup(t, p, 1), "row 1 from l2")
			equal(t, what+": loads", db.loadsOf(1), before+1)
			equal(t, what+": it has a TTL", srv.Do("pttl", key) != int64(-1), true)
		}
	}
	equal(t, "failures of Redis", p.node().Failures, 0)
}

func TestValueOverMaxValueBytesStaysOutOfRedis(t *testing.T) {
	srv := startRedis(t)
	for setting, limit := range map[int]int{0: 1 << 20, 10: 10} {
		srv.Do("del", entryKey(1), entryKey(2))
		value := func(_ context.Context, key int) (string, error) { return strings.Repeat("v", limit+key-1), nil }
		p := joinWith(t, srv, l2.Config{MaxValueBytes: setting}, config{Load: value})
		for _, source := range []tiered.Source{tiered.SourceLoader, tiered.SourceL1} {
			for key := 1; key <= 2; key++ {
				res, err := p.Lookup(t.Context(), key)
				noError(t, err)
				equal(t, "the source", res.Source, source)
				equal(t, "the length", len(res.Value), limit+key-1)
				harness.AwaitStores(p)
				equal(t, "it is in Redis", inRedis(srv, key), key == 1)
			}
		}
		equal(t, "Oversized", p.Stats().L2.Oversized, 1)

		noError(t, p.Set(t.Context(), 1, strings.Repeat("w", limit+1)))
		equal(t, "the older value is in Redis", inRedis(srv, 1), false)
		got, _ := p.Get(t.Context(), 1)
		equal(t, "the length after Set", len(got), limit+1)
	}
}
