package l2

import (
	"context"
	"unsafe"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// maxViewAge is how old the last read of the control key may be while all is
// well. The key is read once a second.
const maxViewAge = 3 * transport.HealthyInterval

func (r *remote) Get(ctx context.Context, states []*seam.KeyState) {
	r.read(ctx, r.ns.commands.get, states)
}

// read runs command, which is get or acquire, for each key that may be read from
// Redis. A key is left Unavailable if Redis lacks one of this process's writes
// to it or one that an outbox holds back, or if its reply cannot be believed.
func (r *remote) read(ctx context.Context, command *transport.Command, states []*seam.KeyState) {
	ns := r.ns
	ns.control.noteUse()
	// A replay after a failover puts keys back in the journal, perhaps after
	// they have been looked for below. So no reply counts if there was one.
	replays := ns.failovers.Replays()
	noClearWaits := ns.journal.Await(ctx, journal.ClearItem)
	ops := make([]transport.Op, len(states))
	for i, state := range states {
		state.Status, state.Holder, state.NewTags = seam.Unavailable, "", false
		readable := noClearWaits && !ns.held(dropItem(state.Key)) && ns.journal.Await(ctx, dropItem(state.Key))
		// Seen names an entry that the caller has turned down. Without it,
		// acquire would hand that same entry back for ever.
		ops[i] = transport.Op{Command: command, Key: ns.entryKey(state.Key), Arg: state.Seen, Skip: !readable}
	}
	if ns.transport.Run(ctx, ops) != nil {
		return
	}
	replayed := ns.failovers.Replays() != replays
	for i, state := range states {
		op := &ops[i]
		if op.Err == nil && !replayed && ns.isRegistered(op.Incarnation) {
			r.interpret(ctx, op, state)
		}
		if command == ns.commands.acquire && state.Status != seam.Leased {
			ns.giveBackUnusedGrant(op)
		}
	}
	ns.checkOldTags(ctx, states, replays)
}

// interpret fills in state from the reply to a get or an acquire.
func (r *remote) interpret(ctx context.Context, op *transport.Op, state *seam.KeyState) {
	acquiring := op.Command == r.ns.commands.acquire
	if acquiring && op.Reply == "" {
		// The load has not begun, so it will see every write that came before
		// the generation known now.
		state.Status, state.Token, state.Generation = seam.Leased, grantedToken(op), r.ns.mirror.latest.Load()
		return
	}

	now := mono.Now()
	head := format.ParseHead(op.Reply)
	onlyLease := head.WriteID == ""
	if !onlyLease {
		state.Seen = head.WriteID
	}
	// acquire returns a lease alone only if it is held. Redis's word counts,
	// even if the lease has ended by our estimate of Redis's clock.
	if (acquiring && onlyLease) || leaseIsLive(head, op.Incarnation, now) {
		state.Holder = head.Token
	}
	state.Status = r.judgeEntry(ctx, op, state, now)
}

// leaseIsLive reports whether head has a lease that has not run out. One that
// would last longer than any lease may is damage.
func leaseIsLive(head format.Head, from *transport.Incarnation, now mono.Time) bool {
	if head.LeaseUntil == 0 {
		return false
	}
	left := from.LocalTime(head.LeaseUntil).Sub(now)
	return left > 0 && left <= maxLeaseTTL
}

// judgeEntry returns the status of the entry in op's reply. For a Hit, it also
// puts the entry in state. A Hit with tags has yet to pass checkOldTags.
func (r *remote) judgeEntry(ctx context.Context, op *transport.Op, state *seam.KeyState, now mono.Time) seam.Status {
	ns, server := r.ns, op.Incarnation
	e, payload, ok := format.ParseEntry(op.Reply)
	if !ok || e.Version != r.versionOf(state) {
		return seam.Miss
	}
	if status := ns.judgeGeneration(ctx, e.Generation, e.Tags); status != seam.Hit {
		return status
	}
	if e.LoadedAt < ns.transport.Horizon() {
		return seam.Miss // The server may have restarted since, and forgotten its invalidation.
	}
	if ns.view.Load().doubts.cover(e.LoadedAt, r.cache.LoadTimeout) {
		return seam.Miss
	}
	loadedAt := server.LocalTime(e.LoadedAt)
	if loadedAt.Sub(now) > transport.ClockSlack {
		return seam.Miss // A server with another clock stamped it, so its age is unknown.
	}

	state.Generation = e.Generation
	state.Entry = seam.Entry{
		// The reply was allocated for this read alone, so it need not be copied.
		Payload:    unsafe.Slice(unsafe.StringData(payload), len(payload)),
		Shape:      e.Shape,
		Absent:     e.Absent,
		Tags:       e.Tags,
		Inputs:     e.Inputs,
		LoadedAt:   min(loadedAt, now),
		FreshUntil: server.LocalTime(e.FreshUntil),
		Deadline:   mono.Never,
	}
	if e.Deadline != 0 {
		state.Entry.Deadline = server.LocalTime(e.Deadline)
	}
	// On a cluster, the entry's node may answer while the control key's node
	// does not. A Clear or a tag may have gone unheard for that long.
	state.Unchecked = max(now.Sub(ns.view.Load().at)-maxViewAge, 0)
	state.Doubtful = state.Unchecked >= r.cache.Trust || op.Node.ReadOnly()
	return seam.Hit
}

// versionOf returns the Version field of state's entry. It has the key's variant
// mixed in, so that every release takes the entry of another variant for a miss.
func (r *remote) versionOf(state *seam.KeyState) int64 {
	return int64(r.cache.Version) ^ int64(state.Variant)
}
