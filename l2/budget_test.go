package l2_test

import (
	"errors"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
)

var figures = limiter.Config{Rate: 1000, Burst: 100, MaxInFlight: 100}

func (w *world) member(cfg limiter.Config) (*l2.Store, *limiter.Limiter) {
	w.t.Helper()
	store := w.newStore(w.Client(), l2.Config{})
	l, err := store.Limiter("db", cfg)
	must(w.t, err)
	return store, l
}

func awaitRate(t *testing.T, l *limiter.Limiter, want float64) {
	t.Helper()
	redistest.Eventually(t, "the member to have its rate", func() bool { return math.Abs(l.Stats().Limits.Rate-want) < 0.01 })
}

func TestMembersShareTheBudgetAndCloseGivesItBack(t *testing.T) {
	w := newWorld(t)
	_, a := w.member(figures)
	awaitRate(t, a, 950)
	store, b := w.member(figures)
	awaitRate(t, a, 475)
	awaitRate(t, b, 475)
	if s := b.Stats().Fleet; s.Name != "db" || s.Members != 2 || s.Frozen || s.Budget.Rate != 1000 {
		t.Errorf("Fleet = %+v", s)
	}
	must(t, store.Close())
	wantEqual(t, "the fields of the ledger", w.Do("hlen", "tc:{db}:budget"), any(int64(4)))
	wantEqual(t, "the share after Close", b.Stats().Fleet.RateShare, 0)
	awaitRate(t, a, 950)
}

func TestMisconfiguredMemberThrottlesNobodyElse(t *testing.T) {
	w := newWorld(t)
	_, a := w.member(figures)
	_, job := w.member(limiter.Config{Rate: 2, MaxInFlight: 1})
	awaitRate(t, job, 0.95)
	awaitRate(t, a, 475)
	redistest.Eventually(t, "it to have its slots", func() bool { return a.Stats().Limits.MaxInFlight >= 47 })
}

func TestBudgetWithMoreMembersThanSlotsWarnsOnce(t *testing.T) {
	for slots, want := range map[int]int{1: 1, 2: 0} {
		t.Run(strconv.Itoa(slots), func(t *testing.T) {
			w, cfg := newWorld(t), limiter.Config{Rate: 1000, MaxInFlight: slots}
			var log strings.Builder
			store, err := l2.New(w.Client(), l2.Config{Timeout: 10 * time.Second, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			must(t, err)
			l, err := store.Limiter("db", cfg)
			must(t, err)
			other, _ := w.member(cfg)
			redistest.Eventually(t, "two members", func() bool { return l.Stats().Fleet.Members == 2 })
			must(t, other.OverrideLimits(t.Context(), "db", limiter.Limits{Rate: 900}))
			redistest.Eventually(t, "a later report", func() bool { return l.Stats().Fleet.Budget.Rate == 900 })
			must(t, store.Close())
			wantEqual(t, "the warnings", strings.Count(log.String(), "more members than MaxInFlight"), want)
		})
	}
}

func TestAdaptiveLimitStaysWithinTheShare(t *testing.T) {
	w := newWorld(t)
	cfg := figures
	cfg.Adaptive = true
	_, a := w.member(cfg)
	redistest.Eventually(t, "the limit to rise with the share", func() bool { return a.Stats().AdaptiveLimit == 95 })
	w.member(cfg)
	redistest.Eventually(t, "the limit to fall with it", func() bool { return a.Stats().Limits.MaxInFlight/2 == 23 })
}

func TestOverrideReachesTheFleetAndOutlivesTheKey(t *testing.T) {
	w := newWorld(t)
	_, a := w.member(figures)
	operator := w.newStore(w.Client(), l2.Config{})
	must(t, operator.OverrideLimits(patient(t), "db", limiter.Limits{Rate: 200}))
	awaitRate(t, a, 190)
	if s := a.Stats().Fleet; !s.Overridden || s.Budget != (limiter.Limits{Rate: 200, Burst: 100, MaxInFlight: 100}) {
		t.Errorf("Fleet = %+v", s)
	}

	w.Do("flushall")
	_, b := w.member(figures)
	redistest.Eventually(t, "the newcomer to learn of it", func() bool { return b.Stats().Fleet.Overridden })
	must(t, operator.OverrideLimits(patient(t), "db", limiter.Limits{}))
	redistest.Eventually(t, "both to drop it", func() bool { return !a.Stats().Fleet.Overridden && !b.Stats().Fleet.Overridden })
}

func TestUpdateAppliesDuringAnOutageDespiteAnOverride(t *testing.T) {
	w := newWorld(t)
	store, a := w.member(figures)
	must(t, store.OverrideLimits(patient(t), "db", limiter.Limits{Rate: 200}))
	awaitRate(t, a, 190)
	w.Freeze()
	redistest.Eventually(t, "the share to freeze", func() bool { return a.Stats().Fleet.Frozen })
	must(t, a.Update(limiter.Config{Rate: 4000}))
	awaitRate(t, a, 3800)
	w.Thaw()
	redistest.Eventually(t, "the override to return", func() bool { return a.Stats().Fleet.Overridden })
}

func TestMemberThatNeverReachedRedisHasItsStartingShare(t *testing.T) {
	w := newWorld(t)
	w.Kill()
	_, a := w.member(limiter.Config{Rate: 1000, MaxInFlight: 100, StartingShare: 0.2})
	wantEqual(t, "the limits", a.Stats().Limits, limiter.Limits{Rate: 200, Burst: 20, MaxInFlight: 20})
}

func TestBadBudgetsAreRefusedByName(t *testing.T) {
	w := newWorld(t)
	store, first := w.member(figures)
	again, err := store.Limiter("db", figures)
	must(t, err)
	wantEqual(t, "a second call's limiter", again, first)

	errorOf := func(_ *limiter.Limiter, err error) error { return err }
	for want, err := range map[string]error{
		`budget name is "a b"`: errorOf(store.Limiter("a b", figures)),
		`budget name is ""`:    store.OverrideLimits(t.Context(), "", limiter.Limits{}),
		"Config.Rate is -1":    errorOf(store.Limiter("other", limiter.Config{Rate: -1})),
		"StartingShare is 2":   errorOf(store.Limiter("other", limiter.Config{StartingShare: 2})),
		"Limits.Rate is NaN":   store.OverrideLimits(t.Context(), "db", limiter.Limits{Rate: math.NaN()}),
		"call its Update":      errorOf(store.Limiter("db", limiter.Config{})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("The error is %v, want one with %q.", err, want)
		}
	}
	must(t, store.Close())
	if err := errorOf(store.Limiter("other", figures)); !errors.Is(err, l2.ErrClosed) {
		t.Errorf("After Close the error is %v, want ErrClosed.", err)
	}
}

func TestOverrideNamesThePermissionThatItLacks(t *testing.T) {
	for name, rules := range map[string][]any{
		"only reads": {"-@all", "+@read", "+@connection"},
		"no writes":  {"+@all", "-@write"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Do(append([]any{"ACL", "SETUSER", "reader", "on", ">pw", "~*", "&*"}, rules...)...)
			client := redis.NewClient(&redis.Options{Addr: w.Client().Options().Addr, Username: "reader", Password: "pw"})
			t.Cleanup(func() { _ = client.Close() })
			store := w.newStore(client, l2.Config{})
			redistest.Eventually(t, "the error to name the permission", func() bool {
				err := store.OverrideLimits(patient(t), "db", limiter.Limits{Rate: 200})
				return err != nil && strings.Contains(err.Error(), "NOPERM")
			})
		})
	}
}

func TestOverrideEndsIfTheClientNeverFindsAServer(t *testing.T) {
	t.Parallel()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.Start(t).Addr()}}) // It is no cluster.
	defer client.Close()
	store, err := l2.New(client, l2.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	ctx := patient(t)
	if err := store.OverrideLimits(ctx, "db", limiter.Limits{Rate: 200}); err == nil || ctx.Err() != nil {
		t.Errorf("OverrideLimits returned %v, and its context %v; want an error before the context ends", err, ctx.Err())
	}
}
