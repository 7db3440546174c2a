// Package entries converts between values and the entries that the tiers hold, and says how
// long an entry may be served. It may call the user's Codec, TTLFor and Tags, and touches no tier.
package entries

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value"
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
	Classes  func() seam.Classes                // It may be nil, and so may its result.

	Strict               bool
	TTL, NotFoundTTL     time.Duration
	Jitter               float64
	StaleWhileRevalidate time.Duration
	Fallback             fallback.Chain
	// Trust is how long a copy is served without asking Redis again. It is zero in
	// a cache without Redis, whose copies are trusted for as long as they live.
	Trust time.Duration
	// Version is that of the entries in Redis.
	Version int

	// HasInputs says that some value of the cache is known to be built from other caches. An
	// entry that has no list of inputs could then be as old as it likes, and is a miss.
	HasInputs atomic.Bool

	// Unstorable counts the values that stay in this process, since no bytes would give them back.
	Unstorable atomic.Uint64
}

// Decode returns the entry that Redis gave in state, or nil if there is none that
// the codec can read. The writer's Tags may have been another function than ours, so it
// adds to state any tags that the entry lacks. See KeyState.NewTags.
func (c *Codec) Decode(key Key, state *seam.KeyState, asked local.Moment) *local.Entry {
	if state.Status == seam.Hit && len(state.Entry.Inputs) > 0 {
		c.HasInputs.Store(true)
	}
	if state.Status != seam.Hit || (state.Entry.Inputs == nil && c.HasInputs.Load()) {
		return nil
	}
	asked.At = asked.At.Add(-state.Unchecked)
	defer func() { _ = recover() }() // A codec that panics on garbage has not read it either.
	e := c.Values.New()
	if !c.Payloads.Decode(state.Entry, c.Values.Of(e)) {
		return nil
	}
	var value any
	if !state.Entry.Absent {
		value = c.Values.Of(e)
	}
	state.NewTags = addMissing(&state.Entry.Tags, c.tagsOf(key, value))
	return c.describe(e, &state.Entry, key.Variant, asked)
}

// Encode prepares a value that was current at asked for both tiers. L1 gets the
// value as it comes back from the codec, so that every tier returns the same thing.
func (c *Codec) Encode(key Key, loaded any, asked local.Moment) (stored seam.Entry, e *local.Entry, err error) {
	defer func() {
		if cause := recover(); cause != nil { // Its text is left out, since it may quote the value.
			err = fmt.Errorf("the Codec, TTLFor or Tags panicked with a %T\n\n%s", cause, debug.Stack())
		}
	}()
	stored, e = seam.Entry{LoadedAt: asked.At, Deadline: mono.Never}, c.Values.New()
	value := c.Values.Of(e)
	stored.Payload, stored.Shape, err = c.Payloads.Encode(loaded, value)
	unstorable := isUnstorable(err)
	if err != nil && !unstorable {
		return stored, nil, err
	}
	if c.TTLFor != nil {
		stored.Deadline = asked.At.Add(max(c.TTLFor(key.Value, value), 0))
	}
	stored.FreshUntil = min(asked.At.Add(c.jitteredTTL()), stored.Deadline)
	stored.KeepUntil = min(stored.FreshUntil.Add(max(c.StaleWhileRevalidate, c.Fallback.Window())), stored.Deadline)
	stored.Tags = c.tagsOf(key, value)
	c.describe(e, &stored, key.Variant, asked)
	if unstorable {
		c.Unstorable.Add(1)
		stored.KeepUntil, e.Digest = asked.At, local.UnstorableDigest
	}
	return stored, e, nil
}

func isUnstorable(err error) bool {
	_, is := errors.AsType[*value.Unstorable](err)
	return is
}

// EncodeAbsence is Encode for a row that does not exist.
func (c *Codec) EncodeAbsence(key Key, asked local.Moment) (seam.Entry, *local.Entry) {
	until := asked.At.Add(c.NotFoundTTL)
	stored := seam.Entry{Absent: true, Tags: c.tagsOf(key, nil), LoadedAt: asked.At, FreshUntil: until, Deadline: mono.Never, KeepUntil: until}
	stored.Payload, stored.Shape = c.Payloads.EncodeAbsence()
	return stored, c.describe(c.Values.New(), &stored, key.Variant, asked)
}

// describe fills in e, all but its value, and returns it.
func (c *Codec) describe(e *local.Entry, stored *seam.Entry, variant uint64, asked local.Moment) *local.Entry {
	ttl := c.TTL
	if stored.Absent {
		ttl = c.NotFoundTTL
	}
	*e = local.Entry{
		Variant: variant, Digest: c.digestOf(stored), Ties: local.NewTies(stored.Tags), Tick: asked.Tick,
		LoadedAt: stored.LoadedAt, Deadline: stored.Deadline, TrustedUntil: mono.Never,
		// Another process may have stored it under a longer TTL than ours.
		FreshUntil: min(stored.FreshUntil, stored.LoadedAt.Add(ttl)),
	}
	if c.Trust > 0 {
		e.TrustedUntil = asked.At.Add(c.Trust)
	}
	return e
}

func (c *Codec) digestOf(stored *seam.Entry) uint64 {
	if stored.Absent {
		return local.AbsenceDigest
	}
	return format.Digest(stored.Payload, stored.Shape, int64(c.Version))
}

func (c *Codec) jitteredTTL() time.Duration {
	return max(c.TTL-time.Duration(rand.Float64()*c.Jitter*float64(c.TTL)), 1)
}

// Revalidatable reports whether e may be served at once while it is rebuilt. A stale
// absence may not, since it would hide a row.
func (c *Codec) Revalidatable(e *local.Entry, now mono.Time) bool {
	return !c.Strict && !e.Absent() && now < min(e.FreshUntil.Add(c.StaleWhileRevalidate), e.Deadline)
}

// UsableAsFallback reports whether e, which may be nil, may be served when the loader cannot answer.
func (c *Codec) UsableAsFallback(e *local.Entry, now mono.Time) bool {
	return e != nil && !e.Absent() && now < e.Deadline && c.Fallback.Holds(e.FreshUntil, now)
}
