package l2

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

const (
	// controlKeysPerTrip is the most control keys that are read in one round trip.
	// It is far below transport.MaxTripOps, because each read runs a long script.
	controlKeysPerTrip = 64
	// These are the most tags that are listed for one cache, and for all the
	// caches of a round trip.
	listedTagsPerCache = 512
	listedTagsPerTrip  = 4096
	// minRequestGap is the pause after reads that were requested. Other processes
	// cause those requests, at any rate.
	minRequestGap = 20 * time.Millisecond
)

// controlSync is the loop that reads the control key of every attached cache.
// It does so after each gap, to catch up with what the feed has missed. It also
// does so once a second, which notices a lost key and keeps it from being evicted.
// An idle cache's key then gets only a glance. In between, it reads the keys of
// the caches that ask for it.
type controlSync struct {
	*backend
	namespaces *registry
}

func (s controlSync) loop() {
	ctx := s.tasks.Context()
	timer := time.NewTimer(transport.HealthyInterval)
	defer timer.Stop()
	failures := 0
	for {
		var due []*namespace
		select {
		case <-ctx.Done():
			return
		case <-s.syncSomeNow:
			// What fails here is left to the next read of all the keys.
			s.readInChunks(ctx, slices.DeleteFunc(s.namespaces.all(), func(ns *namespace) bool { return !ns.control.readWanted.Load() }))
			task.Sleep(ctx, minRequestGap)
			continue
		case <-s.syncNow:
			due, failures = s.namespaces.all(), 0
		case <-timer.C:
			if due = s.namespaces.all(); failures == 0 {
				due = s.glanceAtIdle(ctx, due)
			}
		}
		if s.readInChunks(ctx, due) {
			timer.Reset(transport.HealthyInterval)
			failures = 0
		} else {
			failures++
			timer.Reset(controlRetryPause(failures))
		}
	}
}

// controlRetryPause returns the pause after so many failures in a row. The first few
// are short, since in an idle process these reads are what opens the breaker.
func controlRetryPause(failures int) time.Duration {
	const quickRetries = 5
	return min(time.Duration(max(failures-quickRetries+1, 1))*transport.RetryInterval, transport.HealthyInterval)
}

// readInChunks carries on after a failure, and reports whether there was none.
func (s controlSync) readInChunks(ctx context.Context, namespaces []*namespace) bool {
	all := true
	for chunk := range slices.Chunk(namespaces, controlKeysPerTrip) {
		all = s.read(ctx, chunk) && all
	}
	return all
}

// beginRead comes before Redis is asked. If the epoch moves meanwhile, the new view is out
// of date at once, as it should be.
func (s controlSync) beginRead() controlRead {
	return controlRead{at: mono.Now(), epoch: s.transport.Epoch(), incarnations: s.transport.Incarnations()}
}

// read reads the control keys of those namespaces that have a cache attached,
// and reports whether it could read them all.
func (s controlSync) read(ctx context.Context, namespaces []*namespace) bool {
	read := s.beginRead()
	everyNodeTried := !s.firstContact.pending()

	// A cache that attaches after this point waits for the next read.
	type target struct {
		ns     *namespace
		caches []*attachedCache
	}
	var targets []target
	var ops []transport.Op
	mostTags := min(listedTagsPerCache, listedTagsPerTrip/len(namespaces))
	for _, ns := range namespaces {
		ns.control.readWanted.Store(false)
		ns.control.used.Store(false)
		if caches := ns.caches.all(); len(caches) > 0 {
			targets = append(targets, target{ns, caches})
			ops = append(ops, ns.readControlOp(read, caches, mostTags))
		}
	}
	if s.transport.Run(ctx, ops) != nil {
		return false
	}

	all := true
	for i, t := range targets {
		updated := t.ns.updateView(&ops[i], read)
		all = all && updated
		for _, cache := range t.caches {
			if everyNodeTried {
				cache.firstControlRead.markDone()
			}
			// Even after a failed read, the cache may be listening under the
			// earlier view, and somebody may be waiting to hear that.
			if updated || t.ns.mirrorIsExact() {
				cache.Listener.ControlRead()
			}
		}
	}
	return all
}
