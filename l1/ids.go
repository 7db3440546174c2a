package l1

import "github.com/tiercache/tiercache/internal/keys"

// IDs returns the key of each entry, in no order. It holds up the writes of every store in the Memory meanwhile.
func (s *Store) IDs() []keys.ID {
	if s.values.pool == nil {
		return nil
	}
	return append(s.values.ids(), s.absences.ids()...)
}

func (t *tenant) ids() (ids []keys.ID) {
	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, oldest := range []*item{p.window.oldest, p.main.oldest} {
		for it := oldest; it != nil && !t.account.closed; it = it.newer {
			if it.owner() == t.number {
				ids = append(ids, it.id)
			}
		}
	}
	return ids
}
