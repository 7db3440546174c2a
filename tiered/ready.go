package tiered

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// WaitReady waits until the feed is up, the filter, if any, is built, and a fleet's
// limiter has its part of the budget. A cache works before that, so a service need not
// wait, and should not wait for long: with Redis down, this returns only when ctx ends.
func (c *Cache[K, V]) WaitReady(ctx context.Context) error {
	for {
		changed := c.readiness.Next()
		joining, joined := seam.Reveal(c.limiter).Joining()
		var awaited string
		switch {
		case c.closed.Load():
			return ErrClosed
		case c.remote != nil && !c.remote.Listening():
			awaited = "Redis"
		case c.filter != nil && c.filter.State() != bloom.InSync:
			awaited = "its filter"
		case joining:
			awaited = fmt.Sprintf("its part of the budget %q", c.limiter.Stats().Fleet.Name)
		default:
			return nil
		}
		if ctx.Err() != nil {
			if redis := c.Stats().L2; redis != nil && redis.Problem != "" {
				awaited += " (" + redis.Problem + ")"
			}
			return fmt.Errorf("tiered: cache %q is still waiting for %s: %w", c.name, awaited, ctx.Err())
		}
		select {
		case <-changed:
		case <-joined:
		case <-ctx.Done():
		}
	}
}
