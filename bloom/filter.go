package bloom

import (
	"context"
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// State says what a filter's "absent" means.
type State int

// The states of a filter.
const (
	Void   State = iota // Not built yet, or since a Clear, a restart or a failover: every key passes.
	InSync              // An absent key is not found.
	Behind              // Additions may have been missed: an absent key is loaded from spare capacity.
)

// String returns "void", "in_sync" or "behind".
func (s State) String() string {
	switch s {
	case InSync:
		return "in_sync"
	case Behind:
		return "behind"
	default:
		return "void"
	}
}

// Stats is a snapshot of a filter.
type Stats struct {
	State State
	// Bytes is the filter's size, and Fill the share of its bits that are set:
	// about a half at capacity.
	Bytes int64
	Fill  float64
	// Keys estimates how many keys it holds, and Capacity is how many it was sized for.
	Keys, Capacity int64
	// Builds and FailedBuilds count this process's scans of Config.Keys.
	Builds, FailedBuilds uint64
	// Healed counts rows that were found although the filter denied them.
	Healed uint64
	// Problem says why there is no filter, or why it is not shared or not rebuilt.
	// It is empty if nothing is wrong, as during a first build.
	Problem string
}

// Filter is how package tiered keeps a cache's filter. It is not for other callers.
type Filter struct {
	cfg   settings
	owner seam.FilterOwner
	wake  task.Signal

	// nextVerify is the mono.Time at which the next rejected key is loaded
	// anyway. With a rate.Limiter, a flood of unknown keys would queue for its lock.
	nextVerify  atomic.Int64
	verifyEvery time.Duration

	current atomic.Pointer[builtFilter] // Nil while void.
	// These are being scanned and downloaded. They get every addition too.
	scanning, incoming atomic.Pointer[bitmap]
	problem            atomic.Pointer[string]

	// voids counts the calls of Void. A bitmap is installed only if it has not
	// moved since the bitmap was begun. installing makes that comparison and the
	// change of current one step.
	voids      atomic.Uint64
	installing sync.Mutex

	builds, failedBuilds, healed atomic.Uint64
}

// builtFilter is a bitmap that a scan or a download has completed. Only its bits
// change once it is current.
type builtFilter struct {
	*bitmap
	head    format.FilterHead
	epoch   uint64    // A shared filter has every addition for as long as this epoch lasts.
	builtAt mono.Time // Only for a filter that is not shared. A shared one has its age in Redis.
	// log is how far the bitmap has the shared filter's log of additions, if at all.
	log seam.LogPosition
	// unshared says that Redis has lost the bitmap. Writers then announce no
	// additions, but the message that invalidates a key adds it here just as well.
	unshared bool
}

// copies reports whether b, which may be nil, is a copy of the shared filter with that head.
func (b *builtFilter) copies(head format.FilterHead) bool {
	return b != nil && !b.unshared && b.head.ID == head.ID
}

// NewFilter is how package tiered makes a Filter. It is not for other callers.
func NewFilter[K comparable](cfg Config[K]) (*Filter, error) {
	s := settings{Capacity: cfg.Capacity, FalsePositiveRate: cfg.FalsePositiveRate, RebuildEvery: cfg.RebuildEvery, VerifyRate: cfg.VerifyRate, Source: cfg.Source}
	if cfg.Keys != nil {
		s.Keys = func(ctx context.Context) iter.Seq2[any, error] { return keys.Pointers(cfg.Keys(ctx)) }
	}
	return newFilter(s)
}

func newFilter(cfg settings) (*Filter, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	f := &Filter{cfg: cfg, wake: task.NewSignal()}
	if cfg.VerifyRate > 0 {
		f.verifyEvery = time.Duration(min(float64(time.Second)/cfg.VerifyRate, math.MaxInt64/2))
		f.nextVerify.Store(math.MinInt64)
	}
	return f, nil
}

// Check judges the key with the given hash, for a read that began at now.
func (f *Filter) Check(hash uint64, now mono.Time) seam.Verdict {
	built := f.current.Load()
	switch {
	case !f.denies(built, hash):
		return seam.Pass
	case f.state(built) == Behind:
		return seam.Unlikely
	case f.cfg.VerifyRate > 0 && f.takeVerify(now):
		return seam.Verify
	default:
		return seam.Absent
	}
}

// denies takes a filter that may be nil.
func (f *Filter) denies(built *builtFilter, hash uint64) bool {
	return built != nil && !built.has(hash) && !f.isForeign(built)
}

// isForeign reports whether built was scanned from another Source, which is the upper half of its ID.
func (f *Filter) isForeign(built *builtFilter) bool {
	return f.cfg.Source != 0 && built.head.ID>>32 != uint64(f.cfg.Source)
}

// takeVerify reports whether this caller should load a rejected key anyway. Of
// the callers that find a check due, only one is told so.
func (f *Filter) takeVerify(now mono.Time) bool {
	due := f.nextVerify.Load()
	return now >= mono.Time(due) && f.nextVerify.CompareAndSwap(due, int64(now.Add(f.verifyEvery)))
}

// Add adds a key in this process.
func (f *Filter) Add(hash uint64) {
	// A bitmap becomes current before it leaves its earlier place. Looking there
	// first therefore finds it in at least one of the two.
	if b := f.scanning.Load(); b != nil {
		b.add(hash)
	}
	if b := f.incoming.Load(); b != nil {
		b.add(hash)
	}
	if built := f.current.Load(); built != nil {
		built.add(hash)
	}
}

// Found notes that the key with this hash and text has a row. If the filter
// denied that, the key is added everywhere.
func (f *Filter) Found(hash uint64, text string) {
	built := f.current.Load()
	if !f.denies(built, hash) {
		return
	}
	if f.state(built) == InSync {
		f.healed.Add(1)
	}
	if f.owner.Shared != nil {
		f.owner.Shared.Add([]string{text})
	}
	f.Add(hash)
}

// Void lets every key pass until the filter has been built again. It also
// discards a scan or download that is in progress, which may lack new rows.
func (f *Filter) Void() {
	f.installing.Lock()
	defer f.installing.Unlock()
	f.voids.Add(1)
	f.current.Store(nil)
	f.wake.Raise()
}

// install makes built current, unless Void has been called since voids was read.
func (f *Filter) install(built *builtFilter, voids uint64) {
	f.installing.Lock()
	installed := f.voids.Load() == voids
	if installed {
		f.current.Store(built)
	}
	f.installing.Unlock()
	if installed && f.owner.Changed != nil {
		f.owner.Changed()
	}
}

// replace puts next in the place of old, and reports whether that was still current.
func (f *Filter) replace(old, next *builtFilter) bool {
	replaced := f.current.CompareAndSwap(old, next)
	if replaced && f.owner.Changed != nil {
		f.owner.Changed()
	}
	return replaced
}

// Wake has the filter look at its shared copy again.
func (f *Filter) Wake() { f.wake.Raise() }

// State returns the filter's state.
func (f *Filter) State() State { return f.state(f.current.Load()) }

func (f *Filter) state(built *builtFilter) State {
	switch {
	case built == nil:
		return Void
	case f.owner.Shared != nil && f.owner.Shared.Epoch() != built.epoch:
		return Behind
	case built.unshared && !f.owner.Shared.HearsEveryKey():
		return Behind
	default:
		return InSync
	}
}

// Stats returns a snapshot of the filter.
func (f *Filter) Stats() Stats {
	built := f.current.Load()
	s := Stats{State: f.state(built), Builds: f.builds.Load(), FailedBuilds: f.failedBuilds.Load(), Healed: f.healed.Load()}
	if built != nil {
		s.Bytes, s.Fill, s.Keys, s.Capacity = int64(built.head.Size), built.fill(), built.estimateKeys(), built.head.Capacity
	}
	if problem := f.problem.Load(); problem != nil {
		s.Problem = *problem
	}
	if built != nil && f.isForeign(built) {
		s.Problem = problemForeign
	}
	if built == nil && f.owner.Shared != nil && f.owner.Shared.Epoch() == 0 {
		s.Problem = problemNoRedis
	}
	return s
}
