package load

import (
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// absenceQuota counts the absences that this cache may still have in Redis, so
// that a flood of unknown keys cannot fill it.
type absenceQuota struct {
	limit int

	mu       sync.Mutex
	expiries []mono.Time // They are nearly in order, since all absences live equally long.
}

// take reports whether there is room for one more, which Redis keeps until expiry.
func (q *absenceQuota) take(expiry mono.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for now := mono.Now(); len(q.expiries) > 0 && q.expiries[0] < now; {
		q.expiries = q.expiries[1:]
	}
	if len(q.expiries) >= q.limit {
		return false
	}
	q.expiries = append(q.expiries, expiry)
	return true
}
