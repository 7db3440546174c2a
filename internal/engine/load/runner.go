package load

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/value/codecs"
	"github.com/tiercache/tiercache/limiter"
)

// Config is the part of a cache's configuration that loads use, with its defaults
// filled in, and the units that they work with. Keys and values are pointers to them.
type Config struct {
	Cache       *Cache
	Load        func(ctx context.Context, key any) (value any, err error)
	LoadMany    func(ctx context.Context, keys []any) ([]Row, error)
	LoadContext func(context.Context) context.Context
	IsNotFound  func(error) bool // It may be nil.
	LoadTimeout time.Duration
	MaxBatch    int
	MaxNotFound int
	// Partitioned says that each Miss names its tenant.
	Partitioned bool

	Keys      *keys.Format
	Normalize func(key any) any
	Limiter   *limiter.Limiter
	Health    *Health
	Local     *local.Tier
	Lag       *local.Lag // Nil without ReplicaLag.
	Leases    Leases     // Nil if the cache has no Redis.
	Codec     *entries.Codec
	Tracer    spans.Tracer // It may be nil.
	// Tasks runs the goroutines of loads. Stopping it ends every flight.
	Tasks *task.Group
	// Check takes the entry out of each of list that cannot be shown to be current.
	Check func(ctx context.Context, list []*entries.Found)
	// NoteInputs is told what each result was built from. It returns the list for Redis, or
	// false if no other process could check those inputs.
	NoteInputs func([]local.Input) (list []format.Input, checkable bool)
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

// Runner runs the loads of one cache. It is safe for concurrent use.
type Runner struct {
	cfg             Config
	queue           queue
	refreshes       atomic.Int64  // The number of flights that run in the background.
	callers         atomic.Uint64 // The last number that was given to a caller. See batchGroup.
	batchesAreSmall atomic.Bool   // See smallBatch.
	unacknowledged  atomic.Int64  // See maxUnacknowledged.
	absences        absenceQuota
	rechecks        rechecks
	headroom        headroom
	counters        *Counters
}

// NewRunner returns a Runner that has no flights.
func NewRunner(cfg Config) *Runner {
	r := &Runner{cfg: cfg, absences: absenceQuota{limit: cfg.MaxNotFound}, counters: newCounters()}
	r.queue.groups = map[batchGroup]*lanes{}
	seam.Reveal(cfg.Limiter).NoteLoadTimeout(cfg.LoadTimeout)
	r.rechecks.turn = make(chan struct{}, 1)
	r.headroom.at = mono.LongAgo
	return r
}

// HasLoader reports whether the cache has a loader of its own.
func (r *Runner) HasLoader() bool { return r.cfg.Load != nil || r.cfg.LoadMany != nil }

// Counters returns the counts of the runner's loads.
func (r *Runner) Counters() *Counters { return r.counters }

// WaveSize returns how many keys one caller should start at a time. That is one
// call of LoadMany, or else as many calls of Load as the limiter can take without
// keeping other callers waiting for long.
func (r *Runner) WaveSize() int {
	if r.cfg.LoadMany != nil {
		return r.maxBatch()
	}
	s := r.cfg.Limiter.Stats()
	return max(int(min(float64(s.Limits.MaxInFlight/2), float64(s.Config.MaxQueue/2), s.Limits.Rate*s.Config.MaxWait.Seconds()/4)), 1)
}

// advance hands flights to the step that their state names, and returns those
// that are admitted, which go on in the caller's goroutine. It does not block.
func (r *Runner) advance(flights []*Flight) (stillAdmitted []*Flight) {
	// A step may change the states of its flights at once, so all are sorted first.
	turn, lease, queue, stillAdmitted := inState(flights, awaitingTurn), inState(flights, awaitingLease), inState(flights, queued), inState(flights, admitted)
	r.awaitTurns(turn)
	r.startPolling(lease, firstPoll)
	r.enqueue(queue)
	return stillAdmitted
}

// inState returns those of flights that are in a state. Usually that is all or none, and it allocates nothing.
func inState(flights []*Flight, s state) []*Flight {
	isOther := func(f *Flight) bool { return f.state() != s }
	switch {
	case !slices.ContainsFunc(flights, isOther):
		return flights
	case !slices.ContainsFunc(flights, func(f *Flight) bool { return !isOther(f) }):
		return nil
	default:
		return slices.DeleteFunc(slices.Clone(flights), isOther)
	}
}

// runLoad takes the flights of one request from queued to done.
func (r *Runner) runLoad(req *request) {
	// The permit comes before the lease, so that a load which is only queueing
	// does not keep other processes waiting. The slot comes after it.
	c := r.admit(req)
	if c == nil {
		return
	}
	defer close(c.over)
	r.acquireLeases(c)
	if len(c.flights) == 0 {
		c.permit.Release()
		c.tellBreaker(breaker.Neutral)
		return
	}
	if !c.permit.Start(len(c.flights)) {
		r.queueAgain(c, req)
		return
	}

	c.setTermsOfReads()
	heard := r.listenForLag(c)
	rows, err := r.callLoader(c)
	if err != nil {
		r.releaseLeases(c.flights)
		r.handleFailure(c, err)
		return
	}
	c.tellBreaker(r.cfg.Health.recordOutcome(c.ids, nil))
	r.rememberGoodKeys(c, rows)
	r.limitByLag(c, rows, heard())
	r.store(c, rows)
}

// complete ends f with result. It puts keep in L1, unless keep is nil or f is outdated.
func (r *Runner) complete(f *Flight, result Result, keep *local.Entry) {
	f.result = result
	f.moveTo(done)
	r.cfg.Local.Complete(&f.registration, keep)
	if f.kind == refresh {
		r.refreshes.Add(-1)
	}
	close(f.completed)
}

// fail ends flights with err. It fails none whose key may yet be in Redis.
func (r *Runner) fail(flights []*Flight, err error) {
	for _, f := range flights {
		if f.leaseFirst {
			r.complete(f, Result{Outcome: AskRedis}, nil)
		} else {
			r.complete(f, Result{Outcome: Failed, Err: err}, nil)
		}
	}
}

// failLoad ends flights with an error from the user's code, and says what was being loaded.
// It quotes no key, since errors get logged, and a key may be personal or secret.
func (r *Runner) failLoad(flights []*Flight, err error) {
	switch {
	case r.cfg.Tasks.Context().Err() != nil:
		r.abandon(flights)
	case len(flights) > 1:
		r.fail(flights, fmt.Errorf("tiered: cache %q: loading %d keys: %w", r.cfg.Cache.Name, len(flights), err))
	default:
		r.fail(flights, codecs.Wrap(fmt.Sprintf("tiered: cache %q: loading a key", r.cfg.Cache.Name), err))
	}
}

// abandon ends flights because the cache is closing.
func (r *Runner) abandon(flights []*Flight) {
	for _, f := range flights {
		r.complete(f, Result{Outcome: Closed, Err: ErrClosed}, nil)
	}
}
