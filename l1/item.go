package l1

import (
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value/heapsize"
)

// The parts of item.state.
const (
	readsMask = 1<<24 - 1 // Readers who race may count a little past maxReads.
	inMain    = 1 << 24
)

// maxReads is how many reads an item counts before its pool takes them. Further reads write
// nothing, so a hot item is read from any number of cores at full speed.
const maxReads = 7

// item is an entry with its key. Only state changes once readers can find it, apart from the
// links, which they do not use.
type item[E any] struct {
	id    keys.ID
	state atomic.Uint32
	cost  uint32 // In bytes.
	entry E

	older, newer *item[E]
}

// newItem returns an item for id, and the bytes that it takes. It copies the key's text, which may be
// a small part of a large string. A short text goes next to the item, so that a hit fetches both together.
func newItem[E any](id keys.ID) (*item[E], int64) {
	switch n := len(id.Text); {
	case n == 0 || n > 64:
		it := &item[E]{id: keys.ID{Hash: id.Hash, Text: strings.Clone(id.Text)}}
		return it, heapsize.Allocated(int64(unsafe.Sizeof(*it))) + heapsize.Allocated(int64(n))
	case n <= 16:
		return newItemWithText[E, [16]byte](id)
	case n <= 32:
		return newItemWithText[E, [32]byte](id)
	case n <= 48:
		return newItemWithText[E, [48]byte](id)
	default:
		return newItemWithText[E, [64]byte](id)
	}
}

// newItemWithText is newItem for a text that fits in an array of type Room.
func newItemWithText[E any, Room [16]byte | [32]byte | [48]byte | [64]byte](id keys.ID) (*item[E], int64) {
	both := new(struct {
		text Room
		item item[E]
	})
	text := unsafe.Slice(&both.text[0], len(both.text))
	both.item.id = keys.ID{Hash: id.Hash, Text: unsafe.String(&text[0], copy(text, id.Text))}
	return &both.item, heapsize.Allocated(int64(unsafe.Sizeof(*both)))
}

func (it *item[E]) countRead() {
	if it.state.Load()&readsMask < maxReads {
		it.state.Add(1)
	}
}

func (it *item[E]) reads() uint32 { return min(it.state.Load()&readsMask, maxReads) }

// setReads may lose a read that is counted at the same moment.
func (it *item[E]) setReads(n uint32) { it.state.Store(it.state.Load()&inMain | n) }

func (it *item[E]) isInMain() bool { return it.state.Load()&inMain != 0 }

// queue is a list of items in the order of their arrival. Unlike container/list, it allocates nothing.
type queue[E any] struct {
	oldest, newest *item[E]
	len            int
	bytes          int64
}

func (q *queue[E]) push(it *item[E]) {
	if it.older = q.newest; it.older == nil {
		q.oldest = it
	} else {
		it.older.newer = it
	}
	q.newest = it
	q.len++
	q.bytes += int64(it.cost)
}

func (q *queue[E]) remove(it *item[E]) {
	if it.older == nil {
		q.oldest = it.newer
	} else {
		it.older.newer = it.newer
	}
	if it.newer == nil {
		q.newest = it.older
	} else {
		it.newer.older = it.older
	}
	it.older, it.newer = nil, nil
	q.len--
	q.bytes -= int64(it.cost)
}

// rotate makes the oldest item the newest.
func (q *queue[E]) rotate() {
	it := q.oldest
	q.remove(it)
	q.push(it)
}
