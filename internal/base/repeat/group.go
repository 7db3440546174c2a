package repeat

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
)

// Group is the queues of the caches that share a store. One cache may be built from
// another, whose writes come first, and the group keeps that order in the repeats.
// The zero value is an empty group.
type Group struct {
	mu     sync.Mutex // It is also held while repeats are sent.
	queues []*Queue
}

// NewQueue adds a queue that calls write for each change, lag after it was added.
func (g *Group) NewQueue(lag time.Duration, write func(seam.Change) error) *Queue {
	q := &Queue{group: g, lag: lag, write: write, wake: task.NewSignal()}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queues = append(g.queues, q)
	return q
}

func (g *Group) remove(q *Queue) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queues = slices.DeleteFunc(g.queues, func(other *Queue) bool { return other == q })
}

// sendDue sends what is due in every queue, whichever of them has woken first.
func (g *Group) sendDue() {
	g.mu.Lock()
	defer g.mu.Unlock()
	var due []waiting
	now := mono.Now()
	for _, q := range g.queues {
		due = append(due, q.takeDue(now)...)
	}
	slices.SortStableFunc(due, func(a, b waiting) int { return cmp.Compare(a.due, b.due) })
	_ = send(due) // It fails only if the store is closed, which the write itself reports.
}

// send repeats changes that are in order.
func send(changes []waiting) (err error) {
	writes := make([]Write[*Queue], len(changes))
	for i, ch := range changes {
		writes[i] = Write[*Queue]{ch.queue, ch.Change}
	}
	for _, w := range Merge(writes) {
		err = errors.Join(err, w.Cache.write(w.Change))
	}
	return err
}
