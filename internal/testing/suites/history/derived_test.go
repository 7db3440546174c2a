package history_test

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/tiered"
)

// derivedFleet reads a cache that is built from another. The same rules hold for it,
// provided that each write invalidates the inner cache first.
func derivedFleet(tb testing.TB, d harness.Deployment) *history {
	h := newHistory(64, tiered.Config[int, harness.Row]{Name: "derived", TTL: time.Hour})
	h.clearEvery = 500
	derived := func(s *harness.Settings) { s.Derived, s.Limiter.Rate = true, 2*s.Limiter.Rate }
	h.addMember(tb, d, "derived", derived, harness.Batched, h.withFilter)
	h.addMember(tb, d, "derived, short trust", derived, func(s *harness.Settings) { s.Cache.L1.TTL = 500 * time.Millisecond })
	h.addMember(tb, d, "derived, strict", derived, harness.Strict)
	return h
}

// invalidateInner makes the first half of a write, if m's cache is built from another.
func invalidateInner(ctx context.Context, tb testing.TB, m *member, call string, keys []int) {
	var err error
	switch {
	case m.Inner == nil:
	case call == "Clear":
		err = m.Inner.Clear(ctx)
	case call == "InvalidateTags":
		err = m.Inner.InvalidateTags(ctx, harness.TagOf(keys[0]))
	default:
		err = m.Inner.Invalidate(ctx, keys...)
	}
	if err != nil {
		tb.Errorf("%s: %s of the inner cache: %v", m.name, call, err)
	}
}
