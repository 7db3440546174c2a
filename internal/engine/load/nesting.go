package load

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/limiter"
)

// Caller is a call of a loader, as the reads that the loader makes see it. It travels
// in the loader's context. Such a read uses it to borrow the call's slot at the limiter,
// to avoid waiting for the very load that is waiting for it, and to record its
// answer as an input. A nil Caller stands for a read that no loader made.
// The check of an entry that a flight has found has a Caller too, for the second of those reasons.
type Caller struct {
	owner    *Cache
	ids      []keys.Identity
	limiter  *limiter.Limiter
	permit   seam.Permit
	parent   *Caller // The call of a loader that is waiting for this one, or nil.
	worksFor []*Flight
	ended    atomic.Bool
	// isCheck says that no loader is running. The inputs of an entry are being read, for flights that may take it.
	isCheck bool
	// isRecheck says that the call only tests the database. See recheck.go.
	isRecheck bool
	isAudit   bool

	inputs inputs
}

// Cache is what a load knows of its own cache.
type Cache struct {
	Name     string
	StoreID  uint64 // Zero if the cache has no Redis.
	Warnings *warning.List

	lastInputs atomic.Int32
}

// callerKey's value is a *Caller, or an untracked.
type callerKey struct{}

type untracked struct{ *Caller }

// Untracked returns a context under which the reads of ctx's loader, if it has one, are not inputs.
func Untracked(ctx context.Context) context.Context {
	if c, tracked := CallerIn(ctx); tracked {
		return context.WithValue(ctx, callerKey{}, untracked{c})
	}
	return ctx
}

func (c *Caller) attachTo(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerIn returns the call on whose behalf ctx reads, or nil, and whether the reads are its inputs.
func CallerIn(ctx context.Context) (c *Caller, tracked bool) {
	switch value := ctx.Value(callerKey{}).(type) {
	case *Caller:
		c, tracked = value, true
	case untracked:
		c = value.Caller
	}
	if c == nil || c.ended.Load() {
		return nil, false
	}
	return c, tracked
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
		case len(c.ids) == 1 && c.ids[0] == id && !c.isCheck:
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

// servesBatch reports whether c or one of its ancestors is a call of a loader for several keys.
func (c *Caller) servesBatch() bool {
	for ; c != nil; c = c.parent {
		if len(c.ids) > 1 && !c.isCheck {
			return true
		}
	}
	return false
}
