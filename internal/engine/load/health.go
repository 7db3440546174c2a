package load

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/limiter"
)

const (
	// maxFailing is how many keys can fail for ever without harm to the others.
	maxFailing = 4
	// failingProbeEvery is the least time between probes of the breaker by such keys.
	failingProbeEvery = time.Second
)

// Health tells a sick database from a few rows that cannot be loaded.
//
// A key that failed alone, or in several batches in a row, is marked as failing. It
// gets calls of its own, whose failures do not count against the breaker, until it
// loads again or newer failing keys take its place. That copes with a few such keys.
// Many need a recheck, which needs a key that has loaded well.
type Health struct {
	cfg     breaker.Config
	breaker *breaker.Breaker
	// recheckTrigger is a second breaker that refuses nothing. It gets the failures that bad keys
	// may have caused, and opens when a recheck is due. It is nil if the user has set
	// FailureRatio, and so wants every failure counted.
	recheckTrigger atomic.Pointer[breaker.Breaker]

	mu        sync.Mutex
	hung      hungCalls
	failing   []keys.Identity // The oldest comes first.
	common    []keys.Identity // The keys that the last few failed batches all had.
	lastProbe time.Time
}

// NewHealth returns the Health of a loader that runs under the given limiter.
func NewHealth(cfg breaker.Config, ceiling *limiter.Limiter, log *slog.Logger) (*Health, error) {
	b, err := breaker.New(cfg, func(closed bool) {
		if closed {
			log.Info("tiercache: loader breaker closed")
		} else {
			log.Warn("tiercache: loader breaker opened")
		}
	})
	h := &Health{cfg: cfg, breaker: b, hung: hungCalls{limiter: ceiling}}
	if cfg.FailureRatio == 0 {
		h.resetRecheckTrigger()
	}
	return h, err
}

func (h *Health) allowsRechecks() bool { return h.recheckTrigger.Load() != nil }

// countTowardsRecheck counts a failure that a bad key may have caused. It reports whether such
// failures are now enough to open the breaker.
func (h *Health) countTowardsRecheck() bool {
	trigger := h.recheckTrigger.Load()
	trigger.Record(breaker.Failure)
	return trigger.State() != breaker.Closed
}

// applyRecheck takes in what a recheck has found.
func (h *Health) applyRecheck(outcome breaker.Outcome) {
	if outcome == breaker.Failure {
		h.breaker.Trip()
	}
	if outcome != breaker.Neutral {
		h.resetRecheckTrigger()
	}
}

func (h *Health) resetRecheckTrigger() {
	fresh, _ := breaker.New(h.cfg, nil) // NewHealth reports an invalid Config.
	h.recheckTrigger.Store(fresh)
}

// Breaker returns a snapshot of the loader's breaker.
func (h *Health) Breaker() breaker.Stats { return h.breaker.Stats() }

// mustLoadAlone reports whether a batch with id in it is likely to fail or be refused.
func (h *Health) mustLoadAlone(id keys.Identity) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	inHungCalls, _ := h.hung.count(id)
	return inHungCalls || slices.Contains(h.failing, id)
}

func (h *Health) isFailing(id keys.Identity) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Contains(h.failing, id)
}

// allow is the breaker's Allow for a call whose first key is id.
func (h *Health) allow(id keys.Identity) (tellBreaker func(breaker.Outcome), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, toBlame := h.hung.count(id); toBlame {
		return nil, errHung
	}
	// A repeated failure leaves the breaker half open, for the next key to try.
	probeByFailingKey := h.breaker.State() != breaker.Closed && (slices.Contains(h.failing, id) || slices.Contains(h.common, id))
	if probeByFailingKey && time.Since(h.lastProbe) < failingProbeEvery {
		return nil, ErrBreakerOpen
	}
	tellBreaker, ok := h.breaker.Allow()
	if !ok {
		return nil, ErrBreakerOpen
	}
	if probeByFailingKey {
		h.lastProbe = time.Now()
	}
	return tellBreaker, nil
}

// recordOutcome notes which keys are failing, now that a call for ids has ended with err.
// It returns what the call says about the database.
func (h *Health) recordOutcome(ids []keys.Identity, err error) breaker.Outcome {
	if trigger := h.recheckTrigger.Load(); trigger != nil && err == nil {
		trigger.Record(breaker.Success)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.failing = slices.DeleteFunc(h.failing, func(id keys.Identity) bool { return slices.Contains(ids, id) })
		return breaker.Success
	}
	if len(ids) == 1 {
		if slices.Contains(h.failing, ids[0]) {
			return breaker.Neutral
		}
		h.markFailing(ids)
		return breaker.Failure
	}
	switch common := slices.DeleteFunc(h.common, func(id keys.Identity) bool { return !slices.Contains(ids, id) }); {
	case len(common) == 0:
		h.common = slices.Clone(ids)
	case len(common) <= maxFailing:
		h.markFailing(common)
		h.common = nil
	case len(common) == len(ids): // The same batch again is no news.
		h.common = common
		return breaker.Neutral
	default:
		h.common = common
	}
	return breaker.Failure
}

func (h *Health) markFailing(ids []keys.Identity) {
	h.failing = append(h.failing, ids...)
	h.failing = h.failing[max(len(h.failing)-maxFailing, 0):]
}
