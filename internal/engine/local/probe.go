package local

import (
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Flights returns the number of flights in the table.
func (t *Tier) Flights() (count int) {
	for i := range t.stripes {
		s := &t.stripes[i]
		s.mu.Lock()
		for r := s.flights; r != nil; r = r.next {
			count++
		}
		s.mu.Unlock()
	}
	return count
}

// LeftForAny returns for how much longer the load of some key may read an old row.
func (l *Lag) LeftForAny() time.Duration {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.After(l.origin.Add(time.Duration(max(l.all, l.heard.Latest())))).Sub(mono.Now())
}
