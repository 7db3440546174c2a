package engine

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// An entry in Redis lists the answers that it was built from. Nothing removes it when one of
// those changes. Instead, whoever takes it from Redis reads each input again through its own cache,
// and compares the digests. So the entry inherits every rule on tags, gaps, failovers and the
// outbox, and a writer need not know that it exists.

// check takes the entry out of each of list that cannot be shown to be current. It ties the
// others to their inputs.
func (rd *reader) check(ctx context.Context, list []*entries.Found) {
	states := make([]*seam.KeyState, len(list))
	for i, found := range list {
		states[i] = found.State
	}
	rd.redis.CheckNewTags(ctx, states)

	c := inputCheck{outer: rd, reads: map[inputName]*read{}, byCache: map[*reader][]*read{}}
	candidates := make([]candidate, len(list))
	for i, found := range list {
		candidates[i] = c.plan(found)
	}
	// The tiers come first. One input that differs there makes loading the others needless.
	// An input that is built from others is checked in turn, and that may load those.
	for inner, reads := range c.byCache {
		inner.lookUp(ctx, reads, inner.leaveUncached)
	}
	for inner, reads := range c.missing(candidates) {
		many := Many{rd: inner, priority: load.Demand}
		inner.lookUp(ctx, reads, many.loadInWaves)
	}
	for _, candidate := range candidates {
		c.conclude(candidate)
	}
}

// inputCheck reads the inputs of some entries of one cache, each input once.
type inputCheck struct {
	outer   *reader
	reads   map[inputName]*read
	byCache map[*reader][]*read
}

type inputName struct{ cache, key string }

// candidate is an entry, with a read for each of its inputs.
type candidate struct {
	*entries.Found
	inputs []plannedInput
}

type plannedInput struct {
	format.Input
	inner *reader
	read  *read
}

// plan adds the reads for an entry's inputs, or turns the entry down if one cannot be read.
func (c *inputCheck) plan(found *entries.Found) candidate {
	stored := found.State.Entry.Inputs
	planned := candidate{found, make([]plannedInput, 0, len(stored))}
	if found.State.Status != seam.Hit {
		found.Entry = nil
		return planned
	}
	found.Cache = c.outer.self.Name
	var inner *reader
	for _, in := range stored {
		if inner == nil || inner.self.Name != in.Cache {
			inner = c.outer.sibling(in.Cache)
		}
		r := c.readOf(inner, in, found)
		if r == nil {
			found.Entry = nil
			return planned
		}
		planned.inputs = append(planned.inputs, plannedInput{in, inner, r})
	}
	return planned
}

// readOf returns nil if this process has no such cache or key, or the entries form a cycle.
func (c *inputCheck) readOf(inner *reader, in format.Input, of *entries.Found) *read {
	if inner == nil {
		return nil
	}
	for outer := of; outer != nil; outer = outer.InputOf {
		if outer.Cache == in.Cache && outer.State.Key == in.Key {
			return nil
		}
	}
	name := inputName{in.Cache, in.Key}
	r := c.reads[name]
	if r == nil {
		key := inner.keys.Key(in.Key)
		if key == nil {
			return nil
		}
		r = new(inner.newRead(key, forCheck))
		if r.finished() || inner.textOf(r) != in.Key || r.variant != 0 {
			return nil
		}
		r.inputOf, r.wantDigest, r.heard = of, in.Digest, true
		c.reads[name], c.byCache[inner] = r, append(c.byCache[inner], r)
	}
	r.strict, r.heard = r.strict || of.Strict, r.heard && of.Heard
	return r
}

// leaveUncached is a check's first step for a miss.
func (rd *reader) leaveUncached(_ context.Context, reads []*read) {
	for _, r := range reads {
		if !r.inputOf.TiersOnly || !rd.serveFallback(r) {
			r.finish(notCached, nil)
		}
	}
}

// missing turns down the candidates that cannot be right, and returns the reads that the others
// need loaded. An input is not loaded if its loader may need more than the key, such as a tenant.
func (c *inputCheck) missing(candidates []candidate) map[*reader][]*read {
	for _, candidate := range candidates {
		if slices.ContainsFunc(candidate.inputs, func(in plannedInput) bool {
			if in.read.outcome == notCached {
				return candidate.TiersOnly || !in.Loadable || !in.inner.loadsByKeyAlone
			}
			return !in.matches()
		}) {
			candidate.Entry = nil
		}
	}
	byCache := map[*reader][]*read{}
	for _, candidate := range candidates {
		for _, in := range candidate.inputs {
			if candidate.Entry != nil && in.read.outcome == notCached {
				in.read.reopen()
				byCache[in.inner] = append(byCache[in.inner], in.read)
			}
		}
	}
	return byCache
}

func (in plannedInput) matches() bool {
	if in.read.isAbsent() {
		return in.Digest == local.AbsenceDigest
	}
	return in.read.outcome == answered && in.read.answer.entry.Digest == in.Digest
}

// conclude ties a candidate's entry to its inputs, or turns it down.
func (c *inputCheck) conclude(candidate candidate) {
	for _, in := range candidate.inputs {
		if in.read.outcome == loadFailed {
			candidate.Err = in.read.err
		}
	}
	if candidate.Entry == nil || slices.ContainsFunc(candidate.inputs, func(in plannedInput) bool { return !in.matches() }) {
		candidate.Entry = nil
		return
	}
	inputs := make([]local.Input, len(candidate.inputs))
	for i, in := range candidate.inputs {
		inputs[i] = in.inner.asInput(in.read)
		candidate.Stale = candidate.Stale || in.read.doubt() != load.NoDoubt
	}
	c.outer.learnOf(inputs)
	candidate.Entry.BuildOn(inputs)
}

// sibling returns a cache with that name on the same store, or nil.
func (rd *reader) sibling(name string) *reader {
	for _, source := range rd.sources.all() { // Several caches may have the name.
		if source.self.Name == name && source.self.StoreID == rd.self.StoreID && !source.closed.Load() {
			return source
		}
	}
	if ready, _ := rd.redis.Sibling(name).(*atomic.Pointer[reader]); ready != nil {
		return ready.Load()
	}
	return nil
}
