package load

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// A loader may build its value from other caches, as a page is built from rows. Each read that
// it makes under its context is recorded here, and becomes an input of the call's results.

const (
	// maxInputs is the most inputs of one call. A result with more is not kept.
	maxInputs = 50_000
	// A call makes room for as many inputs as the last one had, up to mostExpectedInputs.
	mostExpectedInputs = 256
	// Every key of a batch depends on all that the call has read. Once a batch has read more
	// than smallBatch inputs, the cache's batches have no more keys than that.
	smallBatch = 32

	tooManyInputsWarning = "A loader has read over 50,000 keys of other caches, so its result is loaded again for each read. " +
		"Build it from fewer, larger values, or read under tiered.Untracked if it may lag."
)

// Doubt says why a result is not kept. Its callers still get it.
type Doubt uint8

// The doubts, from the least to the greatest.
const (
	NoDoubt       Doubt = iota
	TooManyInputs       // Nothing would tell when it ends.
	Incomplete          // One of the loader's reads failed, or a key changed between two of them.
	StaleInput          // One of them gave a stale value or a substitute.
)

// inputs is what a call asks of its loader's reads, and what those have answered.
type inputs struct {
	// These are set before the loader runs.
	strict bool // The reads must be strict.
	heard  bool // The reads that started the call had the answer to a heartbeat.
	leased bool

	sawAbsence, sawUntracked atomic.Bool

	mu     sync.Mutex
	list   []local.Input
	places map[uint64]int // In list, by a hash of the key that is seeded for its cache.
	doubt  Doubt
	// awaited has the stores for whose heartbeat a read has waited since the lease.
	awaited []uint64
}

func (c *call) setTermsOfReads() {
	c.inputs.leased = slices.ContainsFunc(c.flights, holdsLease)
	c.inputs.strict = c.flights[0].group().strict
	c.inputs.heard = !slices.ContainsFunc(c.flights, func(f *Flight) bool { return !f.miss.Heard })
}

// Strict reports whether the loader's reads must be strict. If so, heard says whether a
// heartbeat has already been answered for them, by the given store.
func (c *Caller) Strict(storeID uint64) (strict, heard bool) {
	return c.inputs.strict, c.inputs.heard && c.owner.StoreID == storeID
}

// NoteUntracked notes a read that is no input, and reports whether it must wait for a heartbeat.
// The user may invalidate both caches by hand, the inner one first. If the outer invalidation
// came before the lease, then so did the inner one, but its message may not have arrived yet.
func (c *Caller) NoteUntracked(storeID uint64) (needsHeartbeat bool) {
	c.inputs.sawUntracked.Store(true)
	c.inputs.mu.Lock()
	defer c.inputs.mu.Unlock()
	return c.inputs.leased && !slices.Contains(c.inputs.awaited, storeID)
}

// NoteHeartbeat says that one of the loader's reads has waited for a heartbeat from the given store.
func (c *Caller) NoteHeartbeat(storeID uint64) {
	c.inputs.mu.Lock()
	defer c.inputs.mu.Unlock()
	if !slices.Contains(c.inputs.awaited, storeID) {
		c.inputs.awaited = append(c.inputs.awaited, storeID)
	}
}

// NoteAbsence says that the loader was given ErrNotFound, which it may pass on.
func (c *Caller) NoteAbsence() { c.inputs.sawAbsence.Store(true) }

// NoteDoubt says that the loader's result is not to be kept.
func (c *Caller) NoteDoubt(doubt Doubt) {
	c.inputs.mu.Lock()
	defer c.inputs.mu.Unlock()
	c.inputs.doubt = max(c.inputs.doubt, doubt)
}

// NoteInput says that the loader was given a fresh answer for id.
func (c *Caller) NoteInput(id keys.Identity, input local.Input) {
	in, hash := &c.inputs, id.Hash^id.Variant
	in.mu.Lock()
	defer in.mu.Unlock()
	at, known := in.places[hash]
	switch known = known && in.list[at].Tier == input.Tier && in.list[at].Text == input.Text; {
	case known && in.list[at].Digest != input.Digest:
		in.doubt = max(in.doubt, Incomplete)
	case known:
		in.list[at].Loadable = in.list[at].Loadable && input.Loadable
	case len(in.list) == maxInputs:
		in.doubt = max(in.doubt, TooManyInputs)
		c.owner.Warnings.Add(tooManyInputsWarning)
	default:
		if in.places == nil {
			expected := min(int(c.owner.lastInputs.Load()), mostExpectedInputs)
			in.places, in.list = make(map[uint64]int, expected), make([]local.Input, 0, expected)
		}
		in.places[hash], in.list = len(in.list), append(in.list, input)
	}
}

// takeInputs returns what c's loader has read. A goroutine that it left behind may still be reading.
func (r *Runner) takeInputs(c *call) ([]local.Input, Doubt) {
	c.inputs.mu.Lock()
	defer c.inputs.mu.Unlock()
	list, doubt := slices.Clone(c.inputs.list), c.inputs.doubt
	if len(list) > 0 {
		c.owner.lastInputs.Store(int32(len(list)))
	}
	if len(c.flights) > 1 && len(list) > smallBatch {
		r.batchesAreSmall.Store(true)
	}
	if len(c.flights) > smallBatch && len(c.flights)*len(list) > maxInputs {
		doubt = max(doubt, TooManyInputs)
	}
	return list, doubt
}

// maxBatch returns the most keys in one call of LoadMany.
func (r *Runner) maxBatch() int {
	if r.batchesAreSmall.Load() {
		return min(r.cfg.MaxBatch, smallBatch)
	}
	return r.cfg.MaxBatch
}
