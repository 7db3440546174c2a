// Package breaker decides when to stop calling something that is failing.
//
// A cache has one breaker for its loader, and a store has one for each Redis
// master. Most programs use only [Config], to tune them, and [Stats].
//
// To guard a call of your own, make a [Breaker] with [New]. Ask [Breaker.Allow]
// before each call, and pass the call's [Outcome] to the function that it returns.
package breaker

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

// State is a breaker's position.
type State int

// The states of a breaker.
const (
	Closed   State = iota // Calls go through.
	HalfOpen              // One call goes through, as a probe.
	Open                  // Calls are refused.
)

// String returns "closed", "half_open" or "open".
func (s State) String() string {
	switch s {
	case Closed:
		return "closed"
	case HalfOpen:
		return "half_open"
	default:
		return "open"
	}
}

// Outcome is what a call says about the health of its target.
type Outcome int

// The outcomes of a call.
const (
	Neutral Outcome = iota // Nothing either way.
	Success
	Failure
)

// Stats is a snapshot of a breaker.
type Stats struct {
	State State
	// Since is when the breaker last closed, or last stopped being closed.
	Since time.Time
	// Transitions counts the moves into each state.
	Transitions map[State]uint64
}

const (
	// stallFailures is the fewest failures in a row for Config.StallAfter to apply.
	stallFailures = 5
	// buckets is the number of steps in which Config.Window rolls forward.
	buckets = 10
)

// gobreaker takes an outcome in the form of an error.
var (
	errFailure = errors.New("failure")
	errNeutral = errors.New("neutral")
)

// Breaker is a circuit breaker. It is safe for concurrent use.
type Breaker struct {
	cfg    Config
	notify func(closed bool)
	closed atomic.Bool // Mirrors cb's state, so that the usual call takes no lock.

	mu          sync.Mutex // Held for every call of cb, and so during its callbacks.
	cb          *gobreaker.TwoStepCircuitBreaker[struct{}]
	since       time.Time
	transitions [Open + 1]uint64
	streak      failureStreak
	tripping    bool // Trip is running.
}

// failureStreak is the failures since the last success.
type failureStreak struct {
	count       int
	first, last time.Time
}

// New returns a closed breaker. If notify is not nil, it is called when the
// breaker opens from closed and when it closes again, but not for each failed
// probe. It must not call the breaker.
func New(cfg Config, notify func(closed bool)) (*Breaker, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	b := &Breaker{cfg: cfg, notify: notify, since: time.Now()}
	b.closed.Store(true)
	// gobreaker adds a bucket to the interval, and that sum must not overflow.
	bucket := min(max(cfg.Window/buckets, 1), math.MaxInt64/(buckets+1))
	b.cb = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Interval:      bucket * buckets,
		BucketPeriod:  bucket,
		Timeout:       cfg.OpenFor,
		ReadyToTrip:   b.shouldOpen,
		OnStateChange: b.stateChanged,
		IsExcluded:    func(err error) bool { return errors.Is(err, errNeutral) },
	})
	return b, nil
}

// State returns the breaker's current state.
func (b *Breaker) State() State {
	if b.closed.Load() {
		return Closed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return stateOf(b.cb.State())
}

// Allow reports whether a call may go ahead. If so, the caller must pass its
// outcome to done, once.
func (b *Breaker) Allow() (done func(Outcome), ok bool) {
	if b.closed.Load() {
		return b.Record, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	finish, err := b.cb.Allow()
	if err != nil {
		return nil, false
	}
	return func(o Outcome) {
		b.mu.Lock()
		defer b.mu.Unlock()
		finish(b.track(o))
	}, true
}

// Record counts the outcome of a call that began while the breaker was closed.
// It never counts as a probe.
func (b *Breaker) Record(o Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recordLocked(o)
}

func (b *Breaker) recordLocked(o Outcome) {
	if !b.closed.Load() {
		return
	}
	// gobreaker files an outcome under the time at which it allowed the call,
	// and loses it if that time has left the window. So it is asked to allow the
	// call only now, when the call is over.
	if finish, err := b.cb.Allow(); err == nil {
		finish(b.track(o))
	}
}

// Trip opens a closed breaker, whatever it has counted.
func (b *Breaker) Trip() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tripping = true
	defer func() { b.tripping = false }()
	b.recordLocked(Failure) // gobreaker asks whether to open only after a failure.
}

// Stats returns a snapshot of the breaker.
func (b *Breaker) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Stats{State: stateOf(b.cb.State()), Since: b.since, Transitions: map[State]uint64{}}
	for state, n := range b.transitions {
		s.Transitions[State(state)] = n
	}
	return s
}

// track updates the streak of failures, and returns o as gobreaker wants it.
func (b *Breaker) track(o Outcome) error {
	switch o {
	case Success:
		b.streak = failureStreak{}
		return nil
	case Failure:
		now := time.Now()
		// Failures that are further apart than Window are separate incidents.
		if b.streak.count == 0 || now.Sub(b.streak.last) > b.cfg.Window {
			b.streak = failureStreak{first: now}
		}
		b.streak.count++
		b.streak.last = now
		return errFailure
	default:
		return errNeutral
	}
}

// shouldOpen is called by gobreaker after each failure.
func (b *Breaker) shouldOpen(c gobreaker.Counts) bool {
	if b.tripping {
		return true
	}
	if b.cfg.StallAfter > 0 && b.streak.count >= stallFailures && b.streak.last.Sub(b.streak.first) >= b.cfg.StallAfter {
		return true
	}
	failed := float64(c.TotalFailures)
	calls := failed + float64(c.TotalSuccesses) // c.Requests would include neutral calls.
	return calls >= float64(b.cfg.MinCalls) && failed >= b.cfg.FailureRatio*calls
}

// stateChanged is called by gobreaker. A move between open and half-open is
// counted, but is no news to the owner.
func (b *Breaker) stateChanged(_ string, _, to gobreaker.State) {
	b.transitions[stateOf(to)]++
	closed := to == gobreaker.StateClosed
	if b.closed.Swap(closed) == closed {
		return
	}
	b.since = time.Now()
	if b.notify != nil {
		b.notify(closed)
	}
}

func stateOf(s gobreaker.State) State {
	switch s {
	case gobreaker.StateClosed:
		return Closed
	case gobreaker.StateHalfOpen:
		return HalfOpen
	default:
		return Open
	}
}
