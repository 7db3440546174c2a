package engine

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
)

const (
	// lookupBatch is the most keys that one call asks Redis about at a time.
	lookupBatch = 1000
	// The entries of a batch are decoded by up to maxDecoders goroutines, which take
	// at least minShare each.
	maxDecoders = 4
	minShare    = 32
	// clockError is how far apart two readings of one load's time may be, when one
	// of them came through Redis's clock.
	clockError = 50 * time.Millisecond
)

// redisReads is the part of seam.Remote that the reader uses.
type redisReads interface {
	AwaitFirstContact(ctx context.Context) bool
	Listening() bool
	Sibling(name string) any
	CatchUp(ctx context.Context) seam.Heard
	Get(ctx context.Context, keys []*seam.KeyState)
	CheckNewTags(ctx context.Context, keys []*seam.KeyState)
}

// redisReply is what Redis said about a key, with what the read noted before asking.
// An invalidation that came in between must keep the reply out of L1.
type redisReply struct {
	seam.KeyState
	found      entries.Found
	turnedDown bool // The entry has failed its check.
	asked      local.Moment
	drops      uint64
}

// askRedis answers reads from Redis.
func (rd *reader) askRedis(ctx context.Context, reads []*read) []*read {
	usable := rd.redis != nil
	for batch := range slices.Chunk(reads, lookupBatch) {
		// Once Redis has failed a whole batch, the later ones do not wait for it again.
		usable = usable && rd.fetch(ctx, batch)
		if !usable {
			for _, r := range batch {
				r.stopBatchUsingRedis()
			}
		}
		rd.decodeReplies(batch)
		rd.checkReplies(ctx, batch)
		for _, r := range unfinished(batch) {
			rd.doWithoutRedis(ctx, r)
		}
	}
	return unfinished(reads)
}

// fetch gets a reply for each read that may use Redis. It reports false if Redis failed them all.
func (rd *reader) fetch(ctx context.Context, reads []*read) bool {
	if !slices.ContainsFunc(reads, func(r *read) bool { return r.redis == redisUsable }) {
		return true
	}
	defer reads[0].trace.waitedForRedis(mono.Now())
	if !rd.redis.AwaitFirstContact(ctx) {
		return false
	}
	asked := rd.local.Now()
	var room []redisReply
	states := make([]*seam.KeyState, 0, len(reads))
	for i, r := range reads {
		if r.redis != redisUsable {
			continue
		}
		if r.roomForReply == nil {
			if room == nil {
				room = make([]redisReply, len(reads))
			}
			r.roomForReply = &room[i]
		}
		r.reply = r.roomForReply
		*r.reply = redisReply{KeyState: seam.KeyState{Key: rd.textOf(r), Variant: r.variant}, asked: asked, drops: rd.local.Drops(r.id.ID)}
		states = append(states, &r.reply.KeyState)
	}
	rd.redis.Get(ctx, states)
	rd.emptyLookups.note(states)
	return slices.ContainsFunc(states, func(s *seam.KeyState) bool { return s.Status != seam.Unavailable })
}

// decodeReplies calls decodeReply for each read. Decoding is most of a large batch's
// time, so it shares that out among a few cores.
func (rd *reader) decodeReplies(reads []*read) {
	hits := 0
	for _, r := range reads {
		if r.redis == redisUsable && r.reply.Status == seam.Hit {
			hits++
		}
	}
	if hits >= 2*minShare {
		var helpers sync.WaitGroup
		defer helpers.Wait()
		for n := min(hits/minShare, runtime.GOMAXPROCS(0), maxDecoders); n > 1; n-- {
			share := reads[:len(reads)/n]
			reads = reads[len(share):]
			helpers.Go(func() {
				for _, r := range share {
					rd.decodeReply(r)
				}
			})
		}
	}
	for _, r := range reads {
		rd.decodeReply(r)
	}
}

// decodeReply decodes the entry in r's reply, if there is one, and answers r if that is all it takes.
func (rd *reader) decodeReply(r *read) {
	if r.redis != redisUsable || r.reply.Status == seam.Unavailable {
		return
	}
	// Readers of a hot key come back from Redis together, and one decoding serves them all.
	if e := rd.local.Servable(r.id, mono.Now()); e != nil && !r.skipsL1() {
		r.answerFresh(e, SourceL1)
		return
	}
	reply := r.reply
	reply.found = entries.Found{
		State: &reply.KeyState, Entry: rd.codec.Decode(r.entryKey(), &reply.KeyState, reply.asked),
		Strict: r.strict, Heard: r.heard, InputOf: r.inputOf,
		TiersOnly: r.purpose == forPeek || r.purpose == forAudit || (r.inputOf != nil && r.inputOf.TiersOnly),
	}
	reply.Entry.Payload = nil // It is not needed while the read waits for a load.
	if !reply.found.NeedsCheck() {
		rd.takeEntry(r)
	}
}

// checkReplies goes on with the entries that cannot be believed on Redis's word alone.
func (rd *reader) checkReplies(ctx context.Context, reads []*read) {
	var doubted []*read
	var list []*entries.Found
	for _, r := range reads {
		if r.redis == redisUsable && r.reply.found.NeedsCheck() {
			doubted, list = append(doubted, r), append(list, &r.reply.found)
		}
	}
	if len(list) == 0 {
		return
	}
	// Reads that have a value to fall back on wait for an input's load no longer than for their own.
	if patience := rd.fallback.Patience(); patience > 0 && !slices.ContainsFunc(doubted, func(r *read) bool { return !rd.hasFallback(r) }) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, doubted[0].began.At.Add(patience).Sub(mono.Now()))
		defer cancel()
	}
	rd.check(ctx, list)
	for _, r := range doubted {
		found := &r.reply.found
		r.reply.turnedDown = found.Entry == nil && ctx.Err() == nil
		if found.Err != nil && r.purpose == forCheck {
			// A rebuild would meet the same failure, and each level above would repeat both.
			rd.fallBack(r, loadFailed, found.Err)
		} else {
			rd.takeEntry(r)
		}
	}
}

// doWithoutRedis is for a read that Redis has not answered.
func (rd *reader) doWithoutRedis(ctx context.Context, r *read) {
	if r.redis == redisUsable && r.reply.Status == seam.Unavailable {
		r.stopUsingRedis()
	}
	switch {
	case r.purpose == forWarm || r.redis == redisUsable:
	case ctx.Err() != nil:
		rd.giveUpWaiting(r, ctx.Err())
	case rd.redis != nil: // A stale copy cannot be checked, so it is served.
		rd.serveWhileRevalidating(r)
	}
}

// takeEntry answers r with the entry in its reply, if there is one and it can be served.
func (rd *reader) takeEntry(r *read) {
	reply, e := r.reply, r.reply.found.Entry
	// If Redis has no entry, a stale copy may have been invalidated, and is only a fallback now.
	// Warm has its own idea of what is fresh enough.
	if e == nil || r.purpose == forWarm {
		return
	}
	if r.verdict != seam.Pass && !e.Absent() {
		rd.healFilter(reply.Key)
	}
	if !reply.Doubtful && !reply.found.Stale && mono.Now() < e.FreshUntil {
		rd.local.Fill(r.id, e, reply.drops)
		r.answerFresh(e, SourceL2)
		return
	}
	if reply.Doubtful {
		r.stopUsingRedis()
	}
	rd.keepAsStaleCopy(r, e)
	// If an input could not be loaded, a rebuild would be no fresher, and would remove the entry.
	if !reply.found.Stale || mono.Now() >= e.FreshUntil || !rd.serveFallback(r) {
		rd.serveWhileRevalidating(r)
	}
}

// keepAsStaleCopy makes e, which came from Redis, the stale copy of r, unless r has a newer one.
func (rd *reader) keepAsStaleCopy(r *read, e *local.Entry) {
	if have := r.staleCopy.entry; have != nil && have.LoadedAt >= e.LoadedAt.Add(clockError) {
		return
	}
	r.staleCopy = answer{entry: e, source: SourceL2, stale: true}
	if !r.reply.Doubtful && !r.reply.found.Stale && !e.Absent() {
		rd.local.Fill(r.id, e, r.reply.drops)
	}
}
