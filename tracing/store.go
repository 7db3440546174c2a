package tracing

import (
	"context"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/tiercache/tiercache/internal/base/spans"
)

// ExceptStore returns a provider that makes no span for what an l2.Store sends to Redis,
// and leaves every other span to provider. With nil, that is the global one.
//
// It is for a client that is instrumented with redisotel, and shared with a store. A store's
// round trips serve many callers or none, so each would be a trace of its own, with keys and
// values in it. An idle store makes several a second.
func ExceptStore(provider trace.TracerProvider) trace.TracerProvider {
	return exceptStoreProvider{orGlobal(provider)}
}

type exceptStoreProvider struct{ trace.TracerProvider }

func (p exceptStoreProvider) Tracer(name string, options ...trace.TracerOption) trace.Tracer {
	return exceptStoreTracer{p.TracerProvider.Tracer(name, options...)}
}

type exceptStoreTracer struct{ trace.Tracer }

func (t exceptStoreTracer) Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if spans.IsOfStore(ctx) {
		return ctx, noop.Span{}
	}
	return t.Tracer.Start(ctx, name, options...)
}
