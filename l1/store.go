package l1

import (
	"reflect"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
)

// Stats is a snapshot of a cache's in-process tier.
type Stats struct {
	// Bytes is the estimated memory in use, and MaxBytes its limit. Both are
	// zero if the tier is disabled. If the cache shares a Memory, Bytes is its
	// own part and MaxBytes the limit of all.
	Bytes, MaxBytes int64
	// Entries is the number of values and absences held.
	Entries int
	// Evictions counts entries dropped to make room.
	Evictions uint64
}

// Store is how package tiered holds its entries. It is not for other callers. The entries
// have one type, and are passed by their addresses.
//
// A Get sees every Set and Delete that returned before it, unless the entry
// has since been evicted. Writes to one key must not run concurrently.
type Store struct {
	cfg              Config
	values, absences tenant // They have no pool if the store is disabled.
}

// NewStore is how package tiered makes a Store. It is not for other callers.
func NewStore(cfg Config, entry reflect.Type) (*Store, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	s := &Store{cfg: cfg}
	if !cfg.Disabled {
		layouts := layoutsFor(entry)
		s.values, s.absences = cfg.Memory.values.newTenant(layouts), cfg.Memory.absences.newTenant(layouts)
	}
	return s, nil
}

// TTL returns the configured TTL.
func (s *Store) TTL() time.Duration { return s.cfg.TTL }

// Enabled reports whether the store keeps anything.
func (s *Store) Enabled() bool { return s.values.pool != nil }

// Get returns the entry for id, which must not be modified, or nil.
func (s *Store) Get(id keys.ID) unsafe.Pointer {
	if s.values.pool == nil {
		return nil
	}
	if e := s.values.get(id); e != nil {
		return e
	}
	return s.absences.get(id)
}

// Set keeps a copy of the entry at e, which refers to extra bytes outside itself.
func (s *Store) Set(id keys.ID, e unsafe.Pointer, extra int64, absent bool) {
	if s.values.pool == nil {
		return
	}
	to, from := &s.values, &s.absences
	if absent {
		to, from = from, to
	}
	// A key is in one pool at most, since its row either exists or does not.
	to.set(id, e, extra)
	from.delete(id)
}

// Delete removes the entry for id.
func (s *Store) Delete(id keys.ID) {
	if s.values.pool != nil {
		s.values.delete(id)
		s.absences.delete(id)
	}
}

// Stats returns a snapshot of the store.
func (s *Store) Stats() Stats {
	if s.values.pool == nil {
		return Stats{}
	}
	values, absences := s.values.stats(), s.absences.stats()
	return Stats{
		Bytes:     values.Bytes + absences.Bytes,
		MaxBytes:  s.values.pool.budget + s.absences.pool.budget,
		Entries:   values.Entries + absences.Entries,
		Evictions: values.Evictions + absences.Evictions,
	}
}

// Close empties the store for good. It is safe beside every other call.
func (s *Store) Close() {
	if s.values.pool != nil {
		s.values.close()
		s.absences.close()
	}
}
