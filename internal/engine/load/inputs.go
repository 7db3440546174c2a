package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/warning"
)

// A loader may build its value from other caches, as a page is built from rows. Writers
// invalidate the inner cache first. If the outer invalidation reaches Redis after the
// load's lease was granted, it revokes the lease. If it came before, so did the inner
// one, but its message may not have reached this process yet. So a load catches up
// with the feed between the grant and the loader, and the inner L1 can then be believed.
//
// A call that has not caught up is watched: its loader's reads skip the shortcut for
// hits, and make up for it.

const (
	// minCatchUp is the least time that a load waits for the feed. Most loaders read no
	// cache, so a slow feed must not hold them up for long.
	minCatchUp = 25 * time.Millisecond
	// watchFirst is how many of a cache's calls are watched just to learn what they read.
	watchFirst = 64
)

// watchedCalls counts the watched calls that are running, in all caches. While there are
// none, a hit need not search its context.
var watchedCalls atomic.Int64

// Cache is what a load knows of its own cache, and of one that its loader reads.
type Cache struct {
	Name       string
	StoreID    uint64 // Zero if the cache has no Redis.
	ReplicaLag time.Duration
	Warnings   *warning.List

	calls atomic.Uint64
	// readsOtherStore says that the loader has read a cache whose feed its loads do not catch up with.
	readsOtherStore atomic.Bool
}

// inputs is what a call asks of its loader's reads, and what those have answered.
type inputs struct {
	// These are set before the loader runs.
	watched        bool
	strict         bool // A stale answer is of no use.
	needsHeartbeat bool // The call has not caught up, and an old answer would do lasting harm.
	leased         bool

	sawStale, sawAbsence, sawFailure atomic.Bool

	mu           sync.Mutex
	trustedUntil mono.Time // The earliest among the answers.
}

// catchUp makes it safe for c's loader to read other caches.
func (r *Runner) catchUp(c *call) {
	cache, in := r.cfg.Cache, &c.inputs
	in.trustedUntil = mono.Never
	in.leased = slices.ContainsFunc(c.flights, holdsLease)
	// A strict read that has only joined a flight, even a loader's, tries again if the result is stale.
	in.strict = c.flights[0].group().strict

	caughtUp := false
	if in.leased {
		// The lease has just taken one round trip, and a heartbeat may take two.
		ctx, cancel := context.WithTimeout(r.cfg.Tasks.Context(), max(3*mono.Now().Sub(c.asked.At), minCatchUp))
		caughtUp = r.cfg.Leases.CatchUp(ctx).All
		cancel()
	}
	in.needsHeartbeat = !caughtUp && (in.leased || in.strict || (c.parent != nil && c.parent.inputs.needsHeartbeat))
	cutOff := !caughtUp && r.cfg.Leases != nil
	in.watched = in.needsHeartbeat || cutOff || c.SkipsTiers() || cache.readsOtherStore.Load() || cache.calls.Add(1) <= watchFirst
}

// WatchesHits reports whether ctx is that of a loader which must be told of every read,
// even of a fresh copy in L1.
func WatchesHits(ctx context.Context) bool { return watchedCalls.Load() > 0 && isWatched(ctx) }

func isWatched(ctx context.Context) bool {
	c := CallerIn(ctx)
	return c != nil && c.inputs.watched
}

// Strict reports whether the loader's reads must give neither a stale value nor a substitute.
func (c *Caller) Strict() bool { return c != nil && c.inputs.strict }

// Reads notes that the loader reads inner. It reports whether that read must first
// catch up with the feed itself.
func (c *Caller) Reads(inner *Cache) (needsHeartbeat bool) {
	if c == nil {
		return false
	}
	outer := c.owner
	if inner.ReplicaLag > outer.ReplicaLag {
		outer.Warnings.Add(fmt.Sprintf("The loader reads the cache %q, whose ReplicaLag is longer. "+
			"A value that was built while the replica was behind stays until it expires. Set ReplicaLag to at least %v.", inner.Name, inner.ReplicaLag))
	}
	if outer.StoreID != 0 && inner.StoreID == 0 {
		outer.Warnings.Add(fmt.Sprintf("The loader reads the cache %q, which has no l2.Store and so does not hear other processes' invalidations. "+
			"An old value from it would be stored in Redis for everyone. Give both caches one store.", inner.Name))
	}
	otherStore := outer.StoreID != 0 && inner.StoreID != 0 && inner.StoreID != outer.StoreID
	if otherStore && !outer.readsOtherStore.Swap(true) {
		outer.Warnings.Add(fmt.Sprintf("The loader reads the cache %q, which has another l2.Store. "+
			"After an outage their invalidations may arrive in either order, and leave an old value here. Give both caches one store.", inner.Name))
	}
	return c.inputs.needsHeartbeat || (otherStore && (c.inputs.leased || c.inputs.strict))
}

// NoteStale says that the loader was given a stale value or a substitute.
func (c *Caller) NoteStale() {
	if c != nil {
		c.inputs.sawStale.Store(true)
	}
}

// NoteAbsence says that the loader was given ErrNotFound, which it may pass on.
func (c *Caller) NoteAbsence() {
	if c != nil {
		c.inputs.sawAbsence.Store(true)
	}
}

// NoteFailure says that one of the loader's reads got no answer. The loader may do without it.
func (c *Caller) NoteFailure() {
	if c != nil {
		c.inputs.sawFailure.Store(true)
	}
}

// NoteFresh says that the loader was given an answer which is trusted until the given time.
func (c *Caller) NoteFresh(trustedUntil mono.Time) {
	if c == nil {
		return
	}
	c.inputs.mu.Lock()
	defer c.inputs.mu.Unlock()
	c.inputs.trustedUntil = min(c.inputs.trustedUntil, trustedUntil)
}

// limitTrust returns when trust in the call's result ends, given when it would otherwise.
// Without a lease nothing shows that the inputs were current. A process that is cut off
// from Redis must not give an old copy a new L1.TTL by building on it.
func (in *inputs) limitTrust(until mono.Time) mono.Time {
	if in.leased || until == mono.Never {
		return until
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return min(until, in.trustedUntil)
}
