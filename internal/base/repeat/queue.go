// Package repeat makes each write again after a cache's ReplicaLag. A repeat removes
// what a loader read meanwhile from a database replica that was behind.
//
// The package knows nothing of tiers. Each cache gives it the function that writes.
package repeat

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
)

// maxWaiting is the most keys and tags that wait in one queue. More become one Clear.
const maxWaiting = 100_000

// Queue is the writes of one cache that have yet to be repeated.
type Queue struct {
	group *Group
	lag   time.Duration
	write func(seam.Change) error
	wake  task.Signal // It is raised when the queue stops being empty.

	mu      sync.Mutex
	waiting []waiting // The one that is due first comes first.
	size    int
}

type waiting struct {
	seam.Change
	queue *Queue
	due   mono.Time
}

// Add queues ch. It does nothing if q is nil.
func (q *Queue) Add(ch seam.Change) {
	if q == nil || ch.Len() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	due := mono.Now().Add(q.lag)
	if q.size+ch.Len() > maxWaiting {
		// The writes that do not fit share one Clear at the end of the queue, which
		// each of them puts off. A Clear at the front is not put off, or it would never come.
		if last := len(q.waiting) - 1; last > 0 && q.waiting[last].All {
			q.waiting[last].due = due
			return
		}
		ch = seam.Change{All: true}
	}
	q.waiting = append(q.waiting, waiting{ch, q, due})
	q.size += ch.Len()
	if len(q.waiting) == 1 {
		q.wake.Raise()
	}
}

// Run repeats each write when it is due, until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	for q.wake.Wait(ctx, q.untilNext()) {
		q.group.sendDue()
	}
}

// Close repeats at once what is still waiting, since a repeat that comes early is better
// than none. It does nothing if q is nil.
func (q *Queue) Close() error {
	if q == nil {
		return nil
	}
	q.group.remove(q)
	return send(q.takeDue(mono.Never))
}

func (q *Queue) untilNext() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		return time.Hour
	}
	return q.waiting[0].due.Sub(mono.Now())
}

// takeDue removes and returns what is due by now.
func (q *Queue) takeDue(now mono.Time) (due []waiting) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 && q.waiting[0].due <= now {
		due = append(due, q.waiting[0])
		q.size -= q.waiting[0].Len()
		q.waiting[0] = waiting{}
		q.waiting = q.waiting[1:]
	}
	return due
}
