// Package spans is what a cache tells a tracer. It links no tracing library: package
// tracing implements it with OpenTelemetry.
package spans

import (
	"context"
	"time"
)

const (
	// MaxKeys is the most keys that a span is told of.
	MaxKeys = 16
	// MaxLinks is the most spans that one span links to.
	MaxLinks = 128
)

// Tracer makes the spans of reads and loads. It is safe for concurrent use.
type Tracer interface {
	// StartRead starts a span under the one in ctx. It returns a context that has the new
	// span, and the function that ends it.
	StartRead(ctx context.Context, read Read) (context.Context, func(ReadOutcome))
	// StartLoad starts a span for one call of a loader. It returns ctx with that span in
	// place of any that it had, and the function that ends it.
	StartLoad(ctx context.Context, load Load) (context.Context, func(error))
	// SpanIn returns the span that ctx has, or nil.
	SpanIn(ctx context.Context) Span
}

// Span names a span, and holds on to nothing else of its request. Spans can be compared with ==.
type Span interface {
	IsSampled() bool
}

// Read is one call of a cache's methods.
type Read struct {
	Cache, Method string
	Began         time.Time
}

// ReadOutcome says how a Read went.
type ReadOutcome struct {
	// Keys has the first of the keys that left L1, and KeyCount counts all the call's keys.
	Keys     []string
	KeyCount int
	// Answered counts the keys by where they were answered.
	Answered [SourceCount]int
	// Stale says that some answer was stale, and Found that some key had a value.
	Stale, Found bool
	Times        Times
	// Loads are the calls of the loader that the read waited for.
	Loads []Span
	Err   error
}

// Source is a step of the read path that can answer, in the order in which they are asked.
type Source int

// The sources.
const (
	L1 Source = iota
	Filter
	L2
	Loader
	Substitute
	SourceCount
)

// String returns the source's name, as tiered.Source spells it.
func (s Source) String() string { return [...]string{"l1", "filter", "l2", "loader", "substitute"}[s] }

// Times says what a read has spent its time waiting for.
type Times struct {
	Redis, Queue, Lease, Loader time.Duration
}

// AddSince adds what has been spent between two readings.
func (t *Times) AddSince(before, after Times) {
	t.Redis += after.Redis - before.Redis
	t.Queue += after.Queue - before.Queue
	t.Lease += after.Lease - before.Lease
	t.Loader += after.Loader - before.Loader
}

// Load is one call of a loader.
type Load struct {
	Cache string
	// Reason is "miss", "refresh", "warm", "recheck" or "audit".
	Reason string
	// Keys has the first of the call's keys, and KeyCount counts them all.
	Keys     []string
	KeyCount int
	// Callers has a span for each key that a read asked for, and may repeat one.
	Callers []Span
}

type storeKey struct{}

// OfStore marks ctx as one under which a store talks to Redis.
func OfStore(ctx context.Context) context.Context { return context.WithValue(ctx, storeKey{}, true) }

// IsOfStore reports whether ctx comes from OfStore.
func IsOfStore(ctx context.Context) bool { return ctx.Value(storeKey{}) != nil }
