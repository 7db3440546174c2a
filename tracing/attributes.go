package tracing

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/tiered"
)

// OpenTelemetry has no conventions for caches, so these have a namespace of their own.
// docs/tracing.md says what each means.
const (
	cacheName      attribute.Key = "tiercache.cache.name"
	method         attribute.Key = "tiercache.method"
	keys           attribute.Key = "tiercache.keys"
	keyCount       attribute.Key = "tiercache.key.count"
	source         attribute.Key = "tiercache.source"
	stale          attribute.Key = "tiercache.stale"
	found          attribute.Key = "tiercache.found"
	redisDuration  attribute.Key = "tiercache.redis.duration"
	queueDuration  attribute.Key = "tiercache.queue.duration"
	leaseDuration  attribute.Key = "tiercache.lease.duration"
	loaderDuration attribute.Key = "tiercache.loader.duration"
	loadReason     attribute.Key = "tiercache.load.reason"
	answeredPrefix               = "tiercache.answered."
)

func (t *tracer) keyAttributes(texts []string, count int) []attribute.KeyValue {
	attributes := []attribute.KeyValue{keyCount.Int(count)}
	if t.showsKeys {
		shown := make([]string, len(texts))
		for i, text := range texts {
			shown[i] = validText(text)
		}
		attributes = append(attributes, keys.StringSlice(shown))
	}
	return attributes
}

// validText is for text that may hold any bytes. OTLP refuses a whole batch of spans
// if one string in it is not UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func outcomeAttributes(o spans.ReadOutcome) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		stale.Bool(o.Stale), found.Bool(o.Found),
		redisDuration.Float64(o.Times.Redis.Seconds()), queueDuration.Float64(o.Times.Queue.Seconds()),
		leaseDuration.Float64(o.Times.Lease.Seconds()), loaderDuration.Float64(o.Times.Loader.Seconds()),
	}
	furthest := "none"
	for from := range spans.SourceCount {
		if o.Answered[from] == 0 {
			continue
		}
		furthest = from.String()
		if o.KeyCount > 1 {
			attributes = append(attributes, attribute.Int(answeredPrefix+furthest, o.Answered[from]))
		}
	}
	return append(attributes, source.String(furthest))
}

// recordError marks span as failed, unless err is nil. It leaves out the text, since a
// loader's error or panic may quote a row.
func recordError(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, "")
	}
}

// errorType names the cache's own errors, which all have one Go type.
func errorType(err error) attribute.KeyValue {
	switch {
	case errors.Is(err, tiered.ErrOverloaded):
		return semconv.ErrorTypeKey.String("overloaded")
	case errors.Is(err, tiered.ErrInvalidKey):
		return semconv.ErrorTypeKey.String("invalid_key")
	case errors.Is(err, tiered.ErrClosed):
		return semconv.ErrorTypeKey.String("closed")
	case errors.Is(err, context.Canceled):
		return semconv.ErrorTypeKey.String("canceled")
	case errors.Is(err, context.DeadlineExceeded):
		return semconv.ErrorTypeKey.String("timeout")
	default:
		return semconv.ErrorType(err)
	}
}
