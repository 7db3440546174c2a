// Package local is what one cache knows inside one process: the copies in L1,
// what has been invalidated, and which keys are being loaded.
//
// The three stay together because one lock orders them. An invalidation deletes
// a key's copy and outdates its flight under the lock of the key's stripe, and
// every write to L1 checks for that under the same lock. So a value that was
// read before a write either reaches L1 first and is deleted, or never reaches it.
//
// The package may touch l1. It knows nothing of Redis or of loaders.
package local

import (
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l1"
)

const (
	stripeCount = 128
	// dropGroups is a multiple of stripeCount, so all the keys of a group are in one stripe.
	dropGroups = 4 * stripeCount
)

// Tier holds one cache's copies and flights. It is safe for concurrent use.
type Tier struct {
	// Owner leads from an Input back to its cache. It is set before the Tier is used.
	Owner any

	l1            *l1.Store
	values        Values
	invalidations invalidationLog
	isInput       atomic.Bool // A Watch has been asked for.
	stripes       [stripeCount]stripe
	// drops counts the invalidations of each group of keys. A count is raised under
	// the lock of its keys' stripe, and may be read without it.
	drops [dropGroups]atomic.Uint64
}

// stripe is the lock for a share of the keys, with the state that it guards.
type stripe struct {
	mu sync.Mutex
	// flights is a list. The limiter keeps it short: ten thousand flights make about eighty.
	flights *Registration
	// watches has the keys that are inputs, by their hashes. The pointers are weak for the
	// same reason as those of tags.
	watches map[uint64]weak.Pointer[Watch]
}

// NewTier returns an empty Tier, or an error that names each invalid field of cfg.
func NewTier(cfg l1.Config, values Values) (*Tier, error) {
	store, err := l1.NewStore(cfg, values.record)
	return &Tier{l1: store, values: values}, err
}

// L1 returns the store of the copies, for its settings, its statistics and its Close.
func (t *Tier) L1() *l1.Store { return t.l1 }

// lock returns id's stripe, which the caller must unlock.
func (t *Tier) lock(id keys.ID) *stripe {
	s := &t.stripes[id.Hash%stripeCount]
	s.mu.Lock()
	return s
}

// Now returns the present moment.
func (t *Tier) Now() Moment { return Moment{mono.Now(), t.invalidations.tick.Load()} }

// Servable returns id's copy if it is fresh and can be served without asking Redis, and otherwise nil.
//
// Reading the clock waits for earlier reads of memory. With that done first, the processor
// can fetch a copy's key and its value at the same time.
func (t *Tier) Servable(id keys.Identity, now mono.Time) *Entry {
	e := (*Entry)(t.l1.Get(id.ID))
	if e == nil || e.Variant != id.Variant || now >= min(e.FreshUntil, e.TrustedUntil) || e.Tick < t.invalidations.trustedFrom.Load() ||
		(e.Ties != nil && t.standing(e) != current) {
		return nil
	}
	return e
}

// Copy returns id's copy, however old, unless there is none or it has been invalidated.
func (t *Tier) Copy(id keys.Identity) *Entry {
	if e := (*Entry)(t.l1.Get(id.ID)); e != nil && e.Variant == id.Variant && !t.Invalidated(e) {
		return e
	}
	return nil
}

// Trusts reports whether e has not been invalidated, and this process would have heard if it had.
func (t *Tier) Trusts(e *Entry, now mono.Time) bool {
	return now < e.TrustedUntil && t.standing(e) == current
}

// Invalidated reports whether a Clear, or one of its tags or inputs, has invalidated e.
func (t *Tier) Invalidated(e *Entry) bool { return t.standing(e) == invalidated }

func (t *Tier) standing(e *Entry) standing { return t.standingOf(e.Tick, e.Ties, changes.Load()) }

// watchTags has e's tags remembered for as long as they are in use.
func (t *Tier) watchTags(e *Entry) {
	if e.Ties != nil && len(e.Ties.tags.hashes) > 0 {
		t.invalidations.watch(&e.Ties.tags)
	}
}

// Drops counts the invalidations of the keys in id's group. Fill needs the
// count from before Redis was asked.
func (t *Tier) Drops(id keys.ID) uint64 { return t.drops[id.Hash%dropGroups].Load() }

// Fill puts e in L1, unless a key of its group was dropped since Drops returned drops.
func (t *Tier) Fill(id keys.Identity, e *Entry, drops uint64) {
	if !t.l1.Enabled() {
		return
	}
	s := t.lock(id.ID)
	defer s.mu.Unlock()
	if t.Drops(id.ID) != drops {
		return
	}
	// A flight may have completed while Redis's older answer was on its way.
	if have := t.Servable(id, mono.Now()); have == nil || have.LoadedAt <= e.LoadedAt {
		t.keep(id.ID, e)
	}
}

// Replace puts e in L1 whatever is there, and detaches the key's flight.
func (t *Tier) Replace(id keys.ID, e *Entry) {
	s := t.lock(id)
	defer s.mu.Unlock()
	s.detachAll(id)
	t.keep(id, e)
	s.endWatch(id)
}

// Retract deletes the copy that was made of e, unless another has taken its place.
func (t *Tier) Retract(id keys.Identity, e *Entry) {
	s := t.lock(id.ID)
	defer s.mu.Unlock()
	if have := (*Entry)(t.l1.Get(id.ID)); have != nil && have.LoadedAt == e.LoadedAt && have.Digest == e.Digest {
		t.l1.Delete(id.ID)
	}
}

// keep puts e in L1. The caller holds the stripe's lock.
func (t *Tier) keep(id keys.ID, e *Entry) {
	if !t.l1.Enabled() {
		return
	}
	if !e.Cacheable() { // It still makes the copy that is there out of date.
		t.l1.Delete(id)
		return
	}
	size := t.values.Plan.Size(t.values.Of(e))
	if e.Ties != nil {
		t.watchTags(e)
		size += e.Ties.bytes
	}
	t.l1.Set(id, unsafe.Pointer(e), size, e.Absent())
}

// Drop invalidates a key. A load that is running goes on for those who are waiting, but later
// callers start another.
func (t *Tier) Drop(id keys.ID) {
	s := t.lock(id)
	defer s.mu.Unlock()
	t.drops[id.Hash%dropGroups].Add(1)
	s.outdateAll(id)
	t.l1.Delete(id)
	s.endWatch(id)
}

// DropTags invalidates every copy that has one of the tags.
func (t *Tier) DropTags(tags []uint64) {
	t.invalidations.addTags(tags)
	t.noteChange()
}

// DropAll invalidates every copy.
func (t *Tier) DropAll() {
	t.invalidations.addClear()
	t.noteChange()
}

// Distrust says that invalidations may have been missed. The copies stay, as a
// fallback, but none is served as fresh until Redis has been asked again.
func (t *Tier) Distrust() {
	t.invalidations.addGap()
	t.noteChange()
}
