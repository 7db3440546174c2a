package audit

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

const (
	// usualLag is the most that an outbox lags while it keeps up.
	usualLag = time.Second
	// maxExcused is how long an outbox's trouble holds back verdicts. It is enough for an
	// UPDATE of a million rows. An outbox that stays broken must not hide what it leaves wrong.
	maxExcused = 5 * time.Minute
)

// OutboxTrouble remembers for how long an outbox has been behind or failing. The zero value
// is ready, and it is safe for concurrent use.
type OutboxTrouble struct {
	mu           sync.Mutex
	lasting      bool
	excusedUntil mono.Time
}

// Excuses reports whether an invalidation that has not come may still be on its way through
// the outbox. Its statistics are nil if none is running.
func (o *OutboxTrouble) Excuses(s *seam.OutboxStats) bool {
	troubled := s != nil && (s.Lag > usualLag || s.Problem != "")
	o.mu.Lock()
	defer o.mu.Unlock()
	if troubled && !o.lasting {
		o.excusedUntil = mono.Now().Add(maxExcused)
	}
	o.lasting = troubled
	return troubled && mono.Now() < o.excusedUntil
}
