package l1

import (
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/value"
)

// The parts of item.state. Readers who race may count past maxReads, so the count is
// at the top, where it can overflow into nothing else.
const (
	ownerMask  = 1<<23 - 1 // The number of its tenant.
	inMain     = 1 << 23
	readsShift = 24
)

// maxReads is how many reads an item counts before its pool takes them. Further reads write
// nothing, so a hot item is read from any number of cores at full speed.
const maxReads = 7

// item is the key of an entry, which follows it in memory. Only state changes once readers can
// find it, apart from the links, which they do not use.
type item struct {
	older, newer *item

	id    keys.ID
	state atomic.Uint32
	cost  uint32 // In bytes.
}

func (it *item) entry() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(it), unsafe.Sizeof(*it)) }

// A key's text of up to maxRoom bytes goes in front of its item, so that a hit fetches both
// together. The room for it is a multiple of roomStep.
const (
	roomStep = 16
	maxRoom  = 64
)

// layouts has the type of one allocation for each size of room: the room, the item and the entry.
type layouts [maxRoom/roomStep + 1]reflect.Type

func layoutsFor(entry reflect.Type) *layouts {
	var l layouts
	for i := range l {
		l[i] = reflect.StructOf([]reflect.StructField{
			{Name: "Room", Type: reflect.ArrayOf(i*roomStep, reflect.TypeFor[byte]())},
			{Name: "Item", Type: reflect.TypeFor[item]()},
			{Name: "Entry", Type: entry},
		})
	}
	return &l
}

// newItem returns an item with a copy of entry, and the bytes that it takes. It also copies
// the key's text, which may be a small part of a large string.
func (l *layouts) newItem(id keys.ID, entry unsafe.Pointer) (*item, int64) {
	var steps int
	var size int64
	if n := len(id.Data); n > maxRoom {
		id.Data, size = strings.Clone(id.Data), value.Allocated(int64(n))
	} else {
		steps = (n + roomStep - 1) / roomStep
	}
	whole := reflect.New(l[steps])
	to := whole.Elem().Field(2)
	to.Set(reflect.NewAt(to.Type(), entry).Elem())
	room := (*byte)(whole.UnsafePointer())
	if len(id.Data) <= maxRoom {
		id.Data = unsafe.String(room, copy(unsafe.Slice(room, steps*roomStep), id.Data))
	}
	it := (*item)(unsafe.Add(whole.UnsafePointer(), steps*roomStep))
	it.id = id
	return it, size + value.Allocated(int64(l[steps].Size()))
}

func (it *item) countRead() {
	if it.state.Load() < maxReads<<readsShift {
		it.state.Add(1 << readsShift)
	}
}

func (it *item) reads() uint32 { return min(it.state.Load()>>readsShift, maxReads) }

func (it *item) owner() uint32 { return it.state.Load() & ownerMask }

// setReads may lose a read that is counted at the same moment.
func (it *item) setReads(n uint32) {
	it.state.Store(it.state.Load()&(inMain|ownerMask) | n<<readsShift)
}

func (it *item) isInMain() bool { return it.state.Load()&inMain != 0 }

// queue is a list of items in the order of their arrival. Unlike container/list, it allocates nothing.
type queue struct {
	oldest, newest *item
	len            int
	bytes          int64
}

func (q *queue) push(it *item) {
	if it.older = q.newest; it.older == nil {
		q.oldest = it
	} else {
		it.older.newer = it
	}
	q.newest = it
	q.len++
	q.bytes += int64(it.cost)
}

func (q *queue) remove(it *item) {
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
func (q *queue) rotate() {
	it := q.oldest
	q.remove(it)
	q.push(it)
}
