package journal

import (
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// largeMap is the size above which an emptied map is thrown away, since a Go
	// map never gives its memory back.
	largeMap = 4096
	// maxExtra is the most invalidations that Extend lets a journal hold past its limit.
	maxExtra = 1_000_000
)

// Journal holds one cache's items from before they are sent until Redis has
// acknowledged them. While it holds an item, the entries which
// that item would remove must not be read from Redis. The zero value is empty.
type Journal struct {
	// counts has the number of items of each kind. It is written under mu, and
	// read without it, so that a read costs no lock while the journal is empty.
	counts   [kindCount]atomic.Int64
	progress task.Broadcast // Notified after each acknowledgement.

	mu        sync.Mutex
	items     map[Item]itemState
	peak      int    // The most items that the current map has held.
	seq       uint64 // The sequence number of the last write.
	overflows uint64
	// overdueSeq is the sequence number of the last write that needs more than
	// its first attempt.
	overdueSeq uint64
	extra      int // What Extend has added to the limit.
}

// itemState describes the undelivered writes of one item. The journal keeps an
// item once however often it is written, because one delivery serves them all.
type itemState struct {
	latest *Write
	oldest position // No undelivered write of the item is older than this.
	effect *Effect  // Set while latest is applied but not announced.
}

// position is a write's sequence number and time.
type position struct {
	seq uint64
	at  mono.Time
}

// Add puts items in the journal, as one write. The caller must call
// EndFirstAttempt on the result, or readers of these items would wait for ever.
func (j *Journal) Add(items []Item) *Write {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.items == nil {
		j.items = map[Item]itemState{}
	}
	w := j.newWriteLocked()
	for _, item := range items {
		state, known := j.items[item]
		if !known {
			state.oldest = position{w.seq, w.at}
			j.counts[item.Kind].Add(1)
		}
		state.latest, state.effect = w, nil
		j.items[item] = state
	}
	j.peak = max(j.peak, len(j.items))
	return w
}

func (j *Journal) newWriteLocked() *Write {
	j.seq++
	return &Write{journal: j, seq: j.seq, at: mono.Now(), attempted: make(chan struct{})}
}

func (j *Journal) markOverdue(w *Write) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.overdueSeq = max(j.overdueSeq, w.seq)
}

// Remove takes out an item that Redis has acknowledged, and reports whether it
// did. An item that was written again after p.Write stays: between the two
// writes, another process may have stored a value that the second must remove.
func (j *Journal) Remove(p Pending) bool {
	defer j.progress.Notify()
	j.mu.Lock()
	defer j.mu.Unlock()
	state, known := j.items[p.Item]
	switch {
	case !known:
		return false
	case state.latest != p.Write:
		state.deliveredUpTo(p.Write)
		j.items[p.Item] = state
		return false
	}
	delete(j.items, p.Item)
	j.counts[p.Kind].Add(-1)
	if len(j.items) == 0 {
		j.extra = 0
		if j.peak > largeMap {
			j.items, j.peak = nil, 0
		}
	}
	return true
}

// deliveredUpTo notes that the item's writes up to w are delivered. The journal
// does not know which came next, so it assumes the earliest possible.
func (s *itemState) deliveredUpTo(w *Write) {
	if s.oldest.seq <= w.seq {
		s.oldest = position{w.seq + 1, w.at}
	}
}

// Extend lets the journal hold n more invalidations than its limit, until it is
// empty or Collapse finds Redis down. It is for one large write that a short
// stall has interrupted, which says nothing about how long Redis will be away.
func (j *Journal) Extend(n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.extra = min(j.extra+n, maxExtra)
}

// Collapse replaces the items with one Clear if they amount to more than limit
// invalidations, and reports whether it did. That bounds the journal's memory
// without losing an invalidation.
func (j *Journal) Collapse(limit int, redisIsDown bool) bool {
	if j.invalidations() <= limit {
		return false
	}
	w := j.replaceWithClear(limit, redisIsDown)
	if w == nil {
		return false
	}
	w.EndFirstAttempt(false)
	return true
}

// replaceWithClear returns the write of the Clear, or nil if the items may stay.
func (j *Journal) replaceWithClear(limit int, redisIsDown bool) *Write {
	j.mu.Lock()
	defer j.mu.Unlock()
	if redisIsDown {
		j.extra = 0
	}
	if j.invalidations()-j.extra <= limit {
		return nil
	}
	w := j.newWriteLocked()
	// The Clear takes the place of the oldest write, so Flush goes on waiting.
	clearState := itemState{latest: w}
	clearState.oldest, _ = j.oldestLocked()
	j.items = map[Item]itemState{ClearItem: clearState}
	// Readers look at the counts without the lock. The Clear is counted first,
	// so that they never see an empty journal.
	j.counts[Clear].Store(1)
	for _, kind := range []Kind{Drop, Add, Tag} {
		j.counts[kind].Store(0)
	}
	j.overflows++
	j.extra = 0
	return w
}

// invalidations counts keys and tags. A key's Drop and Add count as one.
func (j *Journal) invalidations() int {
	return int(max(j.counts[Drop].Load(), j.counts[Add].Load()) + j.counts[Tag].Load())
}

// Latest returns the last write of item, or nil if the journal does not hold it.
func (j *Journal) Latest(item Item) *Write {
	if j.counts[item.Kind].Load() == 0 {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.items[item].latest
}

// Holds reports whether item is undelivered.
func (j *Journal) Holds(item Item) bool { return j.Latest(item) != nil }

// HoldsTags reports whether any tag is undelivered.
func (j *Journal) HoldsTags() bool { return j.counts[Tag].Load() > 0 }

// Overdue returns the items that are to be sent again. It leaves out
// those for which their writer's first attempt may be enough.
func (j *Journal) Overdue() []Pending {
	j.mu.Lock()
	defer j.mu.Unlock()
	var list []Pending
	for item, state := range j.items {
		if state.oldest.seq <= j.overdueSeq {
			list = append(list, Pending{Item: item, Write: state.latest, Effect: state.effect})
		}
	}
	return list
}

// SetEffect notes what sending p has done short of delivering it, and returns
// what is left to send. A nil effect has the item applied again.
func (j *Journal) SetEffect(p Pending, effect *Effect) Pending {
	p.Effect = effect
	j.mu.Lock()
	defer j.mu.Unlock()
	if state := j.items[p.Item]; state.latest == p.Write {
		state.effect = effect
		j.items[p.Item] = state
	}
	return p
}

// Additions returns the hashes of the keys that the shared filter still lacks.
func (j *Journal) Additions() []uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	var hashes []uint64
	for item := range j.items {
		if item.Kind == Add {
			hashes = append(hashes, format.Hash(item.Text))
		}
	}
	return hashes
}

// oldestLocked returns the position of the oldest undelivered write, if there is one.
func (j *Journal) oldestLocked() (oldest position, found bool) {
	for _, state := range j.items {
		if !found || state.oldest.seq < oldest.seq {
			oldest, found = state.oldest, true
		}
	}
	return oldest, found
}
