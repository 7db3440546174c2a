package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
)

// reconnectPause is the time between two attempts at a delivery.
const reconnectPause = 5 * time.Millisecond

var errAbandoned = errors.New("nobody is waiting any more")

// syncWorker makes the rounds of Sync. A round takes the first of three ways that is open:
//
//   - It asks the relay's process to deliver the rows. If each writer delivered them, each would
//     send those of all the others too, and a write would cost a load for every process.
//   - It delivers the rows that Redis lacks. That is how the relay's process answers.
//   - Without Redis, it follows the rows, and so applies them in this process alone.
//
// No way marks a row as delivered, so the relay's promises do not depend on any.
type syncWorker struct {
	*syncer
	box   *Outbox
	link  seam.SyncLink
	table *table // Nil until the database has been reached.

	sent     cursor // Redis has acknowledged these rows.
	followed cursor // The caches have been told of these.
	epoch    uint64 // That of the feed when the rows were last followed, or at the first round.
	// outages counts the times that Redis has caught up with all that was followed. It stands
	// in for a position in the link's holds, since a followed row may have none.
	outages int64
	// leaseHolder is the relay's ID in the state that the last delivery read.
	leaseHolder int64
	redisIsDown bool // A round has given up on it, and nothing has been delivered since.

	sweepErr  error // Unless it is nil, it is the outcome of every sweep before nextSweep.
	nextSweep mono.Time
}

// serve makes a round.
func (w *syncWorker) serve(ctx context.Context, r *syncRound) error {
	stopSignalling := w.signalLife(ctx)
	w.dropMisspelt(ctx)
	delivered, err := w.deliverPatiently(ctx, r.isAwaited)
	stopSignalling()
	w.answer(ctx, r.asks, delivered)
	if err != nil {
		return err
	}
	if onlyForOthers := r.callers.Load() == 0 && !w.link.Holding(); onlyForOthers {
		return nil
	}
	if delivered && w.catchUp(ctx) {
		return nil
	}
	epoch := w.link.Epoch()
	w.followed.goal = goal{}
	for r.callers.Load() > 0 {
		done, err := w.followSome(ctx)
		if err != nil {
			return err
		}
		if done {
			w.epoch = epoch
			return nil
		}
	}
	return errAbandoned
}

// deliverPatiently gives the store one Timeout to connect again, so that a connection which was
// reset is not taken for an outage. Only the first round of an outage waits for that.
func (w *syncWorker) deliverPatiently(ctx context.Context, isAwaited func() bool) (delivered bool, err error) {
	giveUp := mono.Now().Add(w.link.Timeout())
	for {
		if delivered, err = w.deliver(ctx, isAwaited); delivered || err != nil || !isAwaited() {
			return delivered, err
		}
		if w.redisIsDown || mono.Now() >= giveUp || !task.Sleep(ctx, reconnectPause) {
			w.redisIsDown = true
			return false, nil
		}
	}
}

// deliver reports whether Redis has acknowledged every row that was committed before the call.
func (w *syncWorker) deliver(ctx context.Context, isAwaited func() bool) (bool, error) {
	w.newAsk()
	w.sent.goal, w.leaseHolder = goal{}, 0
	for isAwaited() && w.link.Reachable(ctx) {
		switch w.askRelay(ctx) {
		case relayDelivered:
			w.redisIsDown = false
			return true, nil
		case relayBusy:
			continue
		case redisFailed:
			return false, nil
		case relayAbsent:
		}
		b, err := w.read(ctx, &w.sent, func(s state) int64 { return s.delivered })
		if err != nil {
			return false, err
		}
		if w.leaseHolder = b.state.leaseHolder(); w.noteRelay(w.leaseHolder) {
			continue
		}
		loose, known := w.looseInFleet(ctx, b)
		if !known || !w.link.Deliver(ctx, w.changesOf(b, loose)) {
			return false, nil
		}
		w.sent, w.redisIsDown = b.next, false
		w.noteSent(b, loose)
		if b.isLast {
			return true, nil
		}
	}
	return false, nil
}

// looseInFleet returns the caches whose keys have other spellings in any process. A process that is
// not the relay may not have looked at the catalog, so it adds what the relays have left in Redis.
func (w *syncWorker) looseInFleet(ctx context.Context, b batch) (_ map[string]looseness, known bool) {
	run := w.runsView()
	if run.relaying || b.state.relay == 0 || len(b.rows) == 0 {
		return run.loose, true
	}
	text, err := w.link.ReadNote(ctx, handoverNote(b.state.relay))
	var h handover
	_ = json.Unmarshal([]byte(text), &h) // There may be none.
	return loosest(run.loose, h.Loose), err == nil
}

func (w *syncWorker) changesOf(b batch, loose map[string]looseness) map[string]seam.Change {
	changes := pageOf(b.rows, loose).changes
	if b.skipped && b.state.gap { // SQLite's writers have deleted rows that Redis never got.
		for _, cache := range w.link.Caches() {
			changes[cache] = seam.Change{All: true}
		}
	}
	return changes
}

// catchUp follows a delivery. It reports whether the feed has brought the rows to this process.
func (w *syncWorker) catchUp(ctx context.Context) bool {
	if !w.link.CatchUp(ctx) {
		return false
	}
	if w.link.Holding() {
		w.outages++
		w.link.Release(w.outages)
	}
	if w.hasOpenGap() {
		return false
	}
	w.followed.advanceTo(w.sent)
	return true
}

// hasOpenGap reports whether the feed may have missed rows that neither Run nor Sync has followed since.
func (w *syncWorker) hasOpenGap() bool {
	epoch, runs := w.link.Epoch(), w.runsView().epoch
	if runs == 0 && w.epoch == 0 {
		w.epoch = epoch
	}
	return epoch != runs && epoch != w.epoch
}

// followSome applies a batch of rows in this process, and reports whether that was the last.
func (w *syncWorker) followSome(ctx context.Context) (done bool, err error) {
	w.followed.advanceTo(w.takeRunsCursor())
	b, err := w.read(ctx, &w.followed, func(s state) int64 { return s.settled })
	if err != nil {
		return false, err
	}
	w.noteRelay(b.state.leaseHolder())
	if b.skipped {
		w.link.Distrust()
	}
	for cache, change := range pageOf(b.rows, w.runsView().loose).changes {
		w.link.Follow(cache, change, w.outages+1)
	}
	w.followed = b.next
	return b.isLast, nil
}

// endHolds lets what was followed be read from Redis again, once that has the rows. After an
// outage, processes that call Run leave the backlog to the relay that one of them is about to be.
func (w *syncWorker) endHolds(ctx context.Context) {
	if !w.link.Holding() || w.awaitsElection() {
		return
	}
	if delivered, _ := w.deliver(ctx, func() bool { return !w.hasNextRound() }); delivered {
		w.catchUp(ctx)
	}
}

func (s *syncer) hasNextRound() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.next != nil
}
