package local

import (
	"maps"

	"github.com/tiercache/tiercache/internal/keys"
)

// Flight is a pointer to a load, which the table only compares.
type Flight any

// registration is a flight in the table. A flight that has been removed from the
// table is detached: nobody can join it, and its result does not reach L1.
type registration struct {
	flight Flight
	tick   uint64 // The tick at which the flight began.
}

// JoinOrStart calls choose with id's flight, or with nil if there is none that a
// caller may join. If choose returns a flight, that becomes the key's flight, and
// it must take began for its start.
//
// The key's lock is held meanwhile, so no flight of the key completes and no
// invalidation comes in between. So choose must be quick, and may only read t.
func (t *Tier) JoinOrStart(id keys.Identity, choose func(current Flight, began Moment) (started Flight)) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	current, now := s.flights[id], t.Now()
	// A flight from before a Clear or a gap may have read a row that has changed since.
	if current.tick < t.invalidations.trustedFrom.Load() {
		current.flight = nil
	}
	started := choose(current.flight, now)
	if started == nil {
		return
	}
	if s.flights == nil {
		s.flights = map[keys.Identity]registration{}
	}
	s.flights[id] = registration{started, now.Tick}
}

// Complete removes a flight from the table and puts e, unless it is nil, in L1.
// It does nothing if the flight is detached.
func (t *Tier) Complete(id keys.Identity, flight Flight, e *Entry) {
	s := t.stripe(id.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.flights[id].flight != flight {
		return
	}
	delete(s.flights, id)
	s.shrink()
	if e != nil {
		t.keep(id.ID, e)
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
