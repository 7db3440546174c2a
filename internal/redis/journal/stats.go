package journal

import (
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Stats is a snapshot of a journal.
type Stats struct {
	Depth     int           // Undelivered keys and tags, plus one for a Clear.
	Age       time.Duration // The age of the oldest undelivered write.
	Overflows uint64        // How often Collapse has replaced the items.
}

// Stats returns a snapshot of the journal.
func (j *Journal) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	stats := Stats{Depth: j.invalidations() + int(j.counts[Clear].Load()), Overflows: j.overflows}
	if oldest, found := j.oldestLocked(); found {
		stats.Age = mono.Now().Sub(oldest.at)
	}
	return stats
}

// Describe says what is undelivered, as in "2 invalidations and 1 Clear". It
// returns "" for an empty journal.
func (j *Journal) Describe() string {
	var parts []string
	if n := j.invalidations(); n == 1 {
		parts = append(parts, "1 invalidation")
	} else if n > 1 {
		parts = append(parts, fmt.Sprintf("%d invalidations", n))
	}
	if j.Holds(ClearItem) {
		parts = append(parts, "1 Clear")
	}
	return strings.Join(parts, " and ")
}
