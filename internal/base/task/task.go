// Package task runs the background goroutines of something that can be closed.
package task

import (
	"context"
	"sync"
	"time"
)

// Group is a set of goroutines. Unlike a bare WaitGroup, it may be asked to
// start one while it is being stopped.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex
	running sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup() *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context returns a context that Stop cancels.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs f in a new goroutine. It reports false, and does not, after Stop.
func (g *Group) Go(f func()) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(f)
	return true
}

// Stop cancels the context and waits for the goroutines, but no longer than
// limit, since one may be blocked in code that ignores its context.
func (g *Group) Stop(limit time.Duration) {
	// The lock waits for any Go that has seen a live context, so that none adds
	// a goroutine after the wait below has begun.
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	waiting, done := context.WithTimeout(context.Background(), limit)
	go func() {
		g.running.Wait()
		done()
	}()
	<-waiting.Done()
}

// Signal wakes a loop. Signals that arrive while it is busy count as one.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the loop, now or when it next waits.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns when s is raised or d has passed. It reports whether ctx is still live.
func (s Signal) Wait(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-s:
	case <-t.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep returns when d has passed. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, d) }

// Broadcast wakes everybody who waits for some state to change. The zero value
// is ready to use.
type Broadcast struct {
	mu   sync.Mutex
	next chan struct{} // Nil while nobody waits.
}

// Next returns a channel that the next Notify closes. Call it before looking at
// the state, so that a change in between is not missed.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify wakes those who called Next before it.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
