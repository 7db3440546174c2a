package local

import "github.com/tiercache/tiercache/internal/keys"

// Registration is a flight's place in the table. It is a part of the flight, so that the table
// allocates nothing. The lock of its key's stripe guards it.
//
// A flight that has been removed from the table is detached: nobody can join it, and its result
// does not reach L1.
//
// An invalidation outdates only what a flight has asked Redis or the loader so far. So callers
// may go on joining one that has yet to settle on its answer, since it will ask again.
type Registration struct {
	// These are set before the flight is registered, and never change.
	Flight any
	ID     keys.Identity

	next    *Registration // In its stripe.
	inTable bool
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
func (t *Tier) JoinOrStart(id keys.Identity, choose func(current *Registration, standing FlightStanding, began Moment) (started *Registration)) {
	s := t.lock(id.ID)
	defer s.mu.Unlock()

	r, standing, now := s.flights, Current, t.Now()
	for r != nil && r.ID != id {
		r = r.next
	}
	switch {
	case r == nil:
	case r.settled && t.isOutdated(r.asked):
		standing = Outdated
	case !r.settled && t.isOutdated(r.began):
		standing = Overtaken
	}
	started := choose(r, standing, now)
	if started == nil {
		return
	}
	started.began = since{tick: now.Tick}
	if started != r {
		s.detach(r)
		started.asked, started.inTable = started.began, true
		started.next, s.flights = s.flights, started
	}
}

// BeginLookup says that a flight is about to ask Redis. It reports whether callers can still
// join the flight, which must then pass any entry by TakeLookup.
func (t *Tier) BeginLookup(r *Registration) (joinable bool) {
	defer t.lock(r.ID.ID).mu.Unlock()
	r.asked, r.settled = since{tick: t.invalidations.tick.Load()}, false
	return r.inTable
}

// BeginLoad says that a flight is about to call the loader. A caller's own function may hold
// what was read before it was given, so its row counts as read when the flight began.
func (t *Tier) BeginLoad(r *Registration, callersOwn bool) {
	defer t.lock(r.ID.ID).mu.Unlock()
	r.asked, r.settled = since{tick: t.invalidations.tick.Load()}, true
	if callersOwn {
		r.asked = r.began
	}
}

// TakeLookup settles a flight on what Redis has answered. It reports false instead after an
// invalidation, since a caller may have joined the flight since.
func (t *Tier) TakeLookup(r *Registration) (taken bool) {
	defer t.lock(r.ID.ID).mu.Unlock()
	r.settled = r.inTable && !t.isOutdated(r.asked)
	return r.settled
}

// Complete removes a flight from the table and puts e, unless it is nil or the key has been
// invalidated, in L1. It does nothing if the flight is detached.
func (t *Tier) Complete(r *Registration, e *Entry) {
	s := t.lock(r.ID.ID)
	defer s.mu.Unlock()
	if r.inTable && e != nil && !r.asked.dropped {
		t.keep(r.ID.ID, e)
	}
	s.detach(r)
}

// Detach keeps the result of any flight that has begun from replacing a value that is being set.
func (t *Tier) Detach(id keys.ID) {
	s := t.lock(id)
	defer s.mu.Unlock()
	s.detachAll(id)
}

// outdateAll marks the flights of every key that has this ID. The caller holds the lock.
func (s *stripe) outdateAll(id keys.ID) {
	for r := s.flights; r != nil; r = r.next {
		if r.ID.ID == id {
			r.began.dropped, r.asked.dropped = true, true
		}
	}
}

// detachAll removes the flights of every key that has this ID. The caller holds the lock.
func (s *stripe) detachAll(id keys.ID) {
	s.detachIf(func(r *Registration) bool { return r.ID.ID == id })
}

// detach removes a flight, which may be nil or detached. The caller holds the lock.
func (s *stripe) detach(flight *Registration) {
	s.detachIf(func(r *Registration) bool { return r == flight })
}

func (s *stripe) detachIf(chosen func(*Registration) bool) {
	for link := &s.flights; *link != nil; {
		if r := *link; chosen(r) {
			*link, r.next, r.inTable = r.next, nil, false
		} else {
			link = &r.next
		}
	}
}
