package l2

import (
	"context"
	"slices"
	"strconv"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// Redis remembers far more invalidated tags than a mirror does. A read that
// meets a tagged entry from before the mirror's memory asks Redis about that
// entry's tags, in a second round trip.

// tagRecord is what Redis answered about a tag.
type tagRecord struct {
	invalidated   int64 // The generation of its last invalidation, or 0 if none is remembered.
	forgottenUpTo int64 // Redis no longer knows which tags were invalidated up to this generation.
	asOf          int64 // The latest generation at the time.
}

// lookUpTagCommand takes a tag's name in Op.Arg.
func lookUpTagCommand(ns *namespace) *transport.Command {
	names := &ns.keyNames
	return &transport.Command{
		Verb: transport.Eval, Script: tagsScript, Resend: true, Accepts: ns.isRegistered,
		Bytes: 32, // It is part of a read, and must not queue with the invalidations.
		Keys:  []string{names.Control, names.Tags, names.Archive},
		Args: func(batch []*transport.Op, _ *transport.Incarnation) []any {
			args := make([]any, len(batch))
			for i, op := range batch {
				args[i] = op.Arg
			}
			return args
		},
		Decode: func(batch []*transport.Op, replies []string) bool {
			return len(replies) == 0 || (len(replies) > 2 && transport.OneReplyEach(batch, replies[2:]))
		},
	}
}

// judgeGeneration returns the status of an entry, as far as the Clears and tags that this
// process knows of decide it.
func (ns *namespace) judgeGeneration(ctx context.Context, generation int64, tags []uint64) seam.Status {
	// A tag moves from the journal to the mirror. Looking in the same order
	// finds it in at least one of them.
	switch anyTag := slices.Contains(tags, format.AnyTag); {
	case ns.anyTagHeld(tags) || !ns.journal.AwaitTags(ctx, tags):
		return seam.Unavailable
	case anyTag && (ns.journal.HoldsTags() || ns.holdsAnything() || generation < ns.mirror.latest.Load()):
		return seam.Miss
	case ns.mirror.rejects(generation, tags):
		return seam.Miss
	default:
		return seam.Hit
	}
}

func (r *remote) CheckNewTags(ctx context.Context, states []*seam.KeyState) {
	replays := r.ns.failovers.Replays()
	states = slices.DeleteFunc(slices.Clone(states), func(state *seam.KeyState) bool { return !state.NewTags })
	for _, state := range states {
		state.Status, state.NewTags = r.ns.judgeGeneration(ctx, state.Generation, state.Entry.Tags), false
	}
	r.ns.checkOldTags(ctx, states, replays)
}

// checkOldTags takes another look at the hits that the mirror has not rejected,
// but does not cover either. Each stays a Hit only if Redis vouches for its tags.
// replays is the failover log's count from before the journal was consulted.
func (ns *namespace) checkOldTags(ctx context.Context, states []*seam.KeyState, replays uint64) {
	var old []*seam.KeyState
	for _, state := range states {
		if state.Status == seam.Hit && len(state.Entry.Tags) > 0 && !ns.mirror.covers(state.Generation) {
			old = append(old, state)
		}
	}
	if len(old) == 0 {
		return
	}
	records := ns.tagRecords(ctx, old)
	if ns.failovers.Replays() != replays {
		records = nil
	}
	for _, state := range old {
		if status := ns.judgeByRecords(state, records); status != seam.Hit {
			state.Status, state.Entry, state.Doubtful = status, seam.Entry{}, false
		}
	}
}

// tagRecords returns a record for each tag of the entries, unless Redis fails.
func (ns *namespace) tagRecords(ctx context.Context, states []*seam.KeyState) map[uint64]tagRecord {
	records := map[uint64]tagRecord{}
	var unknown []uint64
	for _, state := range states {
		for _, tag := range state.Entry.Tags {
			if record, ok := ns.mirror.record(tag); ok {
				records[tag] = record
			} else {
				unknown = append(unknown, tag)
			}
		}
	}
	slices.Sort(unknown)
	for chunk := range slices.Chunk(slices.Compact(unknown), transport.MaxTripOps) {
		if !ns.lookUpTags(ctx, chunk, records) {
			break // The read has spent its Timeout.
		}
	}
	return records
}

// lookUpTags adds what Redis says of tags to records, and reports whether it
// answered for them all.
func (ns *namespace) lookUpTags(ctx context.Context, tags []uint64, records map[uint64]tagRecord) bool {
	ops := make([]transport.Op, len(tags))
	for i, tag := range tags {
		ops[i] = transport.Op{Command: ns.control.lookUpTag, Key: ns.keyNames.Control, Arg: format.TagName(tag)}
	}
	if ns.transport.Run(ctx, ops) != nil {
		return false
	}
	for i, tag := range tags {
		op := &ops[i]
		if op.Err != nil || !ns.isRegistered(op.Incarnation) {
			return false
		}
		record, ok := parseTagRecord(op)
		if !ok {
			ns.requestControlRead() // That repairs the control key, or says what is wrong with it.
			return false
		}
		records[tag] = record
		ns.mirror.keepRecord(tag, record)
	}
	return true
}

func parseTagRecord(op *transport.Op) (record tagRecord, ok bool) {
	if len(op.Replies) == 0 {
		return tagRecord{}, false
	}
	ok = true
	parse := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		ok = ok && err == nil
		return n
	}
	record = tagRecord{invalidated: parse(op.Reply), forgottenUpTo: parse(op.Replies[1]), asOf: parse(op.Replies[0])}
	return record, ok
}

// judgeByRecords returns the status of state's entry.
func (ns *namespace) judgeByRecords(state *seam.KeyState, records map[uint64]tagRecord) seam.Status {
	var forgottenUpTo int64
	for _, tag := range state.Entry.Tags {
		record, ok := records[tag]
		if !ok {
			return seam.Unavailable
		}
		if state.Generation < record.invalidated {
			return seam.Miss
		}
		forgottenUpTo = max(forgottenUpTo, record.forgottenUpTo)
	}
	if state.Generation >= forgottenUpTo {
		return seam.Hit
	}
	if mono.Now() < state.Entry.FreshUntil && ns.control.forgottenTagMisses.Add(1) == 1 {
		ns.cfg.Logger.Warn("tiercache: fresh entries count as misses, because Redis has forgotten which tags were invalidated after them; "+
			"either more than MaxTags came within a TTL, or Redis evicted their record",
			"cache", ns.name, "limit", ns.cfg.MaxTags)
	}
	return seam.Miss
}
