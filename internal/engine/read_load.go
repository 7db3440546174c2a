package engine

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// loadWave answers reads from the loader. There are few enough to start at once.
func (rd *reader) loadWave(ctx context.Context, reads []*read) {
	rd.loadAt(ctx, reads, load.Demand)
}

// loadAt joins or starts a flight for each read, and then waits for them. It reports
// whether Redis failed every one of the loads that set out to use it.
func (rd *reader) loadAt(ctx context.Context, reads []*read, priority load.Priority) (lostRedis bool) {
	misses := make([]load.Miss, 0, len(reads))
	for _, r := range reads {
		switch {
		case ctx.Err() != nil:
			rd.giveUpWaiting(r, ctx.Err())
		case r.load == nil && !rd.loads.HasLoader():
			rd.fallBack(r, loadFailed, errNoLoader)
		default:
			misses = append(misses, rd.missOf(r, priority))
		}
	}
	if len(misses) == 0 {
		return false
	}
	tickets := rd.loads.Start(reads[0].trace.parentOfLoads(ctx), misses)

	usedRedis, failedInRedis := 0, 0
	for i, r := range unfinished(reads) {
		waitEnded := r.trace.awaitFlight(tickets[i].Trace)
		rd.await(ctx, r, tickets[i])
		waitEnded()
		if r.answer.source == SourceLoader && r.redis == redisUsable {
			usedRedis++
			if tickets[i].Result.RedisFailed {
				failedInRedis++
			}
		}
	}
	return usedRedis > 0 && failedInRedis == usedRedis
}

// missOf describes r to the loads.
func (rd *reader) missOf(r *read, priority load.Priority) load.Miss {
	now := mono.Now()
	// A key that the filter doubts, or that has a value to fall back on, must not take
	// capacity from the reads that have nothing.
	if r.verdict != seam.Pass || (rd.hasFallback(r) && !r.isInput) {
		priority = min(priority, load.Spare)
	}
	text := rd.textOf(r)
	m := load.Miss{
		Key: rd.keys.Clone(r.key), ID: r.id, Text: text, Variant: r.variant, Load: r.load, Priority: priority,
		SkipRedis: r.redis != redisUsable, SkipL1: r.skipsL1(), LeaseFirst: r.leaseFirst,
		// Another read's flight may build on other caches' copies. That shows as a stale result,
		// unless this process has missed their invalidations.
		Strict: r.strict, Heard: r.heard, OnlyStrictFlight: r.strict && (r.retried || r.redis == tiersUnusable),
		OneOfMany: r.purpose == forGetMany || r.purpose == forWarm || r.purpose == forCheck,
		Expired:   r.hasStaleValue() && r.staleCopy.entry.FreshUntil <= now,
	}
	if rd.partition != nil {
		m.Partition = rd.partition(r.key)
	}
	if r.reply != nil {
		m.Seen, m.Holder, m.TurnedDown = r.reply.Seen, r.reply.Holder, r.reply.turnedDown
	}
	return m
}

// await waits for r's flight. A read with a value to fall back on waits only for
// the policy's Patience.
//
// If that value is unexpired or within StaleWhileRevalidate, the read does not
// queue for the limiter either, and the flight goes on without it. Otherwise a
// Redis that has lost its entries would hold every reader to the limiter's rate.
func (rd *reader) await(ctx context.Context, r *read, ticket load.Ticket) {
	var outOfPatience <-chan time.Time
	var noSpareCapacity <-chan struct{}
	if patience := rd.fallback.Patience(); patience > 0 && rd.hasFallback(r) {
		timer := time.NewTimer(r.began.At.Add(patience).Sub(mono.Now()))
		defer timer.Stop()
		outOfPatience = timer.C
		if r.redis != tiersUnusable && !r.isInput && rd.codec.Revalidatable(r.staleCopy.entry, mono.Now()) {
			noSpareCapacity = ticket.NoSpareCapacity
		}
	}
	for !r.finished() {
		select { // A result that is there wins over every reason to stop waiting.
		case <-ticket.Ready:
			rd.takeResult(r, ticket)
			return
		default:
		}
		select {
		case <-ticket.Ready:
		case <-outOfPatience:
			rd.serveFallback(r)
		case <-noSpareCapacity:
			noSpareCapacity = nil
			rd.serveFallback(r)
		case <-ctx.Done():
			rd.giveUpWaiting(r, ctx.Err())
		case <-rd.closing:
			r.finish(cacheClosed, ErrClosed)
		}
	}
	rd.loads.Leave(ticket)
}

// takeResult finishes r with the result of its flight, unless that is too old for it.
func (rd *reader) takeResult(r *read, ticket load.Ticket) {
	var source Source
	result := ticket.Result
	if r.leaseFirst && (result.Outcome != load.Loaded || result.RedisFailed) { // A Redis that grants no lease may still answer reads.
		rd.emptyLookups.reset()
	}
	switch result.Outcome {
	case load.AskRedis:
		return
	case load.Loaded:
		source = SourceLoader
	case load.FoundInRedis:
		source = SourceL2
	case load.FoundInL1:
		r.answerFresh(result.Entry, SourceL1)
		return
	case load.Failed:
		rd.fallBack(r, loadFailed, result.Err)
		return
	case load.AskedForOwnKey: // The loader would store a stale copy as its new value.
		r.finish(loadFailed, result.Err)
		return
	case load.Closed:
		r.finish(cacheClosed, ErrClosed)
		return
	}
	e, doubt, now := result.Entry, result.Doubt, mono.Now()
	// On a second try, any flight began after the read did.
	loadedAfterRead := source == SourceLoader && (ticket.BeforeLoad || r.retried)
	// An input may have ended between the flight's reading it and the caller's joining,
	// and nothing watches one that is in doubt.
	inputsMayBeOld := !loadedAfterRead && !r.retried && (doubt != load.NoDoubt || !e.InputsAreCurrent())
	if (r.redis == tiersUnusable && !loadedAfterRead) || inputsMayBeOld || rd.tooOld(e, r, now) {
		r.retried = true
		return
	}
	// A strict read's second try is with a strict flight, and Warm's with a smaller batch.
	worthRetry := (doubt >= load.Incomplete && r.strict && !ticket.Strict) || (doubt == load.TooManyInputs && r.purpose == forWarm)
	switch {
	case worthRetry && !r.retried:
		r.retried = true
		return
	case doubt == load.TooManyInputs && r.purpose == forWarm:
		r.finish(loadFailed, errTooManyInputs)
		return
	case (doubt == load.StaleInput && r.strict) || (doubt != load.NoDoubt && r.purpose == forWarm):
		r.finish(loadFailed, errStaleInput)
		return
	}
	expired := now >= e.FreshUntil && rd.codec.Revalidatable(e, now)
	stale := !r.strict && (expired || doubt >= load.Incomplete)
	r.answerWith(answer{entry: e, source: source, stale: stale, doubt: doubt, loadedAfterRead: loadedAfterRead})
}

// tooOld reports whether a flight's entry must not be given to r. A read may join a
// flight long after that started.
func (rd *reader) tooOld(e *local.Entry, r *read, now mono.Time) bool {
	switch began := r.began; {
	case began.At > e.TrustedUntil: // This process may have been cut off from Redis meanwhile.
		return true
	case e.Tick < began.Tick && rd.local.Invalidated(e): // A tag or a Clear may have come before the read.
		return true
	default: // A value that is never to be cached is still shared by all who wait for it.
		return began.At > e.FreshUntil && e.Cacheable() && (r.strict || !rd.codec.Revalidatable(e, now))
	}
}

// refreshStale has the values that reads were served stale rebuilt in the background.
func (rd *reader) refreshStale(ctx context.Context, reads []*read) {
	if !slices.ContainsFunc(reads, func(r *read) bool { return r.answer.refresh }) {
		return
	}
	var misses []load.Miss
	for _, r := range reads {
		if r.answer.refresh {
			misses = append(misses, rd.missOf(r, load.Spare))
		}
	}
	if len(misses) == 1 {
		misses[0].OneOfMany = false
	}
	rd.loads.Refresh(reads[0].trace.parentOfLoads(ctx), misses)
}
