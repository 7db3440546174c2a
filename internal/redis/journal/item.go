package journal

import (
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

	attempted chan struct{} // Closed when the first attempt at delivery is over.
	delivered bool          // Whether that attempt succeeded. Set before attempted is closed.
}

// EndFirstAttempt wakes the readers that are waiting for w, and leaves any of
// its undelivered items to be retried. It must be called exactly once.
func (w *Write) EndFirstAttempt(delivered bool) {
	if !delivered {
		w.journal.markOverdue(w)
	}
	w.delivered = delivered
	close(w.attempted)
}

// Pending is an item to deliver, with the write on whose behalf it is sent.
type Pending struct {
	Item
	Write *Write
	// Effect, if not nil, says that only the item's announcement is left to send.
	Effect *Effect
}

// Effect says that a server has applied an item, and that the other processes
// have not been told. To apply it again would remove what has been loaded since.
type Effect struct {
	On *History // That of the server which applied it. Another server may lack it.
	// Generations is what the announcement of a Tag or a Clear has to say.
	Generations string
}

// Pending pairs w with the items that it added, for the first attempt.
func (w *Write) Pending(items []Item) []Pending {
	pending := make([]Pending, len(items))
	for i, item := range items {
		pending[i] = Pending{Item: item, Write: w}
	}
	return pending
}
