package journal

import (
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// historySpan is how far back a history reaches from its last write.
	historySpan = time.Minute
	// maxHistory is the most items in a history. An invalidated key is two items.
	maxHistory = 200_000
	// maxSegment is the most items in a segment. A history forgets whole
	// segments, so a full one loses only a small part at a time.
	maxSegment = maxHistory / 50
)

// History is what one incarnation of a master has acknowledged lately. The
// replica that takes over from it may lack some of that. The zero value is an
// empty history.
//
// Redis does not say at which replication offset a write was made. So the items
// are grouped into segments, and each segment is labelled with an offset that
// the master reported after it had acknowledged all of them.
type History struct {
	mu       sync.Mutex
	stream   string         // The master's replication ID, in which the offsets count.
	open     []acknowledged // The items since the last cut.
	segments []segment      // Oldest first.
	size     int            // The items in open and in segments.
	journals map[*Journal]bool
	replayed bool
}

// acknowledged is an item, with the journal that it goes back to in a replay.
type acknowledged struct {
	journal *Journal
	item    Item
}

// segment is the items that were acknowledged between two cuts.
type segment struct {
	items     []acknowledged
	cutAt     mono.Time
	sealed    bool
	offset    int64 // Once sealed: a replica that has reached this offset has the items.
	forgotten bool  // The items were dropped, to bound the history.
}

// Record notes that the master has acknowledged an item of j. It reports false
// if the history has already been replayed. No replay would then carry the item
// to the new master, so it has to stay in its journal.
func (h *History) Record(j *Journal, item Item) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replayed {
		return false
	}
	if !h.journals[j] {
		if h.journals == nil {
			h.journals = map[*Journal]bool{}
		}
		h.journals[j] = true
	}
	h.open = append(h.open, acknowledged{j, item})
	h.size++
	if h.size > maxHistory || len(h.open) == maxSegment {
		h.cutLocked()
	}
	return true
}

// Cut ends the open segment. Call it just before asking the master for its offset.
func (h *History) Cut() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cutLocked()
}

func (h *History) cutLocked() {
	if len(h.open) > 0 {
		h.segments = append(h.segments, segment{items: h.open, cutAt: mono.Now()})
		h.open = nil
	}
	h.forgetOldestLocked()
}

// forgetOldestLocked drops the items that are beyond maxHistory or historySpan.
// The newest forgotten segment stays in the list without its items, because its
// offset tells whether a successor lacks something that was forgotten.
func (h *History) forgetOldestLocked() {
	if len(h.segments) == 0 {
		return
	}
	// Age is measured from the last write, not from now. Otherwise a long
	// outage would erase the writes that came just before it.
	lastWrite := h.segments[len(h.segments)-1].cutAt
	newestForgotten := 0
	for i := range h.segments {
		seg := &h.segments[i]
		if !seg.forgotten && h.size <= maxHistory && lastWrite.Sub(seg.cutAt) <= historySpan {
			break
		}
		h.size -= len(seg.items)
		seg.items, seg.forgotten = nil, true
		newestForgotten = i
	}
	h.segments = slices.Delete(h.segments, 0, newestForgotten)
}

// Seal takes in the master's replication ID and offset, and when they were
// asked for. The offset covers only the segments that were cut before then.
func (h *History) Seal(stream string, offset int64, asked mono.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stream = stream
	for i := range h.segments {
		seg := &h.segments[i]
		if !seg.sealed && seg.cutAt <= asked {
			seg.sealed, seg.offset = true, offset
		}
	}
}

// end empties the history for good, and returns what next may lack.
func (h *History) end(next Promotion) map[*Journal][]Item {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.replayed = true
	// Offsets can be compared only if next was a replica of this very master.
	// Otherwise everything that is remembered is sent again.
	lost, bySuccessor := map[*Journal][]Item{}, next.Stream == h.stream
	replicated := func(seg segment) bool { return bySuccessor && seg.sealed && seg.offset < next.ForkOffset }

	for _, seg := range append(h.segments, segment{items: h.open}) {
		if replicated(seg) {
			continue
		}
		for _, a := range seg.items {
			lost[a.journal] = append(lost[a.journal], a.item)
		}
	}
	if bySuccessor && len(h.segments) > 0 && h.segments[0].forgotten && !replicated(h.segments[0]) {
		// The new master lacks items that are no longer known. Only a Clear of
		// every cache that ever wrote here is sure to cover them.
		for j := range h.journals {
			lost[j] = []Item{ClearItem}
		}
	}
	h.open, h.segments = nil, nil
	return lost
}
