package load

import (
	"context"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// takeReplies completes the flights for which a poll has found a result, and returns the others.
func (r *Runner) takeReplies(ctx context.Context, flights []*Flight, asked local.Moment) (left []*Flight) {
	found := make([]entries.Found, len(flights))
	var doubted []*entries.Found
	for i, f := range flights {
		if found[i] = r.decodeReply(f, asked); found[i].NeedsCheck() {
			doubted = append(doubted, &found[i])
		}
	}
	if len(doubted) > 0 {
		r.cfg.Check(ctx, doubted)
	}
	for i, f := range flights {
		if !r.completeFromRedis(f, found[i]) {
			left = append(left, f)
		}
	}
	return left
}

// decodeReply returns the entry that Redis has answered with, if that was fresh when f
// began. If Redis has failed, or cannot be believed, f gives up its lease.
func (r *Runner) decodeReply(f *Flight, asked local.Moment) entries.Found {
	reply, found := &f.redis, entries.Found{State: &f.redis}
	if reply.Status == seam.Unavailable || (reply.Status == seam.Hit && reply.Doubtful) {
		f.lease.plan = withoutLease
	}
	if f.lease.wanted() && reply.Status == seam.Hit && reply.Entry.FreshUntil > f.began.At {
		// The codec gets a goroutine of its own. If it called runtime.Goexit in this
		// one, the flight would never complete.
		var decoding sync.WaitGroup
		decoding.Go(func() { found.Entry = r.cfg.Codec.Decode(f.miss.key(), reply, asked) })
		decoding.Wait()
	}
	return found
}

// completeFromRedis completes f with what was found, if that will do.
func (r *Runner) completeFromRedis(f *Flight, found entries.Found) bool {
	e := found.Entry
	if e == nil || e.FreshUntil <= f.began.At || (f.kind == refresh && e.FreshUntil <= mono.Now()) {
		return false
	}
	if !e.Absent {
		r.cfg.RowFound(f.miss.Text)
	}
	r.complete(f, Result{Outcome: FoundInRedis, Entry: e}, e)
	return true
}
