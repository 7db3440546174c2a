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
	flight Flight
	// began is for the flight's start, and asked for when it last asked Redis or the loader.
	began, asked since
	settled      bool // What it last asked will give its result.
}

// since tells whether a key has been invalidated since some moment.
type since struct {
	tick    uint64
	dropped bool
}

// isOutdated includes a Clear and a gap, before which a flight may have read a row that has changed since.
func (t *Tier) isOutdated(s since) bool {
	return s.dropped || s.tick < t.invalidations.trustedFrom.Load()
}

// FlightStanding says what has happened to a flight's key.
type FlightStanding uint8

// The standings of a flight.
const (
	Current   FlightStanding = iota
	Overtaken                // The key was invalidated after the flight began, but its loader has yet to start.
	Outdated                 // Its result may be from before an invalidation, so no caller may join it.
)

// JoinOrStart calls choose with id's flight, or with nil if there is none. If choose returns
// another flight, that becomes the key's flight, and it must take began for its start. If it
// returns the same one, that counts as begun now.
//
// The key's lock is held meanwhile, so no flight of the key completes and no
// invalidation comes in between. So choose must be quick, and may only read t.
func (t *Tier) JoinOrStart(id keys.Identity, choose func(current Flight, standing FlightStanding, began Moment) (started Flight)) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()

	r, standing, now := s.flights[id], Current, t.Now()
	switch {
	case r.flight == nil:
	case r.settled && t.isOutdated(r.asked):
		standing = Outdated
	case !r.settled && t.isOutdated(r.began):
		standing = Overtaken
	}
	started := choose(r.flight, standing, now)
	if started == nil {
		return
	}
	if started != r.flight {
		r = registration{flight: started, asked: since{tick: now.Tick}}
	}
	r.began = since{tick: now.Tick}
	if s.flights == nil {
		s.flights = map[keys.Identity]registration{}
	}
	s.flights[id] = r
}

// BeginLookup says that a flight is about to ask Redis. It reports whether callers can still
// join the flight, which must then pass any entry by TakeLookup.
func (t *Tier) BeginLookup(id keys.Identity, flight Flight) (joinable bool) {
	return t.update(id, flight, func(r registration) registration {
		r.asked, r.settled = since{tick: t.invalidations.tick.Load()}, false
		return r
	})
}

// BeginLoad says that a flight is about to call the loader. A caller's own function may hold
// what was read before it was given, so its row counts as read when the flight began.
func (t *Tier) BeginLoad(id keys.Identity, flight Flight, callersOwn bool) {
	t.update(id, flight, func(r registration) registration {
		r.asked, r.settled = since{tick: t.invalidations.tick.Load()}, true
		if callersOwn {
			r.asked = r.began
		}
		return r
	})
}

// update changes a flight's registration, and reports whether it has one.
func (t *Tier) update(id keys.Identity, flight Flight, change func(registration) registration) bool {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.flights[id]
	if r.flight == flight {
		s.flights[id] = change(r)
	}
	return r.flight == flight
}

// TakeLookup settles a flight on what Redis has answered. It reports false instead after an
// invalidation, since a caller may have joined the flight since.
func (t *Tier) TakeLookup(id keys.Identity, flight Flight) (taken bool) {
	t.update(id, flight, func(r registration) registration {
		taken = !t.isOutdated(r.asked)
		r.settled = taken
		return r
	})
	return taken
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
	if e != nil && !r.asked.dropped {
		t.keep(id.ID, e)
	}
}

// Detach keeps the result of any flight that has begun from replacing a value that is being set.
func (t *Tier) Detach(id keys.ID) {
	s := t.stripe(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detachAll(id)
}

// outdateAll marks the flights of every key that has this ID. The caller holds the lock.
func (s *stripe) outdateAll(id keys.ID) {
	for key, r := range s.flights {
		if key.ID == id {
			r.began.dropped, r.asked.dropped = true, true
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
