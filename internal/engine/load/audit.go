package load

import (
	"context"
	"sync"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/limiter"
)

// confirmWait is how much longer than other spare loads a confirmation waits for the limiter.
const confirmWait = time.Second

// AuditStep says which of the audit's loads a call is.
type AuditStep uint8

// The audit's loads.
const (
	// FirstLook is the load that a sampled answer is compared with.
	FirstLook AuditStep = iota
	// Confirmation follows a difference.
	Confirmation
)

// Audit calls the cache's own loader for m, from spare capacity. It takes no lease, stores
// nothing and tells the breaker nothing. The caches that the loader reads ask their own
// loaders, or else an old row would make an old page look right. It returns nil unless the result can be relied on.
func (r *Runner) Audit(values context.Context, m Miss, step AuditStep) *local.Entry {
	if r.cfg.Health.breaker.State() != breaker.Closed || r.cfg.Health.mustLoadAlone(m.ID) {
		return nil
	}
	permit := r.admitAudit(m.Partition, step)
	if permit == nil {
		return nil
	}
	c := r.callWithoutLease(values, m, permit)
	c.isAudit = true
	rows, err := r.callLoader(c)
	inputs, doubt := r.takeInputs(c)
	if err != nil || rows[0].err != nil || doubt != NoDoubt || c.inputs.sawUntracked.Load() { // Such a value is meant to lag.
		return nil
	}
	rows[0].entry.BuildOn(inputs)
	return rows[0].entry
}

// admitAudit returns a permit, or nil. The spare lane alone would not do, since it has a
// tenth of the places even when reads are waiting for them.
func (r *Runner) admitAudit(partition string, step AuditStep) seam.Permit {
	s := r.cfg.Limiter.Stats()
	if s.Queued > 0 || 2*s.InFlight >= s.Limits.MaxInFlight {
		return nil
	}
	terms := seam.Request{Spare: true, Partition: partition, Stopped: r.cfg.Tasks.Context().Done()}
	if step == Confirmation { // Its loads count against the headroom of later samples.
		terms.ExtraWait = confirmWait
	} else if !r.headroom.allows(s) {
		return nil
	}
	return r.admitAndStart(terms)
}

// headroom tells whether a limiter is using less than half of its rate. It is a token
// bucket that fills at half that rate, and is charged with all the limiter's loads.
type headroom struct {
	mu    sync.Mutex
	debt  float64 // The tokens that the bucket lacks.
	loads uint64  // The limiter's count at the time below.
	at    mono.Time
}

func (h *headroom) allows(s limiter.Stats) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now, burst := mono.Now(), float64(s.Limits.Burst)
	loads := max(s.Loads, h.loads) // Another check may have brought a later snapshot.
	h.debt += float64(loads - h.loads)
	if now > h.at { // An infinite rate must not be multiplied by zero.
		h.debt -= now.Sub(h.at).Seconds() * s.Limits.Rate / 2
	}
	h.debt = min(max(h.debt, 0), 2*burst)
	h.loads, h.at = loads, now
	return h.debt <= (burst-1)/2
}

// ServesAudit reports whether the loader's reads are made for the audit alone, and so skip the tiers.
func (c *Caller) ServesAudit() bool { return c != nil && c.isAudit }
