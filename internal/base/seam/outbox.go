package seam

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// OutboxLink is what a running outbox needs of a store. One goroutine uses it, but may
// have several call Send at once.
//
// A position is a number that rises with the outbox's rows, in the order of their commits.
type OutboxLink interface {
	// Send makes a write, as a cache does. If Redis does not acknowledge it, the journal keeps it.
	Send(ctx context.Context, cache string, change Change) error
	// Follow applies a write in this process alone. What it covers is then not read
	// from Redis, until Release is called with the position or a later one.
	Follow(cache string, change Change, position int64)
	// Release says that Redis has every row up to the position. It takes effect at a
	// later call, so call it regularly.
	Release(position int64)
	// ReleaseAll ends every hold at once.
	ReleaseAll()
	// Distrust tells every cache that invalidations may have been missed.
	Distrust()
	// Suspend keeps these caches from reading Redis, and has them take their copies for stale.
	// Call it regularly. A cache that is left out of a call drops its copies, and goes on.
	Suspend(caches []string)

	// Classify gives the entries of a cache further tags in this process, those that are stored already too.
	// Copies in L1 are read again for that if the keys have free text, or if anyKey is set.
	Classify(cache string, classes Classes, anyKey bool)
	// Doubt makes misses, in every process, of the caches' entries whose loads were running
	// at any time between from and now. from is a RedisTime.
	Doubt(ctx context.Context, caches []string, from int64) error
	// RedisTime returns t on Redis's clock, or zero if that is not known.
	RedisTime(t mono.Time) int64

	// Caches returns the names of the attached caches.
	Caches() []string
	// Untagged reports whether a cache of that name is attached, and gives its values no tags.
	Untagged(cache string) bool

	// Unused reports whether Redis shows that no process has a cache of that name.
	Unused(ctx context.Context, cache string) bool

	// Healthy reports whether every master takes invalidations and has a feed.
	Healthy() bool
	// CatchUp reports whether every invalidation that was delivered before the call
	// has reached the caches.
	CatchUp(ctx context.Context) bool
	// Epoch changes whenever the feed may have missed a message.
	Epoch() uint64
	// Masters names Redis's masters. Whatever they have acknowledged, they still have as long as
	// any process gets the same text. It is empty while one of them is not known.
	Masters() string
	// PostNote leaves text in Redis under a number, such as a relay's ID. An empty text removes it.
	PostNote(ctx context.Context, id int64, text string, ttl time.Duration) error
	// ReadNote returns that text, or nothing if Redis lacks it. It waits for a new store to
	// connect, but does not ask Redis about the number zero.
	ReadNote(ctx context.Context, id int64) (string, error)

	// StoreClosed reports whether the store's Close has begun.
	StoreClosed() bool
	// Close calls ReleaseAll, and ends the link.
	Close()
}

// Classes gives an entry the tags by which it is reached when its key, or one of its own tags, is
// invalidated in another spelling. It is safe for concurrent use.
type Classes interface {
	OfKey(text string) []uint64
	OfTag(tag string) []uint64
}

// OutboxTiming is hidden in an Outbox, so that its tests can shorten the waits before Run.
type OutboxTiming struct {
	// Retention is for how long a delivered row is kept, at least.
	Retention time.Duration
	// StepPause is the time between the steps of a process that is not the relay.
	StepPause time.Duration
	// SweepRest is the least time between looks at every row. It is zero but in tests of the polls between them.
	SweepRest time.Duration
}

// OutboxStats is outbox.Stats, which documents it.
type OutboxStats struct {
	HasRelay, Relaying, Following bool
	Backlog                       int64
	Lag                           time.Duration
	Changes                       uint64
	LastChange                    time.Time
	Relayed, BadRows              uint64
	UnusedCaches, MissingTriggers []string
	Problem                       string
}
