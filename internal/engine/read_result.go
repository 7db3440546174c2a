package engine

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// serveWhileRevalidating answers r with its stale copy and asks for a refresh, if
// the copy is within StaleWhileRevalidate. The function given to GetOrLoad is not
// kept for a refresh, so its caller has to wait for the load. So does a loader, or
// else a value with many inputs would seldom be kept.
func (rd *reader) serveWhileRevalidating(r *read) {
	if r.load != nil || r.strict || r.isInput || r.redis == tiersUnusable {
		return
	}
	if r.staleCopy.entry != nil && rd.codec.Revalidatable(r.staleCopy.entry, mono.Now()) {
		r.answerWith(r.staleCopy)
		r.answer.refresh = rd.loads.HasLoader()
	}
}

// serveFallback answers r with its stale copy, if that is within StaleIfError.
func (rd *reader) serveFallback(r *read) bool {
	if !rd.hasFallback(r) {
		return false
	}
	r.answerWith(r.staleCopy)
	return true
}

func (rd *reader) hasFallback(r *read) bool {
	return !r.strict && rd.codec.UsableAsFallback(r.staleCopy.entry, mono.Now())
}

// settleForStaleCopies is Peek's step for a miss.
func (rd *reader) settleForStaleCopies(_ context.Context, reads []*read) {
	for _, r := range reads {
		if !rd.serveFallback(r) {
			r.finish(notCached, nil)
		}
	}
}

// fallBack finishes a read that will get nothing from the loader. It gives the last
// good value if there is one, and otherwise the outcome and its cause.
func (rd *reader) fallBack(r *read, how outcome, cause error) {
	switch {
	case rd.serveFallback(r):
	case r.verdict == seam.Verify: // The load was only to check the filter, whose answer stands.
		r.finish(filtered, ErrNotFound)
	default:
		r.finish(how, cause)
	}
}

// giveUpWaiting finishes a read whose context has ended with cause. A caller whose
// deadline has passed can still use a stale value, but one who has canceled is gone.
func (rd *reader) giveUpWaiting(r *read, cause error) {
	if errors.Is(cause, context.Canceled) {
		r.finish(canceled, cause)
	} else {
		rd.fallBack(r, canceled, cause)
	}
}

// conclude counts a finished read, and returns what its caller gets.
func (rd *reader) conclude(ctx context.Context, r *read) (_ Result, err error) {
	defer func() { rd.traceOutcome(r, err) }()
	n, now := &rd.counters, mono.Now()
	if n.frequent.Inc(otherReads) && r.outcome != invalidKey {
		rd.sample(r.id.ID, now)
	}
	rd.tellLoader(ctx, r)
	switch r.outcome {
	case answered:
		if rd.audit != nil && r.isAuditable() && rd.audit.Picks() {
			rd.offerToAudit(ctx, r.key, r.answer.entry)
		}
		n.countAnswer(r.answer.source, r.answer.stale, r.answer.entry.Absent())
		return rd.resultOf(r, now)
	case loadFailed:
		return rd.substitute(ctx, r)
	case filtered:
		n.filtered.Add(1)
	case canceled:
		n.canceled.Add(1)
	default:
		n.failed.Add(1)
	}
	return Result{}, r.err
}

// substitute is the last resort of a read whose load failed.
func (rd *reader) substitute(ctx context.Context, r *read) (Result, error) {
	var value any
	err := r.err
	if !r.strict {
		value, err = rd.fallback.Substitute(ctx, r.key, r.err)
	}
	switch {
	case err == nil:
		noteDoubt(ctx, load.StaleInput)
		rd.counters.substituted.Add(1)
		return Result{Value: value, Source: SourceSubstitute}, nil
	case errors.Is(err, ErrOverloaded):
		rd.counters.overloaded.Add(1)
	default:
		rd.counters.failed.Add(1)
	}
	return Result{}, err
}

func (rd *reader) resultOf(r *read, now mono.Time) (Result, error) {
	e := r.answer.entry
	res := Result{Source: r.answer.source, Stale: r.answer.stale, Age: max(now.Sub(e.LoadedAt), 0)}
	if e.Absent() {
		return res, ErrNotFound
	}
	res.Value = rd.codec.Values.Of(e)
	res.IsOwn = r.reply != nil && r.reply.found.Entry == e && !rd.local.L1().Enabled() && rd.audit == nil
	return res, nil
}
