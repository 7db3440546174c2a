// Package seam holds the types through which the public packages drive each other: the
// cache, the limiter, the filter, the store and the outbox. Programs cannot name them, so
// their contents are free to change.
package seam

import (
	"errors"
	"time"
)

// Limiter is the side of a limiter that the other units use.
type Limiter interface {
	// Admit waits for a permit.
	Admit(Request) (Permit, error)
	// NoteLoadTimeout is called by each cache that uses the limiter.
	NoteLoadTimeout(time.Duration)
	// Joining returns that field of the share, and a channel that is closed when it changes.
	Joining() (joining bool, changed <-chan struct{})
	Sharer
}

// Request asks the limiter for a permit.
type Request struct {
	// Spare takes only the capacity that others leave, and a tenth when they leave none.
	Spare bool
	// AtOnce gets ErrNoPlace if it would have to queue, and that does not count as a refusal.
	AtOnce bool
	// Batched says that one permit will serve this request and others with it,
	// so the length of the queue tells nothing about its wait.
	Batched bool
	// ExtraWait is for callers that pace themselves, with few requests at a time.
	// It lengthens the wait and exempts the request from the queue's limit.
	ExtraWait time.Duration
	// Waited is the time since an earlier request for the same load, whose permit could not start.
	Waited time.Duration
	// Partition is the tenant for whom the load is. Tenants that wait take turns.
	Partition string
	// Parent is the permit of a loader that is waiting for this load, and can
	// lend it its slot.
	Parent Permit
	// OnWait, if not nil, is called when the request turns out to have to wait. It
	// runs under the limiter's lock.
	OnWait func()
	// Withdrawn and Stopped each end the wait when they are closed.
	Withdrawn, Stopped <-chan struct{}
}

// Permit books one call of a loader. It holds no slot and no token until it starts, so the
// time that Redis takes over the lease is not taken from the database.
type Permit interface {
	// Start takes the slot and the token, just before the loader. It waits a moment for them
	// if need be. If it reports false, give the lease back, call Release and ask again. The
	// time from here to Release is the latency of a call for so many keys.
	Start(keys int) bool
	// Discount says that the call's latency tells nothing, since it ended in an error.
	Discount()
	// Release gives back the slot, or the booking.
	Release()
}

// The reasons why a request gets no permit.
var (
	ErrQueueFull = errors.New("the limiter's queue is full")
	ErrNoPlace   = errors.New("the limiter has no place in time")
	ErrWithdrawn = errors.New("the request was withdrawn")
)
