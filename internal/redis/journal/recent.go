package journal

import (
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// recentWrites is what all of a cluster's masters have acknowledged lately, up to
// maxHistory items. When one master loses writes, those that came after them on
// the other masters have to be sent again too, as [Order] explains.
type recentWrites struct {
	mu        sync.Mutex
	writes    []recentWrite          // Oldest first.
	forgotten map[*Journal]mono.Time // When each journal's last forgotten item was acknowledged.
}

type recentWrite struct {
	acknowledged
	at mono.Time
}

func (r *recentWrites) record(j *Journal, item Item) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.writes) == maxHistory {
		r.forgetOldestLocked()
	}
	r.writes = append(r.writes, recentWrite{acknowledged{j, item}, mono.Now()})
}

func (r *recentWrites) forgetOldestLocked() {
	if r.forgotten == nil {
		r.forgotten = map[*Journal]mono.Time{}
	}
	r.forgotten[r.writes[0].journal] = r.writes[0].at
	r.writes[0] = recentWrite{}
	r.writes = r.writes[1:]
}

// forgetOld drops the items that are older than historySpan.
func (r *recentWrites) forgetOld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := mono.Now()
	for len(r.writes) > 0 && now.Sub(r.writes[0].at) > historySpan {
		r.forgetOldestLocked()
	}
	if len(r.writes) == 0 {
		r.writes = nil
	}
}

// after returns the items that may have followed a lost item of another cache.
func (r *recentWrites) after(lost loss) map[*Journal][]Item {
	follows := func(j *Journal, at mono.Time) bool {
		_, lostToo := lost.items[j]
		return at >= lost.since && (!lostToo || len(lost.items) > 1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	later := map[*Journal][]Item{}
	for _, w := range r.writes {
		if follows(w.journal, w.at) {
			later[w.journal] = append(later[w.journal], w.item)
		}
	}
	for j, at := range r.forgotten {
		if lost.bySuccessor && follows(j, at) {
			later[j] = []Item{ClearItem}
		}
	}
	return later
}
