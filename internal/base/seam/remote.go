package seam

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/stat"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// ErrStoreClosed is returned for a write that a closed store cannot keep.
var ErrStoreClosed = errors.New("l2: store is closed")

// Store is the side of a store that the other units use.
type Store interface {
	// Attach connects a cache.
	Attach(Cache) (Remote, error)
	// OpenOutboxLink connects a running outbox. The store's statistics then include what
	// stats returns.
	OpenOutboxLink(stats func() OutboxStats) OutboxLink
	// CountMembers has the store's limiters count themselves in table, until ctx ends.
	CountMembers(ctx context.Context, table MemberTable)
	// StartSync runs work in a goroutine of the store's, unless that is closed. Meanwhile hear,
	// which must not block, gets what any link broadcasts.
	StartSync(hear func(text string), work func(context.Context, SyncLink)) bool
	Probe() StoreProbe
}

// Cache describes a cache that attaches to a store.
type Cache struct {
	Name    string
	Version int
	// Trust is how long the cache relies on what it cannot check again.
	Trust time.Duration
	// Lifetime is the longest that an entry is served, fresh or stale.
	Lifetime time.Duration
	// LoadTimeout is the longest that a load takes.
	LoadTimeout time.Duration
	// ReplicaLag is how long after a write the cache's loader may still read the old row.
	ReplicaLag time.Duration
	// FreeText says that some part of its keys may have any text, as a string does.
	FreeText bool
	// Tagged says that the cache gives its values tags.
	Tagged   bool
	Listener Listener
	// Owner is what Remote.Sibling returns for the cache.
	Owner any
	Probe CacheProbe
	// Normalize, which may be nil, returns the text of the key that the cache uses for another.
	Normalize func(text string) string
	// Warn is told, in whole sentences, what keeps Redis from serving the cache well.
	Warn func(string)
}

// Listener hears of invalidations, whether made in this process or another.
// Its methods return quickly and do not call the store.
type Listener interface {
	Apply(Change)
	// Distrust says that invalidations may have been missed.
	Distrust()
	// AddToFilter says that keys with these hashes were added to the shared filter.
	AddToFilter(hashes []uint64)
	// ControlRead says that the store has read the cache's control key again. It
	// follows promptly whenever Remote.Listening may have become true.
	ControlRead()
}

// Remote is one cache's view of Redis. Its calls fill in the states that they are given, and wait
// about one Timeout at most.
type Remote interface {
	// AwaitFirstContact waits for a new store's first contact with Redis, and reports
	// false if that took too long.
	AwaitFirstContact(ctx context.Context) bool
	// Listening reports whether every feed is up and the control key mirrored.
	Listening() bool
	// CatchUp returns once every invalidation delivered before the call has
	// reached the listener, from as many nodes as it can hear.
	CatchUp(ctx context.Context) Heard

	// Get reads entries.
	Get(ctx context.Context, keys []*KeyState)
	// CheckNewTags judges again each Hit that has NewTags.
	CheckNewTags(ctx context.Context, keys []*KeyState)
	// Acquire takes each lease, unless it is held or the entry is no longer the one seen.
	Acquire(ctx context.Context, keys []*KeyState)
	// Renew extends leases. It must be called every third of LeaseTTL.
	Renew(ctx context.Context, keys []*KeyState)
	// Release gives leases back and leaves their entries alone. Each key ends up as
	// a Miss, or as Unavailable if Redis did not answer.
	Release(ctx context.Context, keys []*KeyState)
	// Store writes each key's Entry, or removes the old one if KeepUntil has
	// passed, provided that its lease is still there.
	Store(ctx context.Context, keys []*KeyState)
	// StoredNothing reports for each lease whether its holder is known to have loaded
	// a result that Redis was not to keep.
	StoredNothing(ctx context.Context, leases []Lease) []bool
	LeaseTTL() time.Duration

	// Write tells the listener first, and then reports whether Redis has acknowledged
	// the change. If it has not, the journal keeps it.
	Write(ctx context.Context, change Change) (delivered bool, err error)
	// Set is a Write of the key that also stores its Entry.
	Set(ctx context.Context, key *KeyState) error

	// Classes returns nil unless an outbox has called Classify for the cache.
	Classes() Classes
	// Sibling returns the Owner of a cache with that name on the same store, or nil.
	Sibling(name string) any
	Filter() SharedFilter
	Stats() RemoteStats
	// Detach ends the calls to the listener.
	Detach()
}

// Lease names one lease on one key.
type Lease struct {
	Key   string
	Token format.Token
}

// Heard says for which keys CatchUp has succeeded. The zero value means for none.
type Heard struct {
	All bool
	// Which is set if only some masters of a cluster are heard. It answers for each
	// of the given keys, and takes a round trip.
	Which func(ctx context.Context, keys []string) []bool
}

// Status is what the last call learned about a KeyState.
type Status uint8

// The statuses of a KeyState.
const (
	Unavailable Status = iota // Redis has not been asked about this key, or could not be used for it.
	Miss                      // There is no valid entry.
	Hit                       // Entry is valid, though it may have expired.
	Leased                    // The caller holds the lease.
	Stored                    // Redis took the result.
	Revoked                   // The lease was lost, so the result may be old.
)

// KeyState carries one key through a series of calls to a Remote.
type KeyState struct {
	Key string
	// Variant tells apart keys that have the same text. Another variant's entry is a Miss.
	Variant uint64
	Status  Status
	Entry   Entry
	// NewTags marks a Hit to whose tags the caller has added. It counts only once CheckNewTags has passed it.
	NewTags bool
	// Doubtful marks a Hit that an invalidation may have failed to remove.
	Doubtful bool
	// Unchecked is for how long before the call a Clear or a tag may have gone unheard.
	Unchecked time.Duration
	// OverQuota tells Store that the result is an absence which the cache has no room for.
	// That happens in a flood of unknown keys, which must add nothing more to Redis.
	OverQuota bool
	// Seen is the write ID of what Redis last held, valid or not.
	Seen string
	// Holder is set while somebody else holds the lease.
	Holder format.Token
	// Token is set while the caller does.
	Token format.Token
	// Generation is the one in which the caller's load begins, or a Hit's load began.
	Generation int64
}

// Entry is a value or an absence, with its times in this process's clock.
type Entry struct {
	Payload    []byte
	Shape      uint32 // See format.Entry.
	Absent     bool
	Tags       []uint64
	Inputs     []format.Input // See format.Entry.
	LoadedAt   mono.Time
	FreshUntil mono.Time
	Deadline   mono.Time
	KeepUntil  mono.Time // When Redis may drop it. Only Store and Set read it.
}

// EndBy gives e a deadline, unless it has an earlier one.
func (e *Entry) EndBy(deadline mono.Time) {
	e.FreshUntil, e.Deadline, e.KeepUntil = min(e.FreshUntil, deadline), min(e.Deadline, deadline), min(e.KeepUntil, deadline)
}

// RemoteStats is the state of a store, as one cache sees it.
type RemoteStats struct {
	StoreID     uint64
	Bypassed    bool
	Problem     Problem
	Limitations []string
	Nodes       []NodeStats
	Gaps        uint64
	Latency     stat.Buckets
	BatchSizes  stat.Buckets
	Outbox      *OutboxStats // Nil unless one is running.

	JournalDepth     int
	JournalAge       time.Duration
	JournalOverflows uint64
	Oversized        uint64

	ForgottenTagMisses uint64
}

// Problem is the latest trouble with Redis. The zero value means none.
type Problem struct {
	Kind ProblemKind
	Text string
}

// ProblemKind says whether Redis can be reached.
type ProblemKind uint8

// The kinds of Problem.
const (
	NoProblem   ProblemKind = iota
	Unreachable             // The network failed, or the reply was late or garbled.
	Refused                 // The server sent an error, or is one that cannot be used safely.
)

// NodeStats is the state of one Redis master.
type NodeStats struct {
	Addr     string
	Breaker  breaker.Stats
	FeedUp   bool
	ReadOnly bool
	Failures uint64
}
