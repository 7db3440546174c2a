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

// Chain is how package tiered applies a Policy. It is not for other callers. It passes
// keys and values as pointers. The zero value has no fallbacks.
type Chain struct {
	window, patience time.Duration
	substitute       func(ctx context.Context, key any, cause error) (any, error)
}

// NewChain is how package tiered makes a Chain. It is not for other callers.
func NewChain[K comparable, V any](p Policy[K, V]) Chain {
	c := Chain{window: max(cmp.Or(p.StaleIfError, 10*time.Minute), 0), patience: max(cmp.Or(p.Patience, time.Second), 0)}
	if p.Substitute != nil {
		c.substitute = func(ctx context.Context, key any, cause error) (any, error) {
			value, err := p.Substitute(ctx, *key.(*K), cause)
			return &value, err
		}
	}
	return c
}

// Window returns how long after its expiry a value is the last good one.
func (c Chain) Window() time.Duration { return c.window }

// Patience returns how long to wait for the loader with such a value in hand.
// Zero means for as long as it takes.
func (c Chain) Patience() time.Duration { return c.patience }

// Holds reports whether a value that expires at the given time can stand in now.
func (c Chain) Holds(expiry, now mono.Time) bool {
	return c.Window() > 0 && now < expiry.Add(c.Window())
}

// Substitute returns the substitute for key, or an error that wraps cause.
func (c Chain) Substitute(ctx context.Context, key any, cause error) (any, error) {
	if c.substitute == nil {
		return nil, cause
	}
	v, err := c.substitute(ctx, key, cause)
	switch {
	case err == nil:
		return v, nil
	case errors.Is(err, cause):
		return nil, err
	default:
		return nil, fmt.Errorf("%w; substitute: %w", cause, err)
	}
}
