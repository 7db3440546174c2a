package seam

import (
	"context"
	"time"
)

// SyncLink is what Outbox.Sync needs of a store. The methods that an [OutboxLink] has too are
// described there. One goroutine uses it, but others may call Broadcast.
type SyncLink interface {
	// Deliver makes writes, by cache, and reports whether Redis has acknowledged them all.
	Deliver(ctx context.Context, changes map[string]Change) bool
	Follow(cache string, change Change, position int64)
	Release(position int64)
	// Holding reports whether anything that was followed has yet to be released.
	Holding() bool
	Distrust()
	Caches() []string

	// Reachable is Healthy, once a new store has tried to connect.
	Reachable(ctx context.Context) bool
	// Timeout is the store's, or zero while Redis is bypassed.
	Timeout() time.Duration
	CatchUp(ctx context.Context) bool
	Epoch() uint64
	ReadNote(ctx context.Context, id int64) (string, error)
	// Broadcast sends short texts to the links of every process, this one too. It reports
	// whether Redis took them.
	Broadcast(ctx context.Context, texts ...string) bool
}
