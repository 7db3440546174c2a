package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/fallback"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/spans"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// reader owns the one sequence behind Get, Peek, GetMany, Warm and the check of inputs, and decides
// what each caller is given. It may read the local tier, the filter and Redis, and
// start loads. It invalidates only for the audit.
type reader struct {
	// The fields that a hit looks at come first.
	keys   keyFormat
	strict atomic.Bool // The cache is Strict, or is built from one that is.
	local  *local.Tier
	audit  *audit.Auditor // Nil if the cache has none.

	filter   *bloom.Filter // Nil if the cache has none.
	redis    redisReads    // Nil if the cache has none.
	loads    *load.Runner
	codec    *entries.Codec
	fallback fallback.Chain
	self     *load.Cache // How the cache looks to its loads.
	// repair invalidates a key whose answer an audit has found wrong.
	repair  func(ctx context.Context, text string)
	sources sources
	lag     *local.Lag // It may be nil.
	// loadsByKeyAlone says that the cache has a loader, which sees no values of its caller's context.
	loadsByKeyAlone bool
	maxBatch        int
	partition       func(key any) string // It may be nil.
	tracer          spans.Tracer         // It may be nil.
	closed          *atomic.Bool
	closing         <-chan struct{}

	emptyLookups emptyLookups
	counters     readCounters
}

// missStep is the last step of lookUp, for the reads that no tier could answer.
type missStep func(context.Context, []*read)

// lookUp is the read path. Each step finishes the reads that it can answer, and
// passes on the rest.
//
// The loop goes round again only for a read that joined a load which turned out
// to be too old for it, or that was wrong to skip Redis. The whole path is taken again if the
// cache has meanwhile learned of a source that a strict read must wait for.
func (rd *reader) lookUp(ctx context.Context, reads []*read, onMiss missStep) {
	sources, needsHeartbeat := rd.sources.list.Load(), rd.setTerms(ctx, reads)
	for todo := unfinished(reads); len(todo) > 0; todo = unfinished(todo) {
		if needsHeartbeat {
			rd.awaitHeartbeat(ctx, todo)
		}
		todo = rd.askL1(todo)
		todo = rd.askFilter(todo)
		if !rd.takeLeasesFirst(ctx, todo) {
			todo = rd.askRedis(ctx, todo)
		}
		onMiss(ctx, todo) // For a Get: flight, limiter, lease, loader, or else the last good value.
	}
	if rd.sources.list.Load() != sources && rd.reopenForNewSources(reads) {
		rd.lookUp(ctx, unfinished(reads), onMiss)
	}
}

// unfinished returns the reads that have no outcome yet. It does not change the given slice.
func unfinished(reads []*read) []*read {
	switch first := slices.IndexFunc(reads, (*read).finished); {
	case first < 0:
		return reads
	case !slices.ContainsFunc(reads[first:], func(r *read) bool { return !r.finished() }):
		return reads[:first]
	default:
		return slices.DeleteFunc(slices.Clone(reads), (*read).finished)
	}
}

// singleRead is the memory for a read of one key. Nothing points into it once the read has concluded.
type singleRead struct {
	read  read
	list  [1]*read
	reply redisReply
}

var spareReads = sync.Pool{New: func() any { return new(singleRead) }}

// readOne takes one key along the whole read path.
func (rd *reader) readOne(ctx context.Context, key any, purpose purpose, load func(context.Context) (any, error)) (Result, error) {
	one := spareReads.Get().(*singleRead)
	r := &one.read
	*r = rd.newRead(key, purpose)
	r.load, r.trace, r.roomForReply, one.list[0] = load, rd.newTrace(ctx, purpose), &one.reply, r
	defer r.trace.end()

	rd.lookUp(ctx, one.list[:], rd.loadWave)
	rd.refreshStale(ctx, one.list[:])
	res, err := rd.conclude(ctx, r) // The answer, or else a substitute, or else the error.
	*one = singleRead{}
	spareReads.Put(one)
	return res, err
}

// askL1 answers reads from L1, and gives the others any copy that could not be served.
func (rd *reader) askL1(reads []*read) []*read {
	for _, r := range reads {
		if r.isInput {
			r.watch = rd.local.Watch(r.id.ID)
		}
		e := rd.local.Copy(r.id)
		if e == nil || r.purpose == forWarm {
			continue
		}
		now := mono.Now()
		trusted := r.redis != tiersUnusable && rd.local.Trusts(e, now)
		if trusted && now < e.FreshUntil && rd.suits(e, r, now) {
			r.answerFresh(e, SourceL1)
			continue
		}
		r.staleCopy = answer{entry: e, source: SourceL1, stale: true}
		if trusted {
			rd.serveWhileRevalidating(r)
		}
	}
	return unfinished(reads)
}

// suits reports whether a fresh copy will do for r. If not, r goes on past L1.
func (rd *reader) suits(e *local.Entry, r *read, now mono.Time) bool {
	switch {
	case !r.isInput || rd.redis == nil:
	case r.purpose == forCheck && e.Digest != r.wantDigest:
		// The copy may be the older of the two. If each process went by its own, they
		// would keep replacing each other's entry.
		r.passedL1 = true
	case e.TrustedUntil.Sub(now) < rd.shortestTrust()/4 && rd.redis.Listening():
		// A value is trusted no longer than any input, and among many there is always an old one.
		r.passedL1 = true
	}
	return !r.passedL1
}

// askFilter finishes the reads of keys that do not exist.
func (rd *reader) askFilter(reads []*read) []*read {
	if rd.filter == nil {
		return reads
	}
	for _, r := range reads {
		// The filter is there to spare the database. Peek and the audit do not go on to that,
		// Warm is given keys that exist, and a stale value shows that the row did exist.
		if r.purpose == forPeek || r.purpose == forAudit || r.purpose == forWarm || r.hasStaleValue() {
			continue
		}
		if rd.codec.HasOtherSpellings(rd.textOf(r)) { // The filter has only the row's own.
			continue
		}
		utc, _ := keys.InUTC(rd.textOf(r))
		r.verdict = rd.filter.Check(format.Hash(r.text), r.began.At)
		if r.verdict != seam.Pass && utc != r.text && rd.filter.Check(format.Hash(utc), r.began.At) == seam.Pass {
			r.verdict = seam.Pass
		}
		if r.redis == tiersUnusable && r.verdict != seam.Pass { // The filter may lack a new row.
			r.verdict = seam.Unlikely
		}
		if r.verdict == seam.Absent {
			r.finish(filtered, ErrNotFound)
		}
	}
	return unfinished(reads)
}

// healFilter adds a key to the filter if the filter denies it, although it has a row.
func (rd *reader) healFilter(text string) {
	if rd.filter != nil {
		rd.filter.Found(format.Hash(text), text)
	}
}
