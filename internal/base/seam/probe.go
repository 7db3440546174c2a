package seam

import (
	"context"
	"errors"
)

// ErrNotComparable marks an answer that no loader can be asked about.
var ErrNotComparable = errors.New("not compared")

// StoreProbe is how package cachetest looks into a process.
type StoreProbe interface {
	// Unsettled first hears every invalidation that has been delivered. It then says what the
	// process has yet to do, or returns nil. It returns ErrStoreClosed if the store is closed.
	Unsettled(ctx context.Context) error
	// Answers returns what the store's caches would serve as fresh, from L1 and from Redis.
	Answers(ctx context.Context) ([]CachedAnswer, error)
	// NoteOutbox has Unsettled ask an outbox too. An outbox is never closed, so find must not keep it
	// alive, and returns nil once it is gone.
	NoteOutbox(find func() OutboxProbe)
}

// OutboxProbe is StoreProbe.Unsettled for one outbox.
type OutboxProbe func(context.Context) error

// CacheProbe is one cache's part of a StoreProbe.
type CacheProbe interface {
	Unsettled() error
	InL1() []CachedAnswer
	// InRedis returns the answers that Redis has for those of the keys that have one.
	InRedis(ctx context.Context, keys []string) ([]CachedAnswer, error)
}

// CachedAnswer is a value or an absence in one tier.
type CachedAnswer struct {
	Cache, Key string
	InRedis    bool
	// Compare asks the loader, and returns how the answer differs, or nothing. It quotes no value.
	Compare func(context.Context) (difference string, err error)
}
