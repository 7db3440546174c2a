package l2

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// A lease is the right to rebuild an entry, and it is stored inside that entry.
// So an invalidation, which deletes the entry, revokes the lease too. A result
// is stored only over its own lease. That one rule gives a fleet one load for
// each key, and keeps a slow load from storing a value that was invalidated.

const oversizedWarning = "Some values, or their lists of inputs, are larger than l2.Config.MaxValueBytes, which is %d. Redis does not keep them, " +
	"so every process loads them itself, and again after each L1.TTL. Raise the limit, or make the values smaller."

func (r *remote) LeaseTTL() time.Duration { return r.ns.cfg.LeaseTTL }

// Acquire is a read that takes the lease where it finds nothing new.
func (r *remote) Acquire(ctx context.Context, states []*seam.KeyState) {
	r.read(ctx, r.ns.commands.acquire, states)
}

func (r *remote) Renew(ctx context.Context, states []*seam.KeyState) {
	r.updateLeases(ctx, r.ns.commands.renew, states)
}

func (r *remote) Release(ctx context.Context, states []*seam.KeyState) {
	status := seam.Unavailable
	if r.updateLeases(ctx, r.ns.commands.release, states) {
		status = seam.Miss
	}
	for _, state := range states {
		state.Status = status
	}
}

// updateLeases reports whether Redis answered for every key. A release that fails
// is tried again in the background, since other processes are waiting for it.
func (r *remote) updateLeases(ctx context.Context, command *transport.Command, states []*seam.KeyState) bool {
	ops := make([]transport.Op, len(states))
	for i, state := range states {
		ops[i] = transport.Op{Command: command, Key: r.ns.entryKey(state.Key), Arg: string(state.Token)}
	}
	if r.ns.transport.Run(ctx, ops) != nil {
		return false
	}
	answered := true
	for i := range ops {
		if op := &ops[i]; op.Err != nil {
			answered = false
			if command == r.ns.commands.release {
				r.ns.giveBackLater(op.Key, op.Arg)
			}
		}
	}
	return answered
}

func (r *remote) Store(ctx context.Context, states []*seam.KeyState) {
	ops := make([]transport.Op, len(states))
	var marks []transport.Op
	for i, state := range states {
		state.Status = seam.Unavailable
		ops[i] = r.storeOp(state)
		if r.ns.journal.Holds(dropItem(state.Key)) {
			// Redis would have revoked the lease if it had received that
			// invalidation, so the entry is removed instead of stored.
			ops[i].Value = nil
		} else if ops[i].Value == nil && !state.OverQuota {
			marks = append(marks, r.ns.markOp(r.ns.commands.leaveMark, seam.Lease{Key: state.Key, Token: state.Token}))
		}
	}
	if marks != nil {
		ops = slices.Concat(ops, marks)
	}
	if r.ns.transport.Run(ctx, ops) != nil {
		return
	}
	var unstored []*seam.KeyState
	for i, state := range states {
		switch ops[i].Outcome() {
		case transport.Done:
			state.Status = seam.Revoked
			if leaseWasHeld(&ops[i]) {
				state.Status = seam.Stored
			}
		case transport.Skipped, transport.Rejected:
			// Redis may be full, and still take the lease back. Other processes
			// then need not wait for it to run out.
			unstored = append(unstored, state)
		case transport.Failed:
			// The caller must not wait for the failing node a second time.
			r.ns.giveBackLater(ops[i].Key, ops[i].Arg)
		}
	}
	r.updateLeases(ctx, r.ns.commands.release, unstored)
}

// leaseWasHeld reports whether a store op found its lease still in place.
func leaseWasHeld(store *transport.Op) bool { return store.Reply != "" }

// storeOp returns the op that stores state's entry over its lease. If the entry
// has expired or is too large, the op has no Value, and removes the old entry.
func (r *remote) storeOp(state *seam.KeyState) transport.Op {
	e := &state.Entry
	op := transport.Op{
		Command: r.ns.commands.store, Key: r.ns.entryKey(state.Key),
		Arg: string(state.Token), TTL: e.KeepUntil.Sub(mono.Now()),
	}
	if op.TTL <= 0 {
		return op
	}
	if max(len(e.Payload), format.SizeOfInputs(e.Inputs)) > r.ns.cfg.MaxValueBytes {
		r.ns.oversized.Add(1)
		r.cache.Warn(fmt.Sprintf(oversizedWarning, r.ns.cfg.MaxValueBytes))
		return op
	}
	// The entry's times count from the grant of the lease. Redis stamped that
	// itself, just before the load began, so no estimate of its clock is needed.
	granted := state.Token.Granted()
	stored := format.Entry{
		Absent: e.Absent, Shape: e.Shape, Version: r.versionOf(state), Generation: state.Generation, Tags: e.Tags, Inputs: e.Inputs,
		LoadedAt: granted, FreshUntil: granted + e.FreshUntil.Sub(e.LoadedAt).Microseconds(),
	}
	if e.Deadline != mono.Never {
		stored.Deadline = granted + e.Deadline.Sub(e.LoadedAt).Microseconds()
	}
	op.Value = stored.Encode(state.Token, e.Payload)
	return op
}
