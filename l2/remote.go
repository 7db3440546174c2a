package l2

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// remote is one cache's handle on its namespace. It implements seam.Remote,
// where its exported methods are described. Those that are not here are in
// read.go, tags.go, lease.go, unstored.go, set.go and stats.go.
type remote struct {
	ns         *namespace
	cache      *attachedCache
	namespaces *registry
}

func (r *remote) Detach() { r.ns.caches.remove(r.cache) }

func (r *remote) Sibling(name string) any {
	if ns := r.namespaces.find(name); ns != nil {
		if caches := ns.caches.all(); len(caches) > 0 {
			// Caches of one name may be for different databases, which their versions tell apart.
			at := slices.IndexFunc(caches, func(c *attachedCache) bool { return c.Version == r.cache.Version })
			return caches[max(at, 0)].Owner
		}
	}
	return nil
}

func (r *remote) Classes() seam.Classes {
	if classes := r.ns.classes.Load(); classes != nil {
		return *classes
	}
	return nil
}

func (r *remote) Filter() seam.SharedFilter {
	r.ns.control.hasFilter.Store(true)
	return sharedFilter{r.ns}
}

func (r *remote) Write(ctx context.Context, change seam.Change) (bool, error) {
	return r.ns.write(ctx, change)
}

// AwaitFirstContact does not wait for a Redis that is known to be out of use.
// The caller's next step is then skipped at once.
func (r *remote) AwaitFirstContact(ctx context.Context) bool {
	if !r.cache.firstControlRead.pending() || r.ns.transport.Bypassed() {
		return true
	}
	if n := r.ns.transport.NodeFor(r.ns.keyNames.Control); n != nil && !n.BreakerClosed() {
		return true
	}
	return r.cache.firstControlRead.wait(ctx)
}

// Listening has callers that sleep until Listener.ControlRead. So whatever can
// make one of these conditions true must have the control key read afterwards.
func (r *remote) Listening() bool {
	return !r.cache.firstControlRead.pending() && r.ns.mirrorIsExact() && r.ns.transport.AllFeedsUp()
}

func (r *remote) CatchUp(ctx context.Context) seam.Heard {
	caughtUp := r.ns.transport.CatchUp(ctx)
	switch {
	case !r.ns.mirrorIsExact() || ctx.Err() != nil:
		return seam.Heard{}
	case caughtUp.All():
		return seam.Heard{All: true}
	case caughtUp.Includes(r.ns.view.Load().node):
		return seam.Heard{Which: func(ctx context.Context, keys []string) []bool { return r.whichHeard(ctx, caughtUp, keys) }}
	default:
		return seam.Heard{}
	}
}

// whichHeard is seam.Heard.Which. A key's master is worth something only beside the
// control key's, since a Clear or a tag may cover a key on any master.
func (r *remote) whichHeard(ctx context.Context, caughtUp transport.CaughtUp, keys []string) []bool {
	names := append(make([]string, 0, 1+len(keys)), r.ns.keyNames.Control)
	for _, key := range keys {
		names = append(names, r.ns.entryKey(key))
	}
	covered := r.ns.transport.Covers(ctx, caughtUp, names)
	if !covered[0] {
		clear(covered)
	}
	return covered[1:]
}
