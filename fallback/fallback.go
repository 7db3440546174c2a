// Package fallback says what a read returns when the loader cannot answer: the
// last good value, then a substitute, then the error.
package fallback

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Policy configures the fallbacks of a cache. A zero field picks its default.
// A Strict cache uses none of them.
type Policy[K comparable, V any] struct {
	// StaleIfError is how long after its expiry a value is kept in case the
	// loader fails, is refused, or takes longer than Patience. The default is
	// 10m; a negative value keeps none.
	StaleIfError time.Duration
	// Patience is how long a read that holds such a value waits for the loader,
	// which then finishes in the background. The default is 1s; with a
	// negative value it waits for the outcome.
	Patience time.Duration
	// Substitute is the last resort, given the error that the read would
	// return, which it hands back to decline. Its result is never cached, and
	// it is not asked about keys that do not exist. It runs outside the
	// limiter, so it must not query the database.
	Substitute func(ctx context.Context, key K, cause error) (V, error)
}

// Chain is how package tiered applies a Policy. It is not for other callers.
// The zero value has no fallbacks.
type Chain[K comparable, V any] struct{ policy Policy[K, V] }

// NewChain is how package tiered makes a Chain. It is not for other callers.
func NewChain[K comparable, V any](p Policy[K, V]) Chain[K, V] {
	p.StaleIfError = max(cmp.Or(p.StaleIfError, 10*time.Minute), 0)
	p.Patience = max(cmp.Or(p.Patience, time.Second), 0)
	return Chain[K, V]{p}
}

// Window returns how long after its expiry a value is the last good one.
func (c Chain[K, V]) Window() time.Duration { return c.policy.StaleIfError }

// Patience returns how long to wait for the loader with such a value in hand.
// Zero means for as long as it takes.
func (c Chain[K, V]) Patience() time.Duration { return c.policy.Patience }

// Holds reports whether a value that expires at the given time can stand in now.
func (c Chain[K, V]) Holds(expiry, now mono.Time) bool {
	return c.Window() > 0 && now < expiry.Add(c.Window())
}

// Substitute returns the substitute for key, or an error that wraps cause.
func (c Chain[K, V]) Substitute(ctx context.Context, key K, cause error) (V, error) {
	var none V
	if c.policy.Substitute == nil {
		return none, cause
	}
	v, err := c.policy.Substitute(ctx, key, cause)
	switch {
	case err == nil:
		return v, nil
	case errors.Is(err, cause):
		return none, err
	default:
		return none, fmt.Errorf("%w; substitute: %w", cause, err)
	}
}
