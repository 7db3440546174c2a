package load

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/keys"
)

// maxGoodKeys is how many keys are kept for rechecks. One would not be enough, since
// its row may be changed to something that the loader cannot read.
const maxGoodKeys = 4

// goodKey is a key for which the cache's own loader found a row. An absence would not
// do: a loader may turn a key down without asking the database.
type goodKey struct {
	miss   Miss
	values context.Context // Those of the key's own read, such as its tenant.
	drops  uint64          // If Tier.Drops has moved from this, the row may have changed.
}

// goodKeys holds the latest good keys. It is safe for concurrent use.
type goodKeys struct {
	mu   sync.Mutex
	list []goodKey // The most trusted comes first.
}

func (g *goodKeys) empty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.list) == 0
}

func (g *goodKeys) add(good []goodKey) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, key := range good {
		others := slices.DeleteFunc(g.list, func(other goodKey) bool { return other.miss.ID == key.miss.ID })
		g.list = slices.Insert(others[:min(len(others), maxGoodKeys-1)], 0, key)
	}
}

// choose returns the most trusted key that is not suspect, or else the most trusted of
// all. There must be one.
func (g *goodKeys) choose(suspect func(goodKey) bool) goodKey {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.IndexFunc(g.list, func(key goodKey) bool { return !suspect(key) })
	return g.list[max(i, 0)]
}

// demote has the other keys tried before id, whose recheck has failed. It stays in the
// list, because the database may have been at fault.
func (g *goodKeys) demote(id keys.Identity) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if i := slices.IndexFunc(g.list, func(key goodKey) bool { return key.miss.ID == id }); i >= 0 {
		key := g.list[i]
		g.list = append(slices.Delete(g.list, i, i+1), key)
	}
}
