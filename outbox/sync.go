package outbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/l2"
)

// Sync returns once every write that was committed before the call counts as invalidated by
// this process. Call it after a commit, by any driver or ORM. The next read in this process is
// then new, in every cache of the store and in what is built from those, even if Redis is down.
// If this process can reach Redis, so is a strict read in any process.
//
// It needs a store, but not Run. docs/outbox.md has the exceptions, for keys that are spelled
// otherwise than in their rows. Concurrent calls share their work, which includes that of every
// earlier write, however large. An error means that ctx has ended, the database has failed or the
// store is closed. The write then still reaches the caches through the relay.
func (o *Outbox) Sync(ctx context.Context) error {
	if o.store == nil {
		return errors.New("outbox: Sync needs a store, and New was given none")
	}
	err := o.awaitSpellings(ctx)
	if err == nil {
		err = o.syncer.join().wait(ctx)
	}
	if err != nil {
		return fmt.Errorf("outbox: Sync: %w", err)
	}
	return nil
}

// syncer gathers the calls of Sync into rounds, which one goroutine makes in turn. That
// goroutine belongs to the store, and runs only while there is work for it.
type syncer struct {
	store  *l2.Store
	worker syncWorker // Only the goroutine uses it.
	wake   task.Signal

	mu      sync.Mutex
	working bool
	next    *syncRound // It has not begun, so it covers the commits of all who join it. It may be nil.
	peers   syncPeers
}

// syncRound is one pass over the writes that were committed before it began.
type syncRound struct {
	asks    []uint64     // The requests of other processes.
	callers atomic.Int64 // Those in this process that are still waiting.
	done    chan struct{}
	err     error // It is set before done is closed.
}

func newSyncer(o *Outbox) *syncer {
	s := &syncer{store: o.store, wake: task.NewSignal(), peers: syncPeers{changed: task.NewSignal()}}
	s.worker = syncWorker{syncer: s, box: o}
	return s
}

func (s *syncer) join() *syncRound {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.nextLocked()
	r.callers.Add(1)
	s.startLocked()
	return r
}

func (s *syncer) nextLocked() *syncRound {
	if s.next == nil {
		s.next = &syncRound{done: make(chan struct{})}
		s.wake.Raise()
	}
	return s.next
}

func (s *syncer) startLocked() {
	if s.working = s.working || seam.Reveal(s.store).StartSync(s.hear, s.work); !s.working {
		s.refuseLocked()
	}
}

// refuseLocked ends the next round, since the store is closed.
func (s *syncer) refuseLocked() {
	if s.next != nil {
		s.next.finish(l2.ErrClosed)
	}
	s.working, s.next = false, nil
}

func (s *syncer) work(ctx context.Context, link seam.SyncLink) {
	s.worker.link = link
	for s.wake.Wait(ctx, stepPause) {
		r, stop := s.take(link.Holding())
		switch {
		case stop:
			return
		case r == nil:
			s.worker.endHolds(ctx)
		default:
			err := s.worker.serve(ctx, r)
			if ctx.Err() != nil {
				err = l2.ErrClosed
			}
			r.finish(err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refuseLocked()
}

// take begins the next round, if there is one. The relay's goroutine stays to hear requests.
func (s *syncer) take(holding bool) (r *syncRound, stop bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, s.next = s.next, nil
	s.working = r != nil || holding || s.peers.run.relaying
	return r, !s.working
}

func (r *syncRound) finish(err error) {
	r.err = err
	close(r.done)
}

func (r *syncRound) wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		r.callers.Add(-1)
		return ctx.Err()
	}
}

func (r *syncRound) isAwaited() bool { return len(r.asks) > 0 || r.callers.Load() > 0 }
