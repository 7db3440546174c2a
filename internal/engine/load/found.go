package load

import (
	"context"
	"sync"

	"github.com/tiercache/tiercache/internal/base/guard"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/local"
)

// beginLookups is called before Redis is asked about flights. It returns the present moment.
func (r *Runner) beginLookups(flights []*Flight) local.Moment {
	for _, f := range flights {
		if f.lease.wanted() {
			f.joinable = r.cfg.Local.BeginLookup(&f.registration)
		}
	}
	return r.cfg.Local.Now()
}

// takeReplies completes the flights for which a poll has found a result, and returns the others.
func (r *Runner) takeReplies(ctx context.Context, flights []*Flight, asked local.Moment) (left []*Flight) {
	found := make([]entries.Found, len(flights))
	var doubted []*entries.Found
	for i, f := range flights {
		if found[i] = r.decodeReply(f, asked); found[i].NeedsCheck() {
			doubted, f.turnedDown = append(doubted, &found[i]), f.redis.Seen // If it passes, f is done.
		}
	}
	if len(doubted) > 0 {
		r.check(ctx, flights, doubted)
	}
	for i, f := range flights {
		if !r.completeFromRedis(f, found[i]) {
			left = append(left, f)
		}
	}
	return left
}

// check has entries checked for flights, which their inputs must then not wait for.
func (r *Runner) check(ctx context.Context, flights []*Flight, doubted []*entries.Found) {
	c := &Caller{owner: r.cfg.Cache, worksFor: flights, parent: r.queue.parentOf(flights), isCheck: true}
	for _, f := range flights {
		c.ids = append(c.ids, f.miss.ID)
	}
	defer c.ended.Store(true)
	ctx, cancel := context.WithTimeout(c.attachTo(ctx), r.cfg.LoadTimeout)
	defer cancel()
	// The check runs the user's code, as a loader's reads do.
	done := make(chan error, 1)
	go guard.Run("the check of an entry's inputs", func() error {
		r.cfg.Check(ctx, doubted)
		return nil
	}, func(err error) { done <- err })
	if <-done != nil {
		for _, found := range doubted {
			found.Entry = nil
		}
	}
}

// decodeReply returns the entry that Redis has answered with, if that was fresh when f
// began. If Redis has failed, or cannot be believed, f gives up its lease.
func (r *Runner) decodeReply(f *Flight, asked local.Moment) entries.Found {
	reply, found := &f.redis, entries.Found{State: &f.redis, Strict: f.miss.Strict, Heard: f.miss.Heard}
	if reply.Status == seam.Unavailable || (reply.Status == seam.Hit && reply.Doubtful) {
		f.lease.plan = withoutLease
	}
	if f.lease.wanted() && reply.Status == seam.Hit && reply.Seen != f.turnedDown && reply.Entry.FreshUntil > f.began.At {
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
	if e == nil || found.Stale || e.FreshUntil <= f.began.At || (f.kind == refresh && e.FreshUntil <= mono.Now()) {
		return false
	}
	if f.joinable && !r.cfg.Local.TakeLookup(&f.registration) {
		f.redis.Seen, f.turnedDown = "", "" // If Redis still has that entry, it is a new one.
		return false
	}
	if !e.Absent() {
		r.cfg.RowFound(f.miss.Text)
	}
	r.complete(f, Result{Outcome: FoundInRedis, Entry: e}, e)
	return true
}
