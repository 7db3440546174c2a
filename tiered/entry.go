package tiered

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/warning"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// entryCodec converts between values and the entries that the tiers hold, and says
// how long an entry may be served. It may call the user's Codec, TTLFor and Tags,
// and touches no tier.
type entryCodec[K comparable, V any] struct {
	payload *payloadCodec[V]
	ttlFor  func(K, V) time.Duration
	tags    func(K, V) []string

	strict               bool
	ttl, notFoundTTL     time.Duration
	jitter               float64
	staleWhileRevalidate time.Duration
	fallback             fallback.Chain[K, V]
	// trust is how long a copy is served without asking Redis again. It is zero in
	// a cache without Redis, whose copies are trusted for as long as they live.
	trust time.Duration
}

func newEntryCodec[K comparable, V any](cfg Config[K, V], fallbacks fallback.Chain[K, V], l1TTL time.Duration, warnings *warning.List) *entryCodec[K, V] {
	ec := &entryCodec[K, V]{
		payload: newPayloadCodec(cfg.Codec, warnings, cfg.Logger), ttlFor: cfg.TTLFor, tags: cfg.Tags,
		strict: cfg.Strict, ttl: cfg.TTL, notFoundTTL: cfg.NotFoundTTL, jitter: cfg.Jitter,
		staleWhileRevalidate: cfg.StaleWhileRevalidate, fallback: fallbacks,
	}
	if cfg.L2 != nil {
		ec.trust = l1TTL
	}
	return ec
}

// Decode returns the entry that Redis gave in state, or nil if there is none that
// the codec can read.
func (ec *entryCodec[K, V]) Decode(state *seam.KeyState, asked local.Moment) (e *local.Entry[V]) {
	if state.Status != seam.Hit {
		return nil
	}
	asked.At = asked.At.Add(-state.Unchecked)
	defer func() { _ = recover() }() // A codec that panics on garbage has not read it either.
	value, ok := ec.payload.decode(state.Entry)
	if !ok {
		return nil
	}
	return ec.newEntry(&state.Entry, state.Variant, value, asked)
}

// Encode prepares a value that was current at asked for both tiers. L1 gets the
// value as it comes back from the codec, so that every tier returns the same thing.
func (ec *entryCodec[K, V]) Encode(key K, variant uint64, value V, asked local.Moment) (stored seam.Entry, e *local.Entry[V], err error) {
	defer func() {
		if cause := recover(); cause != nil { // Its text is left out, since it may quote the value.
			err = fmt.Errorf("the Codec, TTLFor or Tags panicked with a %T\n\n%s", cause, debug.Stack())
		}
	}()
	stored = seam.Entry{Shape: ec.payload.shapeHash, LoadedAt: asked.At, Deadline: mono.Never}
	if stored.Payload, value, err = ec.payload.encode(value); err != nil {
		return stored, nil, err
	}
	if ec.ttlFor != nil {
		stored.Deadline = asked.At.Add(max(ec.ttlFor(key, value), 0))
	}
	stored.FreshUntil = min(asked.At.Add(ec.jitteredTTL()), stored.Deadline)
	stored.KeepUntil = min(stored.FreshUntil.Add(max(ec.staleWhileRevalidate, ec.fallback.Window())), stored.Deadline)
	if ec.tags != nil {
		tags := ec.tags(key, value)
		if len(tags) > format.MaxTags {
			return stored, nil, fmt.Errorf("too many tags from Config.Tags: it returned %d, and the limit is %d", len(tags), format.MaxTags)
		}
		stored.Tags = format.Hashes(tags)
	}
	return stored, ec.newEntry(&stored, variant, value, asked), nil
}

// EncodeAbsence is Encode for a row that does not exist.
func (ec *entryCodec[K, V]) EncodeAbsence(variant uint64, asked local.Moment) (seam.Entry, *local.Entry[V]) {
	until := asked.At.Add(ec.notFoundTTL)
	stored := seam.Entry{Absent: true, Shape: ec.payload.shapeHash, LoadedAt: asked.At, FreshUntil: until, Deadline: until, KeepUntil: until}
	var none V
	return stored, ec.newEntry(&stored, variant, none, asked)
}

func (ec *entryCodec[K, V]) newEntry(stored *seam.Entry, variant uint64, value V, asked local.Moment) *local.Entry[V] {
	ttl := ec.ttl
	if stored.Absent {
		ttl = ec.notFoundTTL
	}
	e := &local.Entry[V]{
		Value: value, Variant: variant, Absent: stored.Absent, Tags: local.NewTagSet(stored.Tags), Tick: asked.Tick,
		LoadedAt: stored.LoadedAt, Deadline: stored.Deadline, TrustedUntil: mono.Never,
		// Another process may have stored it under a longer TTL than ours.
		FreshUntil: min(stored.FreshUntil, stored.LoadedAt.Add(ttl)),
	}
	if e.Absent { // A stale absence would hide a row.
		e.Deadline = e.FreshUntil
	}
	if ec.trust > 0 {
		e.TrustedUntil = asked.At.Add(ec.trust)
	}
	return e
}

func (ec *entryCodec[K, V]) jitteredTTL() time.Duration {
	return max(ec.ttl-time.Duration(rand.Float64()*ec.jitter*float64(ec.ttl)), 1)
}

// revalidatable reports whether e may be served at once while it is rebuilt.
func (ec *entryCodec[K, V]) revalidatable(e *local.Entry[V], now mono.Time) bool {
	return !ec.strict && !e.Absent && now < min(e.FreshUntil.Add(ec.staleWhileRevalidate), e.Deadline)
}

// usableAsFallback reports whether e, which may be nil, may be served when the loader cannot answer.
func (ec *entryCodec[K, V]) usableAsFallback(e *local.Entry[V], now mono.Time) bool {
	return e != nil && !e.Absent && now < e.Deadline && ec.fallback.Holds(e.FreshUntil, now)
}
