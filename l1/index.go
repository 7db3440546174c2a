package l1

import (
	"math/bits"
	"sync/atomic"
)

const (
	// shardBits is how many of a hash's top bits pick its table. One table grows at a time,
	// so no write has to move every item.
	shardBits = 6
	// bucketSlots makes a bucket the size of a cache line.
	bucketSlots = 7
	// indexBytes is what an item takes in a table that has just doubled.
	indexBytes = 26

	overflowShift = 8 * bucketSlots
	maxOverflow   = 0xff
	lowBits       = 0x0001010101010101 // The lowest bit of each slot's tag.
)

// index is a hash table whose readers take no lock and write nothing. Writers must take turns.
// It has at most one item for each hash, and leaves it to its callers to compare the keys.
type index struct {
	tables [1 << shardBits]atomic.Pointer[table]
	counts [1 << shardBits]int
}

// table has a power of two of buckets. An item is in the bucket that its hash picks, or if that
// was full, in the next that was not. It never moves, so a search cannot miss it.
type table []bucket

type bucket struct {
	// tags has a byte for each slot: zero if it is empty, and otherwise some bits of the item's
	// hash. So a search seldom looks at another key's item. The top byte counts the items
	// that overflowed from this bucket, and sticks once it has reached maxOverflow.
	tags  atomic.Uint64
	slots [bucketSlots]atomic.Pointer[item]
}

func shardOf(hash uint64) uint64 { return hash >> (64 - shardBits) }

func tagOf(hash uint64) uint64 { return hash>>48&0x7f | 0x80 }

// slotsWith sets the top bit of each byte of tags that equals tag, and perhaps of some later bytes.
func slotsWith(tags, tag uint64) uint64 {
	differences := tags ^ tag*lowBits
	return (differences - lowBits) &^ differences & (lowBits << 7)
}

func (x *index) find(hash uint64) *item {
	shard := x.tables[shardOf(hash)].Load()
	if shard == nil {
		return nil
	}
	t := *shard
	for i := range uint64(len(t)) {
		b := t.at(hash + i)
		tags := b.tags.Load()
		for matches := slotsWith(tags, tagOf(hash)); matches != 0; matches &= matches - 1 {
			if it := b.slots[bits.TrailingZeros64(matches)/8].Load(); it != nil && it.id.Hash == hash {
				return it
			}
		}
		if tags>>overflowShift == 0 {
			break
		}
	}
	return nil
}

// add adds an item whose hash no other has.
func (x *index) add(it *item) {
	n := shardOf(it.id.Hash)
	x.counts[n]++
	x.resize(n).add(it)
}

// replace puts an item in the place of one with the same hash.
func (x *index) replace(old, it *item) {
	t := *x.tables[shardOf(old.id.Hash)].Load()
	distance, slot := t.locate(old)
	t.at(old.id.Hash + distance).slots[slot].Store(it)
}

func (x *index) remove(it *item) {
	n := shardOf(it.id.Hash)
	t := *x.tables[n].Load()
	distance, slot := t.locate(it)
	b := t.at(it.id.Hash + distance)
	b.tags.And(^(0xff << (8 * slot)))
	b.slots[slot].Store(nil)
	for i := range distance {
		t.at(it.id.Hash + i).countOverflow(-1)
	}
	x.counts[n]--
	x.resize(n)
}

func (x *index) clear() {
	for n := range x.tables {
		x.tables[n].Store(nil)
		x.counts[n] = 0
	}
}

// resize returns a shard's table. If that is over 5/7 or under 1/7 full, it first copies the
// items to another, since readers may still be using the old one.
func (x *index) resize(n uint64) table {
	var old table
	if shard := x.tables[n].Load(); shard != nil {
		old = *shard
	}
	size := len(old)
	switch {
	case x.counts[n] > 5*size:
		size = max(2*size, 1)
	case x.counts[n] < size && size > 1:
		size /= 2
	default:
		return old
	}
	t := make(table, size)
	for i := range old {
		for slot := range bucketSlots {
			if it := old[i].slots[slot].Load(); it != nil {
				t.add(it)
			}
		}
	}
	x.tables[n].Store(&t)
	return t
}

func (t table) at(i uint64) *bucket { return &t[i&uint64(len(t)-1)] }

func (t table) add(it *item) {
	for i := it.id.Hash; ; i++ {
		b := t.at(i)
		if empty := slotsWith(b.tags.Load(), 0); empty != 0 {
			slot := bits.TrailingZeros64(empty) / 8
			b.slots[slot].Store(it)
			b.tags.Or(tagOf(it.id.Hash) << (8 * slot))
			return
		}
		b.countOverflow(1)
	}
}

// locate returns how many buckets an item of the table has overflowed, and its slot.
func (t table) locate(it *item) (distance uint64, slot int) {
	for ; ; distance++ {
		b := t.at(it.id.Hash + distance)
		for slot := range bucketSlots {
			if b.slots[slot].Load() == it {
				return distance, slot
			}
		}
	}
}

func (b *bucket) countOverflow(change int64) {
	if b.tags.Load()>>overflowShift != maxOverflow {
		b.tags.Add(uint64(change << overflowShift))
	}
}
