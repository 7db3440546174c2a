package l2

import (
	"slices"
	"sort"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// maxStored is the most keys that a storedLog has.
const maxStored = 100_000

// storedLog has the keys whose entries this store has lately written. An outbox invalidates
// them if its database may have lost the commits from which they were loaded.
type storedLog struct {
	mu   sync.Mutex
	keys []storedKey // The oldest is first.
	// overflows has the last time at which a key of each cache found no room.
	overflows map[string]mono.Time
}

type storedKey struct {
	cache, key string
	at         mono.Time
}

// noteStored tells the outboxes, if there are any, that entries are about to be written.
func (ns *namespace) noteStored(states ...*seam.KeyState) {
	for _, link := range ns.outboxes.all() {
		link.stored.add(ns.name, states)
	}
}

func (l *storedLog) add(cache string, states []*seam.KeyState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := mono.Now()
	if len(l.keys)+len(states) > maxStored {
		l.overflows[cache] = now
		return
	}
	for _, state := range states {
		l.keys = append(l.keys, storedKey{cache, state.Key, now})
	}
}

func (l *storedLog) firstSince(t mono.Time) int {
	return sort.Search(len(l.keys), func(i int) bool { return l.keys[i].at >= t })
}

func (l *storedLog) since(t mono.Time) map[string]seam.Change {
	l.mu.Lock()
	defer l.mu.Unlock()
	changes := map[string]seam.Change{}
	for _, k := range l.keys[l.firstSince(t):] {
		changes[k.cache] = seam.Change{Keys: append(changes[k.cache].Keys, k.key)}
	}
	for cache, at := range l.overflows {
		if at >= t {
			changes[cache] = seam.Change{All: true}
		}
	}
	return changes
}

func (l *storedLog) forgetBefore(t mono.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = slices.Delete(l.keys, 0, l.firstSince(t))
}
