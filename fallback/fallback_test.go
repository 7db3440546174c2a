package fallback_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
)

type policy = fallback.Policy[int, string]

func TestLastGoodValueStandsInUntilItsWindowEnds(t *testing.T) {
	const expiry = mono.Time(time.Hour)
	for _, tc := range []struct {
		window, sinceExpiry time.Duration
		want                bool
	}{
		{0, 10*time.Minute - 1, true},
		{0, 10 * time.Minute, false},
		{time.Second, time.Second - 1, true},
		{time.Second, time.Second, false},
		{math.MaxInt64, 1e6 * time.Hour, true},
		{-1, -time.Second, false},
	} {
		if got := fallback.NewChain(policy{StaleIfError: tc.window}).Holds(expiry, expiry.Add(tc.sinceExpiry)); got != tc.want {
			t.Errorf("StaleIfError %v, %v after expiry: Holds = %v, want %v", tc.window, tc.sinceExpiry, got, tc.want)
		}
	}
}

func TestPatienceHasADefaultAndCanBeEndless(t *testing.T) {
	for given, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: time.Minute, -1: 0} {
		if got := fallback.NewChain(policy{Patience: given}).Patience(); got != want {
			t.Errorf("Patience %v became %v, want %v", given, got, want)
		}
	}
}

func TestFailedSubstituteKeepsTheCauseAndSaysItOnce(t *testing.T) {
	cause, own := errors.New("database is down"), errors.New("no default")
	for want, failure := range map[string]error{
		"database is down":                         cause,
		"key 7: database is down":                  fmt.Errorf("key 7: %w", cause),
		"database is down; substitute: no default": own,
	} {
		chain := fallback.NewChain(policy{Substitute: func(context.Context, int, error) (string, error) { return "unfinished", failure }})
		got, err := chain.Substitute(t.Context(), new(7), cause)
		if got != nil || !errors.Is(err, cause) || !errors.Is(err, failure) || err.Error() != want {
			t.Errorf("Substitute = %v, %q; want no value and %q, wrapping both errors", got, err, want)
		}
	}
	if _, err := fallback.NewChain(policy{}).Substitute(t.Context(), new(7), cause); !errors.Is(err, cause) {
		t.Errorf("with no substitute the error is %v, want the cause", err)
	}
}
