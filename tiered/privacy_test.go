package tiered_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// textless is a key that has no text.
type textless struct{ Address string }

func (textless) MarshalText() ([]byte, error) { return nil, errors.New("no text") }

func (*textless) UnmarshalText([]byte) error { return nil }

// Errors get logged, and a key may be an address or a session's token.
func TestErrorsQuoteNoKey(t *testing.T) {
	const key = "ada@example.com"
	ctx := t.Context()
	sessions, err := tiered.New(tiered.Config[string, int]{
		Name: "sessions", TTL: time.Hour,
		Load:   func(context.Context, string) (int, error) { return 0, errors.New("too many connections") },
		TTLFor: func(string, int) time.Duration { panic("broken") },
	})
	noError(t, err)
	defer sessions.Close()
	people, err := tiered.New(tiered.Config[textless, int]{Name: "people", TTL: time.Hour})
	noError(t, err)
	defer people.Close()

	for call, err := range map[string]error{
		"Get":                errorOf(sessions.Get(ctx, key)),
		"GetMany":            errorOf(sessions.GetMany(ctx, []string{key})),
		"Warm":               errorOf(sessions.Warm(ctx, func(yield func(string, error) bool) { yield(key, nil) }, tiered.WarmOptions{})),
		"Set":                sessions.Set(ctx, key, 1),
		"a key that is long": sessions.Invalidate(ctx, strings.Repeat(key, 100)),
		"a key with no text": people.Invalidate(ctx, textless{key}),
	} {
		if err == nil || strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v, want an error without the key", call, err)
		}
	}
}
