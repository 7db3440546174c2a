package journal

import (
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// Kind says what an item asks of Redis.
type Kind uint8

// The kinds of item. Invalidating a key takes a Drop and an Add, because on a
// cluster the entry and the cache's filter are on different nodes, and either
// node may fail alone.
const (
	Drop  Kind = iota // Delete a key's entry.
	Add               // Add a key to the shared filter.
	Tag               // Invalidate a tag.
	Clear             // Invalidate the whole cache.

	kindCount = iota
)

// Item is one thing that Redis must be told.
type Item struct {
	Kind Kind
	Text string // The key's text or the tag's name. A Clear has none.
}

// ClearItem is the only item of the kind Clear.
var ClearItem = Item{Kind: Clear}

// Write stands for one call of [Journal.Add]. The same item may be added by
// several writes, and an acknowledgement counts only for the write that was sent.
type Write struct {
	journal *Journal
	seq     uint64 // Its place among the journal's writes, counting from 1.
	at      mono.Time
	// began is the round of the [Order] in which it was made. Its items stay in
	// the journal until they are sent in the round due or later.
	began, due uint64
	// invalidates is false if it only adds to the filter. No order matters then.
	invalidates bool

	attempted chan struct{} // Closed when the first attempt at delivery is over.
	delivered bool          // Whether that attempt succeeded. Set before attempted is closed.
	repeats   atomic.Bool   // Redis has acknowledged one of its items too early.
}

// EndFirstAttempt wakes the readers that are waiting for w, and leaves any of
// its undelivered items to be retried. It must be called exactly once.
func (w *Write) EndFirstAttempt(delivered bool) {
	if !delivered {
		// In this order, the round that is to deliver w is sure to find it.
		w.journal.markOverdue(w)
		if w.invalidates {
			w.journal.order.noteFailedWrite(w.journal)
		}
	}
	w.delivered = delivered
	close(w.attempted)
}

// Repeats reports whether w has to be sent again although Redis acknowledged it,
// because it may have overtaken a write of another cache.
func (w *Write) Repeats() bool { return w.repeats.Load() }

// Pending is an item to deliver, with the write on whose behalf it is sent.
type Pending struct {
	Item
	Write *Write
	// Effect, if not nil, says that only the item's announcement is left to send.
	Effect *Effect
	round  uint64 // It is sent in this round or a later one.
}

// Effect says that a server has applied an item, and that the other processes
// have not been told. To apply it again would remove what has been loaded since.
type Effect struct {
	On *History // That of the server which applied it. Another server may lack it.
	// Generations is what the announcement of a Tag or a Clear has to say.
	Generations string
	round       uint64 // The round in which it was applied.
}

// Pending pairs w with the items that it added, for the first attempt.
func (w *Write) Pending(items []Item) []Pending {
	pending := make([]Pending, len(items))
	for i, item := range items {
		pending[i] = Pending{Item: item, Write: w, round: w.began}
	}
	return pending
}
