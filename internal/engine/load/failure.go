package load

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/keys"
)

// wellFor is how long the halves of a batch rely on a recheck that found the database well.
const wellFor = 500 * time.Millisecond

// handleFailure decides who is to blame for a call that has failed with err. It tells the
// breaker, and then either fails the flights or sends them back to the queue in two halves.
func (r *Runner) handleFailure(c *call, err error) {
	health := r.cfg.Health
	switch {
	case isRefusal(err) || c.servesRecheck(r.cfg.Cache):
		c.tellBreaker(breaker.Neutral)
		r.failLoad(c.flights, err)
	case errors.Is(err, errSomeAbsent) || errors.Is(err, keys.ErrInvalid):
		c.tellBreaker(breaker.Neutral)
		r.blameKeys(c, err)
	case isTimeout(err) || r.rechecks.goodKeys.empty():
		// A recheck cannot excuse a timeout, since a warm row may load while cold ones hang.
		c.tellBreaker(health.recordOutcome(c.ids, err))
		r.failLoad(c.flights, err)
	default:
		r.blameKeysOrDatabase(c, err)
	}
}

// blameKeysOrDatabase handles an error that a bad key and a sick database would both give.
// It rechecks the database when something depends on the difference: the breaker would
// open, or a batch would be halved.
func (r *Runner) blameKeysOrDatabase(c *call, err error) {
	health := r.cfg.Health
	wouldOpen := health.recordOutcome(c.ids, err) == breaker.Failure && (c.isProbe || health.countTowardsRecheck())
	if !wouldOpen && (len(c.flights) == 1 || mono.Now() < c.wellUntil) {
		c.tellBreaker(breaker.Neutral)
		r.blameKeys(c, err)
		return
	}

	outcome := r.recheck(c)
	if c.isProbe {
		c.tellBreaker(outcome)
	} else {
		c.tellBreaker(breaker.Neutral)
		if wouldOpen {
			health.applyRecheck(outcome)
		}
	}
	switch {
	case outcome == breaker.Success:
		c.wellUntil = mono.Now().Add(wellFor)
		r.blameKeys(c, err)
	case outcome == breaker.Failure || len(c.flights) == 1:
		r.failLoad(c.flights, err)
	default: // The error may be about one key, so the others must not get it.
		r.failLoad(c.flights, errNoRecheck)
	}
}

// blameKeys gives err to the key that caused it. For a batch, that takes loading each half
// on its own, under the limiter like any other load.
func (r *Runner) blameKeys(c *call, err error) {
	if len(c.flights) == 1 {
		r.failLoad(c.flights, err)
		return
	}
	middle := len(c.flights) / 2
	r.startRequest(r.queue.addHalf(c.flights[:middle], c.wellUntil))
	r.startRequest(r.queue.addHalf(c.flights[middle:], c.wellUntil))
}

// isRefusal reports whether err comes from a cache, and so says nothing about the database.
func isRefusal(err error) bool {
	return errors.Is(err, ErrOverloaded) || errors.Is(err, ErrClosed) || errors.Is(err, errOwnKey)
}

// isTimeout knows the timeouts of contexts, of the network, and of PostgreSQL's statement_timeout.
func isTimeout(err error) bool {
	const queryCanceled = "57014"
	var network interface{ Timeout() bool }
	var postgres interface{ SQLState() string }
	return errors.Is(err, context.DeadlineExceeded) ||
		(errors.As(err, &network) && network.Timeout()) ||
		(errors.As(err, &postgres) && postgres.SQLState() == queryCanceled)
}
