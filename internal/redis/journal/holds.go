package journal

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// Holds is the writes to one cache that this process has read from an outbox, and that
// another process is to deliver. As with a [Journal], the entries which they would remove
// must not be read from Redis. Each has the position in the outbox that ends it.
// The zero value is empty.
type Holds struct {
	count atomic.Int64 // The size of items. It lets a read take no lock while there are none.

	mu    sync.RWMutex
	items map[Item]int64
}

// Add holds items until position is released. If that makes more than limit, the
// whole cache is held in their place.
func (h *Holds) Add(items []Item, position int64, limit int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.items == nil {
		h.items = map[Item]int64{}
	}
	for _, item := range items {
		h.items[item] = max(h.items[item], position)
	}
	if len(h.items) > limit {
		for _, held := range h.items {
			position = max(position, held)
		}
		h.items = map[Item]int64{ClearItem: position}
	}
	h.count.Store(int64(len(h.items)))
}

// Release ends the holds up to position.
func (h *Holds) Release(position int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.items, func(_ Item, held int64) bool { return held <= position })
	if len(h.items) == 0 {
		h.items = nil // A Go map never gives its memory back.
	}
	h.count.Store(int64(len(h.items)))
}

// Empty reports whether nothing is held.
func (h *Holds) Empty() bool { return h.count.Load() == 0 }

// Covers reports whether item is held, or the whole cache.
func (h *Holds) Covers(item Item) bool {
	if h.Empty() {
		return false
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	_, held := h.items[item]
	_, allHeld := h.items[ClearItem]
	return held || allHeld
}

// Additions returns the hashes of the held keys, which the shared filter may lack.
func (h *Holds) Additions() []uint64 {
	h.mu.RLock()
	defer h.mu.RUnlock()
	var hashes []uint64
	for item := range h.items {
		if item.Kind == Drop {
			hashes = append(hashes, format.Hash(item.Text))
		}
	}
	return hashes
}
