package load

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/limiter"
)

// Config is the part of a cache's configuration that loads use, with its defaults
// filled in, and the units that they work with.
type Config[K comparable, V any] struct {
	Cache       *Cache
	Load        func(context.Context, K) (V, error)
	LoadMany    func(context.Context, []K) (map[K]V, error)
	LoadContext func(context.Context) context.Context
	IsNotFound  func(error) bool // It may be nil.
	LoadTimeout time.Duration
	MaxBatch    int
	MaxNotFound int

	Keys    keys.Format[K]
	Limiter *limiter.Limiter
	Health  *Health
	Local   *local.Tier[V, Flight[K, V]]
	Leases  Leases // Nil if the cache has no Redis.
	Codec   Codec[K, V]
	Tracer  spans.Tracer // It may be nil.
	// Tasks runs the goroutines of loads. Stopping it ends every flight.
	Tasks *task.Group
	// RowFound is told the text of each key that turned out to have a row.
	RowFound func(text string)
}

// Leases is the part of seam.Remote that loads use.
type Leases interface {
	Get(ctx context.Context, keys []*seam.KeyState)
	Acquire(ctx context.Context, keys []*seam.KeyState)
	Renew(ctx context.Context, keys []*seam.KeyState)
	Release(ctx context.Context, keys []*seam.KeyState)
	Store(ctx context.Context, keys []*seam.KeyState)
	StoredNothing(ctx context.Context, leases []seam.Lease) []bool
	LeaseTTL() time.Duration
	CatchUp(ctx context.Context) seam.Heard
}

// Codec converts between rows and entries. In each method, asked is the moment
// before the loader or Redis was asked.
type Codec[K comparable, V any] interface {
	// Encode and EncodeAbsence return the forms for Redis and for L1.
	Encode(key K, variant uint64, value V, asked local.Moment) (seam.Entry, *local.Entry[V], error)
	EncodeAbsence(variant uint64, asked local.Moment) (seam.Entry, *local.Entry[V])
	// Decode returns nil if state has no entry that the cache can read.
	Decode(state *seam.KeyState, asked local.Moment) *local.Entry[V]
}

// Runner runs the loads of one cache. It is safe for concurrent use.
type Runner[K comparable, V any] struct {
	cfg       Config[K, V]
	queue     queue[K, V]
	refreshes atomic.Int64 // The number of flights that run in the background.
	absences  absenceQuota
	rechecks  rechecks[K, V]
	headroom  headroom
	counters  *Counters
}

// NewRunner returns a Runner that has no flights.
func NewRunner[K comparable, V any](cfg Config[K, V]) *Runner[K, V] {
	r := &Runner[K, V]{cfg: cfg, absences: absenceQuota{limit: cfg.MaxNotFound}, counters: newCounters()}
	r.queue.groups = map[batchGroup]*lanes{}
	seam.Reveal(cfg.Limiter).NoteLoadTimeout(cfg.LoadTimeout)
	r.rechecks.turn = make(chan struct{}, 1)
	r.headroom.at = mono.LongAgo
	return r
}

// HasLoader reports whether the cache has a loader of its own.
func (r *Runner[K, V]) HasLoader() bool { return r.cfg.Load != nil || r.cfg.LoadMany != nil }

// Counters returns the counts of the runner's loads.
func (r *Runner[K, V]) Counters() *Counters { return r.counters }

// WaveSize returns how many keys one caller should start at a time. That is one
// call of LoadMany, or else as many calls of Load as the limiter can take without
// keeping other callers waiting for long.
func (r *Runner[K, V]) WaveSize() int {
	if r.cfg.LoadMany != nil {
		return r.cfg.MaxBatch
	}
	s := r.cfg.Limiter.Stats()
	return max(int(min(float64(s.Limits.MaxInFlight/2), float64(s.Config.MaxQueue/2), s.Limits.Rate*s.Config.MaxWait.Seconds()/4)), 1)
}

// advance hands flights to the step that their state names, and returns those
// that are admitted, which go on in the caller's goroutine. It does not block.
func (r *Runner[K, V]) advance(flights []*Flight[K, V]) (stillAdmitted []*Flight[K, V]) {
	var inState [done + 1][]*Flight[K, V]
	for _, f := range flights {
		s := f.state()
		inState[s] = append(inState[s], f)
	}
	r.startPolling(inState[awaitingLease], firstPoll)
	r.enqueue(inState[queued])
	return inState[admitted]
}

// runLoad takes the flights of one request from queued to done.
func (r *Runner[K, V]) runLoad(req *request[K, V]) {
	// The permit comes before the lease, so that a load which is only queueing
	// does not keep other processes waiting.
	c := r.admit(req)
	if c == nil {
		return
	}
	r.acquireLeases(c)
	if len(c.flights) == 0 {
		c.permit.Release()
		c.tellBreaker(breaker.Neutral)
		return
	}
	r.catchUp(c)
	rows, err := r.callLoader(c)
	if err != nil {
		r.releaseLeases(c.flights)
		r.handleFailure(c, err)
		return
	}
	c.tellBreaker(r.cfg.Health.recordOutcome(c.ids, nil))
	r.rememberGoodKeys(c, rows)
	r.store(c, rows)
}

// complete ends f with result. It puts keep in L1, unless keep is nil or f is detached.
func (r *Runner[K, V]) complete(f *Flight[K, V], result Result[V], keep *local.Entry[V]) {
	f.result = result
	f.moveTo(done)
	r.cfg.Local.Complete(f.miss.ID, f, keep)
	if f.kind == refresh {
		r.refreshes.Add(-1)
	}
	close(f.completed)
}

// fail ends flights with err.
func (r *Runner[K, V]) fail(flights []*Flight[K, V], err error) {
	for _, f := range flights {
		r.complete(f, Result[V]{Outcome: Failed, Err: err}, nil)
	}
}

// failLoad ends flights with an error from the user's code, and says what was being loaded.
func (r *Runner[K, V]) failLoad(flights []*Flight[K, V], err error) {
	switch {
	case r.cfg.Tasks.Context().Err() != nil:
		r.abandon(flights)
	case len(flights) > 1: // The keys are not named, since they may belong to different callers.
		r.fail(flights, fmt.Errorf("tiered: cache %q: loading %d keys: %w", r.cfg.Cache.Name, len(flights), err))
	default:
		r.fail(flights, Wrap(fmt.Sprintf("tiered: cache %q: loading %s", r.cfg.Cache.Name, keys.Quote(flights[0].miss.Text)), err))
	}
}

// abandon ends flights because the cache is closing.
func (r *Runner[K, V]) abandon(flights []*Flight[K, V]) {
	for _, f := range flights {
		r.complete(f, Result[V]{Outcome: Closed, Err: ErrClosed}, nil)
	}
}
