package engine

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// WaitReady waits until the cache has all that it is configured with.
func (c *Cache) WaitReady(ctx context.Context) error {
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
			if c.remote != nil {
				if problem := c.remote.Stats().Problem.Text; problem != "" {
					awaited += " (" + problem + ")"
				}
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
