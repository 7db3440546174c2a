package l2

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// seize, in place of a write ID, has acquire.lua take a lease whoever holds it.
const seize = "!"

// Set follows the same steps as writeCall.write. It goes into the journal as an
// invalidation of its key, which is what is delivered later if it fails in any way.
func (r *remote) Set(ctx context.Context, state *seam.KeyState) error {
	ns := r.ns
	w := ns.newWriteCall(ctx, 1)
	change := seam.Change{Keys: []string{state.Key}}
	items := itemsOf(change)
	write := ns.journal.Add(items)
	ns.caches.apply(change)

	state.Status = seam.Unavailable
	delivered := false
	if w.maySend() && r.AwaitFirstContact(w.ctx) {
		pending := write.Pending(items)
		delivered = r.seizeAndStore(w.ctx, state, pending[0], pending[1])
	}
	// If another write of the key has overlapped this one, nobody here can tell
	// which reached Redis last. Dropping the copy makes the next read ask.
	latest := ns.journal.Latest(dropItem(state.Key))
	if state.Status == seam.Revoked || (latest != nil && latest != write) {
		ns.caches.apply(change)
	}
	w.endFirstAttempt(write, delivered)
	_, err := w.result()
	return err
}

// seizeAndStore takes the key's lease, and then stores the entry over it. A
// plain SET would be one round trip less, but if Redis ran it late it could undo
// an invalidation that came after it. It reports whether both items were delivered.
func (r *remote) seizeAndStore(ctx context.Context, state *seam.KeyState, add, drop journal.Pending) bool {
	ns := r.ns
	// The value is older than any tag or Clear that comes while the seize is on its way.
	state.Generation = ns.mirror.latest.Load()
	ops := []transport.Op{{Command: ns.commands.acquire, Key: ns.entryKey(state.Key), Arg: seize, OnlyIfAwaited: true}}
	endSeize := ns.seizes.begin(state.Key)
	err := ns.transport.Run(ctx, ops)
	overtaken := endSeize()
	if err != nil {
		return false
	}
	lease := &ops[0]
	switch lease.Outcome() {
	case transport.Done:
		return r.storeSeized(ctx, state, lease, overtaken, add, drop)
	case transport.Failed:
		// The script may yet run, even after the invalidation that follows this.
		ns.giveBackUnusedGrant(lease)
		return false
	default: // A Redis that is too full to grant a lease still takes a delete.
		return ns.deliver(ctx, []journal.Pending{add, drop})
	}
}

// storeSeized stores state's entry over the lease that was seized, and announces it.
func (r *remote) storeSeized(ctx context.Context, state *seam.KeyState, lease *transport.Op, overtaken bool, add, drop journal.Pending) bool {
	ns := r.ns
	state.Token = grantedToken(lease)
	ops := []transport.Op{ns.addToFilterOp(state.Key), r.storeOp(state)}
	storeOp := &ops[1]
	storeOp.Announce = ns.commands.keyChanged
	if overtaken { // That invalidation may have found no lease to revoke, so the entry is removed instead.
		storeOp.Value = nil
	}
	if ns.transport.Run(ctx, ops) != nil {
		return false
	}
	unannounced, added := ns.settleDelivery([]journal.Pending{add}, ops[:1])
	if len(unannounced) > 0 {
		added = ns.deliver(ctx, unannounced)
	}

	// Seizing the lease erased the old entry. So the announcement completes the
	// invalidation even if the lease has been lost since, provided that both
	// steps ran on the same server.
	if storeOp.Err != nil || storeOp.Incarnation != lease.Incarnation {
		return false
	}
	if !ns.recordForFailover(drop.Item, storeOp.Incarnation) {
		return false
	}
	wasLastWrite := ns.journal.Remove(drop)
	if wasLastWrite && leaseWasHeld(storeOp) {
		state.Status = seam.Stored
	} else {
		state.Status = seam.Revoked
	}
	return added
}
