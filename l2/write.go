package l2

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// writeChunk is the most keys or tags that a write sends at a time. A key takes
// two ops, so a chunk fills one round trip.
const writeChunk = transport.MaxTripOps / 2

// write makes a change to the named cache, for a caller that has no typed one.
func (r *registry) write(ctx context.Context, cache string, change seam.Change) error {
	ns, err := r.getOrCreate(cache)
	if err != nil {
		return err
	}
	_, err = ns.write(ctx, change)
	return err
}

// write makes a change, whoever asked for it: a cache, a job or an outbox.
func (ns *namespace) write(ctx context.Context, change seam.Change) (delivered bool, err error) {
	change = ns.caches.inEverySpelling(change)
	w := ns.newWriteCall(ctx, change.Len())
	for part := range change.Parts(writeChunk) {
		ns.seizes.noteInvalidation(part.Keys)
		w.write(part)
	}
	return w.result()
}

// itemsOf returns what Redis has to be told of a change.
func itemsOf(change seam.Change) []journal.Item {
	if change.All {
		return []journal.Item{journal.ClearItem}
	}
	items := make([]journal.Item, 0, 2*len(change.Keys)+len(change.Tags))
	for _, key := range change.Keys {
		items = append(items, addItem(key), dropItem(key)) // The key may be a new row, which the filter must not hide.
	}
	for _, tag := range change.Tags {
		items = append(items, tagItem(tag))
	}
	return items
}

func addItem(key string) journal.Item { return journal.Item{Kind: journal.Add, Text: key} }

func dropItem(key string) journal.Item { return journal.Item{Kind: journal.Drop, Text: key} }

func tagItem(tag uint64) journal.Item {
	return journal.Item{Kind: journal.Tag, Text: format.TagName(tag)}
}

// writeCall carries out one call's writes, chunk by chunk.
type writeCall struct {
	ns   *namespace
	ctx  context.Context
	size int // How many keys or tags the call has.
	// deferred says that a chunk was left in the journal. The later chunks are
	// then not sent either, so that the call waits for one Timeout at most.
	deferred bool
}

func (ns *namespace) newWriteCall(ctx context.Context, size int) writeCall {
	if ctx.Err() != nil {
		// The caller's transaction has committed, whatever became of its request.
		ctx = context.WithoutCancel(ctx)
	}
	return writeCall{ns: ns, ctx: ctx, size: size}
}

// write is the write path. The items go into the journal, then the caches of
// this process drop their copies, then Redis is told, and only then do the items
// leave the journal. So a reader here that finds no copy either finds the write
// in the journal, or finds it applied in Redis.
func (w *writeCall) write(change seam.Change) {
	items := itemsOf(change)
	write := w.ns.journal.Add(items)
	w.ns.caches.apply(change)
	delivered := w.maySend() && w.ns.deliver(w.ctx, write.Pending(items))
	w.endFirstAttempt(write, delivered)
}

// maySend reports whether to make a first attempt at delivery. A store that has
// just been made first waits for its connection.
func (w *writeCall) maySend() bool {
	return !w.deferred && (w.ns.transport.Bypassed() || w.ns.firstContact.wait(w.ctx))
}

func (w *writeCall) endFirstAttempt(write *journal.Write, delivered bool) {
	write.EndFirstAttempt(delivered)
	if !delivered && !w.deferred {
		w.deferred = true
		if w.size > writeChunk {
			w.ns.journal.Extend(w.size)
		}
	}
	if !delivered {
		w.ns.deferToJournal()
	}
}

// deferToJournal leaves what is still in the journal to the redelivery loop.
func (ns *namespace) deferToJournal() {
	ns.boundJournal()
	if !ns.backingOff.Load() { // One more failure is no reason to send every journal sooner.
		ns.deliverNow.Raise()
	}
}

// result looks for a closed store only now that the write is in the journal. So
// an undelivered write is either reported here or seen by Close.
func (w *writeCall) result() (delivered bool, err error) {
	if w.deferred && w.ns.closed.Load() {
		return false, seam.ErrStoreClosed
	}
	return !w.deferred, nil
}
