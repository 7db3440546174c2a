package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// While the replica is behind, or has a problem, one read in each of these times tries it.
	retryWhenBehind = 100 * time.Millisecond
	retryWhenFailed = time.Second
	// rememberMissed is for how long a replica must reach a position before it is waited for
	// again. After a failover it may never do so.
	rememberMissed = 5 * time.Second
)

// health spares reads a replica that is of no use. No answer depends on it.
type health struct {
	logger                *slog.Logger
	logProblem, logRepeat rate.Sometimes

	mu       sync.Mutex
	pause    time.Duration // The time between tries, or zero if every read may try.
	nextTry  time.Time
	behind   bool
	problem  string
	missed   position // A read has waited for it in vain.
	missedAt time.Time
}

func newHealth(logger *slog.Logger) *health {
	return &health{logger: logger, logProblem: rate.Sometimes{Interval: time.Minute}, logRepeat: rate.Sometimes{Interval: time.Minute}}
}

// admit reports whether a read is to try the replica.
func (h *health) admit() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if h.pause > 0 && now.Before(h.nextTry) {
		return false
	}
	h.nextTry = now.Add(h.pause)
	return true
}

func (h *health) lastMissed() position {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.missedAt) > rememberMissed {
		return nil
	}
	return h.missed
}

func (h *health) noteCaughtUp() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pause, h.behind, h.problem, h.missed = 0, false, "", nil
}

func (h *health) noteBehind(target position, waited bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pause, h.nextTry = retryWhenBehind, time.Now().Add(retryWhenBehind)
	h.behind, h.problem = true, ""
	if waited {
		h.missed, h.missedAt = target, time.Now()
	}
}

func (h *health) noteFailure(err error) {
	h.logProblem.Do(func() {
		h.logger.Warn("tiercache: the replica cannot be used, so reads go to the primary", "cause", err)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pause, h.nextTry = retryWhenFailed, time.Now().Add(retryWhenFailed)
	h.behind, h.problem, h.missed = false, err.Error(), nil
}

// noteRepeat logs only the kind of error, since its text may have a row's values.
func (h *health) noteRepeat(err error) {
	h.logRepeat.Do(func() {
		h.logger.Warn("tiercache: a read failed on the replica, and is repeated on the primary", "cause", kindOf(err))
	})
}

// errorCode finds MySQL's number for an error, or PostgreSQL's.
var errorCode = regexp.MustCompile(`\bError \d{4}\b|\bSQLSTATE \w{5}\b`)

func kindOf(err error) string {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return errNoAnswer.Error()
	}
	return cmp.Or(errorCode.FindString(err.Error()), fmt.Sprintf("an error of type %T", err))
}

func (h *health) describe() (behind bool, problem string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.behind, h.problem
}
