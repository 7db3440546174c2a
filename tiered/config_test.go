package tiered_test

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// onlyMarshals cannot be a key.
type onlyMarshals struct{}

func (onlyMarshals) MarshalText() ([]byte, error) { return nil, nil }

func TestNewNamesEveryInvalidField(t *testing.T) {
	bubble(t, func(t *testing.T) { // The bubble also shows that New leaves no goroutine.
		_, err := tiered.New(tiered.Config[onlyMarshals, opaque]{
			Name: "a b", Jitter: math.NaN(), LoadTimeout: -1, MaxBatch: -1, AuditRate: math.NaN(),
			Breaker: breaker.Config{FailureRatio: 2, Window: -1, MinCalls: -1, OpenFor: -1},
			Bloom:   &bloom.Config[onlyMarshals]{Capacity: -1, FalsePositiveRate: 1},
		})
		wantError(t, err, nil, "key type tiered_test.onlyMarshals", "UnmarshalText")
		for field := range strings.FieldsSeq(`Name TTL Jitter LoadTimeout MaxBatch AuditRate Breaker.FailureRatio Breaker.Window
			Breaker.MinCalls Breaker.OpenFor Bloom.Keys Bloom.Capacity Bloom.FalsePositiveRate`) {
			wantError(t, err, nil, "tiered: Config."+field+" ")
		}
		_, err = tiered.New(config{Name: "c", TTL: -1, Jitter: 1.1, L1: l1.Config{MaxBytes: -1, TTL: -1}})
		wantError(t, err, nil, "Config.TTL ", "Config.Jitter ", "Config.L1.MaxBytes ", "Config.L1.TTL ")
	})
}

func TestNameIsLimitedToSafeCharacters(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, name := range []string{"", "a:b", "{a}", "a\n", "é", strings.Repeat("a", 129)} {
			wantError(t, errorOf(tiered.New(config{Name: name, TTL: time.Hour})), nil, "Config.Name")
		}
		for _, name := range []string{"Az09_.-", strings.Repeat("a", 128)} {
			equal(t, "the name", open(t, config{Name: name}).Stats().Name, name)
		}
	})
}

func TestNewRefusesAClosedStore(t *testing.T) {
	p := join(t, startRedis(t), config{})
	noError(t, p.store.Close())
	wantError(t, errorOf(tiered.New(config{Name: "c", TTL: time.Hour, L2: p.store})), nil, "Config.L2", "closed")
}

func TestDefaultsOfL1AndTheLimiter(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c, err := tiered.New(config{Name: "c", TTL: time.Hour})
		noError(t, err)
		defer c.Close()
		a, b := c.Stats(), open(t, config{}).Stats()
		equal(t, "L1.MaxBytes", a.L1.MaxBytes, 64<<20)
		equal(t, "the limiter", a.Limiter.Config, limiter.Config{Rate: 1000, Burst: 100, MaxInFlight: 64, MaxWait: 500 * time.Millisecond, MaxQueue: 10_000})
		equal(t, "the limiter is private", a.Limiter.ID != b.Limiter.ID, true)
		equal(t, "L2", a.L2, nil)
		equal(t, "Filter", a.Filter, nil)
	})
}

func TestDefaultLoggerGetsChangesOfStateOnly(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})))
	db := new(database)
	db.failWith(errDatabase)
	c, err := tiered.New(config{Name: "orders", TTL: time.Hour, Load: db.load, Breaker: breaker.Config{OpenFor: time.Hour}})
	noError(t, err)
	for key := range 100 {
		wantError(t, errorOf(c.Get(t.Context(), key)), nil)
	}
	noError(t, c.Close())
	if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `breaker opened" cache=orders`) {
		t.Errorf("the log is %q, want one line about the breaker of orders", got)
	}
}

// wantKeysKeptApart shows that each key has an entry of its own, under the given
// text, which another process finds and drops.
func wantKeysKeptApart[K comparable](t *testing.T, texts map[K]string) {
	t.Helper()
	srv := startRedis(t)
	cfg := tiered.Config[K, string]{Load: func(_ context.Context, key K) (string, error) { return texts[key], nil }}
	writer := join(t, srv, cfg)
	cfg.Strict = true // So that it has heard of each invalidation when it reads.
	other := join(t, srv, cfg)
	read := func(p process[K, string], key K, from string) {
		t.Helper()
		equal(t, "the read", describe(p.Lookup(t.Context(), key)), texts[key]+" from "+from)
	}
	for key, text := range texts {
		read(writer, key, "loader")
		equal[any](t, "entries named "+text, srv.Do("exists", "tc:c:"+text), int64(1))
		read(other, key, "l2")
	}
	for key, text := range texts {
		read(other, key, "l1")
		noError(t, writer.Invalidate(t.Context(), key))
		read(other, key, "loader")
		noError(t, writer.store.Invalidate(t.Context(), "c", text))
		read(other, key, "loader")
	}
}

func TestKeysOfEachKind(t *testing.T) {
	t.Parallel()
	t.Run("any bytes", func(t *testing.T) {
		texts := map[string]string{}
		for _, text := range []string{"", " ", "\x00", "\xff\xfe", "a\r\nb", "*", "{c}:control", "control", "a:b", "日本", strings.Repeat("k", 1024)} {
			texts[text] = text
		}
		wantKeysKeptApart(t, texts)
	})
	t.Run("int8", func(t *testing.T) { wantKeysKeptApart(t, map[int8]string{-128: "-128", -1: "-1", 0: "0", 127: "127"}) })
	t.Run("int", func(t *testing.T) {
		wantKeysKeptApart(t, map[int]string{math.MinInt32: "-2147483648", 0: "0", 42: "42"})
	})
	t.Run("uint64", func(t *testing.T) {
		wantKeysKeptApart(t, map[uint64]string{math.MaxUint64: "18446744073709551615", 0: "0"})
	})
	t.Run("text", func(t *testing.T) {
		wantKeysKeptApart(t, map[time.Time]string{{}: "0001-01-01T00:00:00Z", time.Unix(1, 0).UTC(): "1970-01-01T00:00:01Z"})
	})
}

func TestKeyOverOneKiBIsInvalidInEveryCall(t *testing.T) {
	bubble(t, func(t *testing.T) {
		ctx, long := t.Context(), strings.Repeat("k", 1025)
		load := giving("loaded", nil)
		cfg := tiered.Config[string, string]{Load: func(ctx context.Context, _ string) (string, error) { return load(ctx) }}
		cfg.Fallback.Substitute = func(context.Context, string, error) (string, error) { return "substitute", nil }
		c := open(t, cfg)
		for _, err := range []error{
			errorOf(c.Get(ctx, long)), errorOf(c.Lookup(ctx, long)), errorOf(c.GetOrLoad(ctx, long, load)),
			errorOf(c.GetMany(ctx, []string{long})), c.Invalidate(ctx, long), c.Set(ctx, long, "v"),
			errorOf(c.Warm(ctx, func(yield func(string, error) bool) { yield(long, nil) }, tiered.WarmOptions{})),
		} {
			wantError(t, err, tiered.ErrInvalidKey, "1025")
			within(t, "the error's length", len(err.Error()), 0, 300)
		}
		_, found := c.Peek(ctx, long)
		equal(t, "Peek found it", found, false)
		equal(t, "loads", c.Stats().Limiter.Loads, 0)
	})
}

func TestKeyThatCannotBeMarshaledIsInvalid(t *testing.T) {
	bubble(t, func(t *testing.T) {
		c := open(t, tiered.Config[time.Time, string]{})
		wantError(t, errorOf(c.Get(t.Context(), time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC))), tiered.ErrInvalidKey, "year")
	})
}
