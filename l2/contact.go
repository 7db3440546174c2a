package l2

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// firstContact is a first step with Redis, for which calls wait briefly.
// Without that, a process that has just started would take a healthy Redis for
// a dead one, and send its first reads to the database.
type firstContact struct {
	done     chan struct{}
	markDone func()        // May be called any number of times.
	maxWait  time.Duration // The longest that one call waits.
	giveUpAt mono.Time     // From then on, no call waits at all.
}

func newFirstContact(cfg Config) *firstContact {
	c := &firstContact{done: make(chan struct{}), maxWait: cfg.Timeout, giveUpAt: mono.Now().Add(cfg.connectTimeout())}
	c.markDone = sync.OnceFunc(func() { close(c.done) })
	return c
}

func (c *firstContact) isDone() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// pending reports whether the step is still worth waiting for.
func (c *firstContact) pending() bool { return !c.isDone() && mono.Now() < c.giveUpAt }

// wait reports false if it waited in vain. The caller has then spent its
// Timeout, and must not spend another on Redis.
func (c *firstContact) wait(ctx context.Context) bool {
	if !c.pending() {
		return true
	}
	timeout := time.NewTimer(c.maxWait)
	defer timeout.Stop()
	select {
	case <-c.done:
	case <-timeout.C:
	case <-ctx.Done():
	}
	return c.isDone()
}
