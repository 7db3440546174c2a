package engine

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// setTerms notes in reads what their answers must be like, given the loader, if any, that
// makes them. It reports whether they have to wait for a heartbeat.
func (rd *reader) setTerms(ctx context.Context, reads []*read) (needsHeartbeat bool) {
	caller, tracked := load.CallerIn(ctx)
	scope := scopeOf(ctx, caller)
	scopeHasHeard := scope != nil && !rd.strict.Load() && scope.hasHeard(rd)
	for _, r := range reads {
		switch {
		case r.purpose == forCheck: // The check has set the rest.
			r.isInput = true
		case tracked:
			strict, heard := caller.Strict(rd.self.StoreID)
			r.isInput, r.strict, r.heard = true, r.strict || strict, heard
			if caller.ServesAudit() {
				r.redis = tiersUnusable
			}
		case caller != nil:
			needsHeartbeat = caller.NoteUntracked(rd.self.StoreID) || needsHeartbeat
		}
		// The heartbeat of the read that led here has to do only for a cache that is not Strict itself.
		r.heard = r.heard && !rd.strict.Load() && rd.hearsAllInOneStore()
		// The scope's heartbeat is too early for a read that is strict in its own right.
		if scope != nil && r.purpose != forCheck && r.purpose != forGetStrict && r.purpose != forAudit {
			r.strict, r.heard = true, scopeHasHeard
		}
		needsHeartbeat = needsHeartbeat || (r.strict && !r.heard)
	}
	return needsHeartbeat
}

// hearsAllInOneStore reports whether a heartbeat of this cache's store tells it, and all that it
// is built from, of every earlier invalidation.
func (rd *reader) hearsAllInOneStore() bool {
	return rd.redis != nil && rd.redis.Listening() && !slices.ContainsFunc(rd.sources.all(), func(source *reader) bool {
		return source.redis != nil && (source.self.StoreID != rd.self.StoreID || !source.redis.Listening())
	})
}

// awaitHeartbeat has reads wait until this process has heard of every
// invalidation that was delivered before they began.
func (rd *reader) awaitHeartbeat(ctx context.Context, reads []*read) {
	if !slices.ContainsFunc(reads, func(r *read) bool { return r.purpose != forWarm && r.redis != tiersUnusable }) {
		return
	}
	heard := seam.Heard{All: true}
	if rd.redis != nil {
		defer reads[0].trace.waitedForRedis(mono.Now())
		heard = rd.catchUp(ctx)
	}
	// The inputs may be on any master, so a value that has some needs every one of them heard.
	sources := rd.sources.all()
	if len(sources) > 0 && (!heard.All || !rd.catchUpSources(ctx, sources)) {
		heard = seam.Heard{}
	}
	// What this process has just heard may have been delivered before the reads began.
	tick := rd.local.Now().Tick
	for _, r := range reads {
		r.began.Tick, r.heard = tick, heard.All
	}
	caller, _ := load.CallerIn(ctx)
	if caller != nil {
		caller.NoteHeartbeat(rd.self.StoreID)
	}
	if scope := scopeOf(ctx, caller); scope != nil && heard.All {
		scope.noteHeartbeat(rd, sources)
	}
	if !heard.All {
		rd.bypassTiersIfUnheard(ctx, slices.DeleteFunc(slices.Clone(reads), func(r *read) bool { return !r.strict }), heard)
	}
}

func (rd *reader) catchUp(ctx context.Context) seam.Heard {
	if !rd.redis.AwaitFirstContact(ctx) {
		return seam.Heard{}
	}
	return rd.redis.CatchUp(ctx)
}

// catchUpSources follows a heartbeat of the cache's own store, and waits for one of each other.
func (rd *reader) catchUpSources(ctx context.Context, sources []*reader) bool {
	heard := []uint64{rd.self.StoreID}
	for _, source := range sources {
		switch {
		case source.redis == nil || source.closed.Load():
		case slices.Contains(heard, source.self.StoreID) && source.redis.Listening():
		case source.catchUp(ctx).All:
			heard = append(heard, source.self.StoreID)
		default:
			return false
		}
	}
	return true
}

// reopenForNewSources has reads tried again that were answered while the cache learned of another
// source. They may have had to be strict, or to wait for that source's store.
func (rd *reader) reopenForNewSources(reads []*read) (reopened bool) {
	for _, r := range reads {
		r.strict = r.strict || rd.strict.Load()
		if r.strict && r.outcome == answered && !r.answer.loadedAfterRead && r.purpose != forWarm {
			r.reopen()
			reopened = true
		}
	}
	return reopened
}

// bypassTiersIfUnheard keeps L1 and Redis from answering the reads whose invalidations may not have arrived.
func (rd *reader) bypassTiersIfUnheard(ctx context.Context, reads []*read, heard seam.Heard) {
	var isHeard []bool
	if heard.Which != nil {
		texts := make([]string, len(reads))
		for i, r := range reads {
			texts[i] = rd.textOf(r)
		}
		isHeard = heard.Which(ctx, texts)
	}
	for i, r := range reads {
		if isHeard == nil || !isHeard[i] {
			r.redis = tiersUnusable
		}
	}
}
