package journal

import (
	"context"

	"github.com/tiercache/tiercache/internal/redis/format"
)

// Await reports whether Redis has every write of item that was made before the
// call, so that what the item covers may be read from Redis.
//
// If the item is on its way for the first time, Await waits for the outcome. On
// a healthy Redis that takes one round trip, which costs less than a load.
func (j *Journal) Await(ctx context.Context, item Item) bool {
	if w := j.Latest(item); w != nil {
		select {
		case <-w.attempted:
		case <-ctx.Done():
			return false
		}
		if w.delivered {
			return true
		}
		if j.Holds(item) {
			return false
		}
	}
	// An item also leaves the journal when Collapse replaces it with a Clear.
	return item == ClearItem || j.Await(ctx, ClearItem)
}

// AwaitTags is Await for each of an entry's tags.
func (j *Journal) AwaitTags(ctx context.Context, tags []uint64) bool {
	if len(tags) == 0 {
		return true
	}
	if j.counts[Tag].Load() == 0 {
		return j.Await(ctx, ClearItem)
	}
	for _, tag := range tags {
		if !j.Await(ctx, Item{Tag, format.TagName(tag)}) {
			return false
		}
	}
	return true
}

// LastSeq returns the sequence number of the last write, for AwaitDelivery.
func (j *Journal) LastSeq() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.seq
}

// AwaitDelivery waits, through any number of retries, until every write up to
// the sequence number seq is delivered. It reports false if ctx ends first.
// Later writes do not hold it up.
func (j *Journal) AwaitDelivery(ctx context.Context, seq uint64) bool {
	var awaited Item
	for {
		progress := j.progress.Next()
		var found bool
		awaited, found = j.findUndelivered(seq, awaited)
		if !found {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
}

// findUndelivered returns an item that has an undelivered write up to seq. It
// tries likely first, so that a waiter does not search a long journal after
// every acknowledgement.
func (j *Journal) findUndelivered(seq uint64, likely Item) (Item, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if state, known := j.items[likely]; known && state.oldest.seq <= seq {
		return likely, true
	}
	for item, state := range j.items {
		if state.oldest.seq <= seq {
			return item, true
		}
	}
	return Item{}, false
}
