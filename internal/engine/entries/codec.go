// Package entries converts between values and the entries that the tiers hold, and says how
// long an entry may be served. It may call the user's Codec, TTLFor and Tags, and touches no tier.
package entries

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value/codecs"
)

// Codec makes and reads the entries of one cache. Its fields are those of the cache's
// configuration, with defaults filled in. It takes keys and values as pointers.
//
// In each method, asked is the moment before the loader or Redis was asked.
type Codec struct {
	Values   local.Values
	Payloads *codecs.Payloads
	TTLFor   func(key, value any) time.Duration // It may be nil.
	Tags     func(key, value any) []string      // It may be nil.

	Strict               bool
	TTL, NotFoundTTL     time.Duration
	Jitter               float64
	StaleWhileRevalidate time.Duration
	Fallback             fallback.Chain
	// Trust is how long a copy is served without asking Redis again. It is zero in
	// a cache without Redis, whose copies are trusted for as long as they live.
	Trust time.Duration
}

// Decode returns the entry that Redis gave in state, or nil if there is none that
// the codec can read.
func (c *Codec) Decode(state *seam.KeyState, asked local.Moment) *local.Entry {
	if state.Status != seam.Hit {
		return nil
	}
	asked.At = asked.At.Add(-state.Unchecked)
	defer func() { _ = recover() }() // A codec that panics on garbage has not read it either.
	e := c.Values.New()
	if !c.Payloads.Decode(state.Entry, c.Values.Of(e)) {
		return nil
	}
	return c.describe(e, &state.Entry, state.Variant, asked)
}

// Encode prepares a value that was current at asked for both tiers. L1 gets the
// value as it comes back from the codec, so that every tier returns the same thing.
func (c *Codec) Encode(key any, variant uint64, loaded any, asked local.Moment) (stored seam.Entry, e *local.Entry, err error) {
	defer func() {
		if cause := recover(); cause != nil { // Its text is left out, since it may quote the value.
			err = fmt.Errorf("the Codec, TTLFor or Tags panicked with a %T\n\n%s", cause, debug.Stack())
		}
	}()
	stored, e = seam.Entry{LoadedAt: asked.At, Deadline: mono.Never}, c.Values.New()
	value := c.Values.Of(e)
	if stored.Payload, stored.Shape, err = c.Payloads.Encode(loaded, value); err != nil {
		return stored, nil, err
	}
	if c.TTLFor != nil {
		stored.Deadline = asked.At.Add(max(c.TTLFor(key, value), 0))
	}
	stored.FreshUntil = min(asked.At.Add(c.jitteredTTL()), stored.Deadline)
	stored.KeepUntil = min(stored.FreshUntil.Add(max(c.StaleWhileRevalidate, c.Fallback.Window())), stored.Deadline)
	if c.Tags != nil {
		tags := c.Tags(key, value)
		if len(tags) > format.MaxTags {
			return stored, nil, fmt.Errorf("too many tags from Config.Tags: it returned %d, and the limit is %d", len(tags), format.MaxTags)
		}
		stored.Tags = format.Hashes(tags)
	}
	return stored, c.describe(e, &stored, variant, asked), nil
}

// EncodeAbsence is Encode for a row that does not exist.
func (c *Codec) EncodeAbsence(variant uint64, asked local.Moment) (seam.Entry, *local.Entry) {
	until := asked.At.Add(c.NotFoundTTL)
	stored := seam.Entry{Absent: true, LoadedAt: asked.At, FreshUntil: until, Deadline: until, KeepUntil: until}
	stored.Payload, stored.Shape = c.Payloads.EncodeAbsence()
	return stored, c.describe(c.Values.New(), &stored, variant, asked)
}

// describe fills in e, all but its value, and returns it.
func (c *Codec) describe(e *local.Entry, stored *seam.Entry, variant uint64, asked local.Moment) *local.Entry {
	ttl := c.TTL
	if stored.Absent {
		ttl = c.NotFoundTTL
	}
	*e = local.Entry{
		Variant: variant, Absent: stored.Absent, Tags: local.NewTagSet(stored.Tags), Tick: asked.Tick,
		LoadedAt: stored.LoadedAt, Deadline: stored.Deadline, TrustedUntil: mono.Never,
		// Another process may have stored it under a longer TTL than ours.
		FreshUntil: min(stored.FreshUntil, stored.LoadedAt.Add(ttl)),
	}
	if e.Absent { // A stale absence would hide a row.
		e.Deadline = e.FreshUntil
	}
	if c.Trust > 0 {
		e.TrustedUntil = asked.At.Add(c.Trust)
	}
	return e
}

func (c *Codec) jitteredTTL() time.Duration {
	return max(c.TTL-time.Duration(rand.Float64()*c.Jitter*float64(c.TTL)), 1)
}

// Revalidatable reports whether e may be served at once while it is rebuilt.
func (c *Codec) Revalidatable(e *local.Entry, now mono.Time) bool {
	return !c.Strict && !e.Absent && now < min(e.FreshUntil.Add(c.StaleWhileRevalidate), e.Deadline)
}

// UsableAsFallback reports whether e, which may be nil, may be served when the loader cannot answer.
func (c *Codec) UsableAsFallback(e *local.Entry, now mono.Time) bool {
	return e != nil && !e.Absent && now < e.Deadline && c.Fallback.Holds(e.FreshUntil, now)
}
