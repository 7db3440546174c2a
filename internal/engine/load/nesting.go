package load

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/limiter"
)

// Caller is a call of a loader, as the reads that the loader makes see it. It travels
// in the loader's context. Such a read uses it to borrow the call's slot at the limiter,
// to avoid waiting for the very load that is waiting for it, and to say how far its
// answer can be relied on. A nil Caller stands for a read that no loader made.
type Caller struct {
	owner   *Cache
	ids     []keys.Identity
	limiter *limiter.Limiter
	permit  seam.Permit
	parent  *Caller // The call of a loader that is waiting for this one, or nil.
	ended   atomic.Bool
	// isRecheck says that the call only tests the database. See recheck.go.
	isRecheck bool
	audit     AuditStep

	inputs inputs
}

type callerKey struct{}

func (c *Caller) attachTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerIn returns the call on whose behalf ctx reads, or nil.
func CallerIn(ctx context.Context) *Caller {
	if c, _ := ctx.Value(callerKey{}).(*Caller); c != nil && !c.ended.Load() {
		return c
	}
	return nil
}

// permitAt returns the permit from the given limiter that c holds, or else that its
// nearest ancestor holds. It returns nil if there is none, or if c is nil.
func (c *Caller) permitAt(at *limiter.Limiter) seam.Permit {
	for ; c != nil; c = c.parent {
		if c.limiter == at {
			return c.permit
		}
	}
	return nil
}

// nesting is how a read stands to the calls that are waiting for it.
type nesting uint8

const (
	notInOwnCache    nesting = iota // None of them is of the cache that is being read.
	loadsOtherKeys                  // One is of that cache, but not for this key.
	mayWaitForItself                // The key's flight or lease may be waiting for one of them.
	loadsOnlyThisKey                // One is for this key alone.
)

// nestingOf says how a read of id, in the given cache, stands to c and its ancestors.
func (c *Caller) nestingOf(owner *Cache, id keys.Identity) nesting {
	found := notInOwnCache
	for ; c != nil; c = c.parent {
		switch {
		case c.owner != owner:
		case len(c.ids) == 1 && c.ids[0] == id:
			return loadsOnlyThisKey
		case c.isRecheck: // The flights of failed loads are waiting for it.
			return mayWaitForItself
		case slices.ContainsFunc(c.ids, func(other keys.Identity) bool { return other.ID == id.ID }):
			// The call is for this key among others, or for a key that shares its lease.
			return mayWaitForItself
		default:
			found = loadsOtherKeys
		}
	}
	return found
}

// servesRecheck reports whether c or one of its ancestors is a recheck of the given cache.
func (c *Caller) servesRecheck(owner *Cache) bool {
	for ; c != nil; c = c.parent {
		if c.isRecheck && c.owner == owner {
			return true
		}
	}
	return false
}
