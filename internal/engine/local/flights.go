package local

import (
	"maps"

	"github.com/tiercache/tiercache/internal/keys"
)

// Flight is a pointer to a load, which the table only compares.
type Flight any

// registration is a flight in the table. A flight that has been removed from the
// table is detached: nobody can join it, and its result does not reach L1.
//
// An invalidation outdates only what a flight has asked Redis or the loader so far. So callers
// may go on joining one that has yet to settle on its answer, since it will ask again.
type registration struct {
	flight  Flight
	tick    uint64 // The tick at which it last asked.
	dropped bool   // Its key has been invalidated since then.
	settled bool   // What it last asked will give its result.
}

// isOutdated includes a Clear and a gap, before which a flight may have read a row that has changed since.
func (t *Tier) isOutdated(r registration) bool {
	return r.dropped || r.tick < t.invalidations.trustedFrom.Load()
}

// JoinOrStart calls choose with id's flight, or with nil if there is none. If that is
// outdated, the caller must not join it. If choose returns a flight, that becomes the
// key's flight, and it must take began for its start.
//
// The key's lock is held meanwhile, so no flight of the key completes and no
// invalidation comes in between. So choose must be quick, and may only read t.
func (t *Tier) JoinOrStart(id keys.Identity, choose func(current Flight, outdated bool, began Moment) (started Flight)) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()

	current, now := s.flights[id], t.Now()
	started := choose(current.flight, current.settled && t.isOutdated(current), now)
	if started == nil {
		return
	}
	if s.flights == nil {
		s.flights = map[keys.Identity]registration{}
	}
	s.flights[id] = registration{flight: started, tick: now.Tick}
}

// BeginLookup says that a flight is about to ask Redis. It reports whether callers can still
// join the flight, which must then pass any entry by TakeLookup.
func (t *Tier) BeginLookup(id keys.Identity, flight Flight) (joinable bool) {
	return t.begin(id, flight, false)
}

// BeginLoad says that a flight is about to call the loader.
func (t *Tier) BeginLoad(id keys.Identity, flight Flight) { t.begin(id, flight, true) }

func (t *Tier) begin(id keys.Identity, flight Flight, settled bool) (registered bool) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flights[id].flight != flight {
		return false
	}
	s.flights[id] = registration{flight: flight, tick: t.invalidations.tick.Load(), settled: settled}
	return true
}

// TakeLookup reports whether a flight may complete with what Redis has answered. It may not
// after an invalidation, since a caller may have joined it since.
func (t *Tier) TakeLookup(id keys.Identity, flight Flight) bool {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.flights[id]
	if r.flight != flight {
		return false
	}
	r.settled = !t.isOutdated(r)
	s.flights[id] = r
	return r.settled
}

// Complete removes a flight from the table and puts e, unless it is nil or the key has been
// invalidated, in L1. It does nothing if the flight is detached.
func (t *Tier) Complete(id keys.Identity, flight Flight, e *Entry) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.flights[id]
	if r.flight != flight {
		return
	}
	delete(s.flights, id)
	s.shrink()
	if e != nil && !r.dropped {
		t.keep(id.ID, e)
	}
}

// outdateAll marks the flights of every key that has this ID. The caller holds the lock.
func (s *stripe) outdateAll(id keys.ID) {
	for key, r := range s.flights {
		if key.ID == id {
			r.dropped = true
			s.flights[key] = r
		}
	}
}

// detachAll removes the flights of every key that has this ID. The caller holds the lock.
func (s *stripe) detachAll(id keys.ID) {
	maps.DeleteFunc(s.flights, func(key keys.Identity, _ registration) bool { return key.ID == id })
	s.shrink()
}

func (s *stripe) shrink() {
	if len(s.flights) == 0 {
		s.flights = nil // A map does not shrink by itself.
	}
}
