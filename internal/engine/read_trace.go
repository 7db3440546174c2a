package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// readTrace gathers the span of one call, for all of that call's reads. It is nil in a cache
// without a tracer, and its methods then do nothing.
//
// A call that L1 answers has no span, which is not known at its start. So the span is
// started when a load needs a parent, or else at the end, and is dated back.
type readTrace struct {
	tracer spans.Tracer
	read   spans.Read
	ctx    context.Context // The caller's, with the span once that has started.

	leftL1  bool
	outcome spans.ReadOutcome
	endSpan func(spans.ReadOutcome) // Nil until the span has started.
}

// spareTraces saves an allocation for a GetMany that turns out to have no span.
var spareTraces = sync.Pool{New: func() any { return new(readTrace) }}

func (rd *reader) newTrace(ctx context.Context, purpose purpose) *readTrace {
	if rd.tracer == nil {
		return nil
	}
	method := [...]string{forGet: "Get", forGetStrict: "GetStrict", forGetMany: "GetMany", forPeek: "Peek"}[purpose]
	t := spareTraces.Get().(*readTrace)
	t.tracer, t.ctx, t.read = rd.tracer, ctx, spans.Read{Cache: rd.self.Name, Method: method, Began: time.Now()}
	return t
}

// parentOfLoads returns the context under which the call's loads start. That is ctx if t is nil.
func (t *readTrace) parentOfLoads(ctx context.Context) context.Context {
	if t == nil {
		return ctx
	}
	t.start()
	return t.ctx
}

func (t *readTrace) start() {
	if t.endSpan == nil {
		t.ctx, t.endSpan = t.tracer.StartRead(t.ctx, t.read)
	}
}

// waitedForRedis notes a wait that began at the given time and has just ended.
func (t *readTrace) waitedForRedis(began mono.Time) {
	if t != nil {
		t.leftL1 = true
		t.outcome.Times.Redis += mono.Now().Sub(began)
	}
}

// awaitFlight notes that a wait for a flight begins, and returns the function to call when
// it ends. Only what the flight does in between is this call's time.
func (t *readTrace) awaitFlight(flight *load.Trace) (ended func()) {
	if t == nil || flight == nil {
		return func() {}
	}
	before, _ := flight.Progress()
	return func() {
		after, span := flight.Progress()
		t.outcome.Times.AddSince(before, after)
		if span != nil && len(t.outcome.Loads) < spans.MaxLinks && !slices.Contains(t.outcome.Loads, span) {
			t.outcome.Loads = append(t.outcome.Loads, span)
		}
	}
}

// noteHit notes a fresh copy that a GetMany has taken from L1.
func (t *readTrace) noteHit(absent bool) {
	if t != nil {
		t.outcome.KeyCount++
		t.outcome.Answered[spans.L1]++
		t.outcome.Found = t.outcome.Found || !absent
	}
}

// failed notes an error of the call.
func (t *readTrace) failed(err error) {
	if t != nil {
		t.leftL1, t.outcome.Err = true, cmp.Or(t.outcome.Err, err)
	}
}

// end ends the call's span, if it is to have one. Nothing may use t afterwards.
func (t *readTrace) end() {
	if t == nil {
		return
	}
	if t.leftL1 || t.endSpan != nil {
		t.start()
		t.endSpan(t.outcome)
	}
	*t = readTrace{}
	spareTraces.Put(t)
}

// traceOutcome adds a finished read to its call's span, given the error that its caller gets.
func (rd *reader) traceOutcome(r *read, err error) {
	t := r.trace
	if t == nil {
		return
	}
	o := &t.outcome
	o.KeyCount++
	switch {
	case r.outcome == answered:
		o.Answered[[...]spans.Source{SourceL1: spans.L1, SourceL2: spans.L2, SourceLoader: spans.Loader}[r.answer.source]]++
		o.Stale, o.Found = o.Stale || r.answer.stale, o.Found || !r.isAbsent()
	case r.outcome == filtered:
		o.Answered[spans.Filter]++
	case r.outcome == notCached:
	case err == nil:
		o.Answered[spans.Substitute]++
		o.Found = true
	default:
		t.failed(err)
	}

	freshCopy := r.outcome == answered && r.answer.source == SourceL1 && !r.answer.stale
	t.leftL1 = t.leftL1 || !freshCopy
	if (!freshCopy || r.purpose != forGetMany) && r.outcome != invalidKey && r.outcome != cacheClosed && len(o.Keys) < spans.MaxKeys {
		o.Keys = append(o.Keys, rd.textOf(r))
	}
}
