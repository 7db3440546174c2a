// Package tracing shows a cache's reads and loads in OpenTelemetry traces.
//
// Give the result of [New] to tiered.Config.Tracer. Each read that is not a fresh hit in
// L1 then has a span, which says where it was answered and what it waited for. Each call
// of the loader has one too. That is in the loader's context, so the spans of its queries
// are in the trace of the read that needed them.
package tracing

import (
	"context"

	"go.opentelemetry.io/otel"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/tiered"
)

const scope = "github.com/tiercache/tiercache/tracing"

// Config configures a tracer. The zero value works.
type Config struct {
	// Provider makes the spans. The default is OpenTelemetry's global one.
	Provider trace.TracerProvider
	// Keys puts keys in spans. Values are never there, and nor is the text of an error,
	// which may quote one.
	Keys bool
}

// New returns a tracer, which any number of caches may share. It needs no closing.
func New(cfg Config) *tiered.Tracer {
	t := &tracer{otel: orGlobal(cfg.Provider).Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)), showsKeys: cfg.Keys}
	return new(tiered.Tracer(seam.Hide[spans.Tracer](t)))
}

func orGlobal(provider trace.TracerProvider) trace.TracerProvider {
	if provider == nil {
		return otel.GetTracerProvider()
	}
	return provider
}

// tracer implements spans.Tracer, where its exported methods are described.
type tracer struct {
	otel      trace.Tracer
	showsKeys bool
}

// spanRef is a spans.Span. A SpanContext cannot be compared with ==, so it is held by pointer.
type spanRef struct{ trace.SpanContext }

func (t *tracer) SpanIn(ctx context.Context) spans.Span {
	if sc := trace.SpanContextFromContext(ctx); sc.IsValid() {
		return &spanRef{sc}
	}
	return nil
}

func contextOf(span spans.Span) trace.SpanContext { return span.(*spanRef).SpanContext }

func (t *tracer) StartRead(ctx context.Context, read spans.Read) (context.Context, func(spans.ReadOutcome)) {
	ctx, span := t.otel.Start(ctx, "tiercache.read "+read.Cache, trace.WithTimestamp(read.Began),
		trace.WithAttributes(cacheName.String(read.Cache), method.String(read.Method)))
	return ctx, func(outcome spans.ReadOutcome) {
		if span.IsRecording() {
			span.SetAttributes(t.keyAttributes(outcome.Keys, outcome.KeyCount)...)
			span.SetAttributes(outcomeAttributes(outcome)...)
			for _, load := range outcome.Loads {
				span.AddLink(trace.Link{SpanContext: contextOf(load)})
			}
			recordError(span, outcome.Err)
		}
		span.End()
	}
}

func (t *tracer) StartLoad(ctx context.Context, load spans.Load) (context.Context, func(error)) {
	parent, others := parentAmong(load.Callers)
	ctx, span := t.otel.Start(trace.ContextWithSpanContext(ctx, parent), "tiercache.load "+load.Cache, trace.WithLinks(others...),
		trace.WithAttributes(cacheName.String(load.Cache), loadReason.String(load.Reason)),
		trace.WithAttributes(t.keyAttributes(load.Keys, load.KeyCount)...))
	return ctx, func(err error) {
		recordError(span, err)
		span.End()
	}
}

// parentAmong chooses the first caller that is sampled, so that the load is recorded if any
// caller is. It returns links to the other sampled ones. With no caller, the parent is
// invalid, which makes the load's span a root.
func parentAmong(callers []spans.Span) (parent trace.SpanContext, others []trace.Link) {
	seen := map[trace.SpanID]bool{}
	for _, caller := range callers {
		switch sc := contextOf(caller); {
		case !parent.IsValid() || (!parent.IsSampled() && sc.IsSampled()):
			parent = sc
			seen[sc.SpanID()] = true
		case sc.IsSampled() && !seen[sc.SpanID()] && len(others) < spans.MaxLinks:
			others = append(others, trace.Link{SpanContext: sc})
			seen[sc.SpanID()] = true
		}
	}
	return parent, others
}
