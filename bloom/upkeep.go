package bloom

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/base/guard"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// After a failed build, the pause doubles from firstRetry to lastRetry.
	firstRetry = 250 * time.Millisecond
	lastRetry  = time.Minute
	// While another process builds, the pause between two requests for the lease
	// doubles from firstAsk to checkEvery.
	firstAsk = 125 * time.Millisecond
	// checkEvery is how often the filter is checked for age and fill.
	checkEvery = time.Second
	// keepForeignFor keeps two sources that share a name from scanning in turns without a pause.
	keepForeignFor = time.Hour
)

// These are the texts of Stats.Problem. An error from Keys may quote the user's
// data, so only the log has it.
const (
	problemNoRedis = "it is neither downloaded nor built until Redis and its feed are up"
	problemFailed  = "the last build failed, and the log says why"
	problemForeign = "it was built from another database, so every key passes: give each database's caches their own names"
	problemLost    = "Redis has evicted or deleted it, so rebuilds back off: check that maxmemory leaves room for it"
)

// Start keeps the filter up to date until tasks is stopped.
func (f *Filter) Start(owner seam.FilterOwner, tasks *task.Group) {
	f.owner = owner
	now := mono.Now()
	u := &upkeep{Filter: f, tasks: tasks, buildDone: make(chan *build, 1)}
	u.rebuild.at, u.askAgain.at, u.replaceAgain.at, u.reread.at = now, now, now, now
	tasks.Go(u.run)
}

// upkeep is the state of the loop that builds and downloads. A build has a
// goroutine of its own, so that a long scan does not hold up a download.
type upkeep struct {
	*Filter
	tasks *task.Group

	building  bool
	buildDone chan *build // Receives the running build once it has ended.
	// lastBuild has ended, and waits for a view of Redis that shows what became of it.
	lastBuild *build
	rebuild   backoff // After a build that failed.
	askAgain  backoff // After a build that was not this process's to make.
	// replaceAgain follows a build that replaced a bitmap which this process could not
	// trust. On a server that hides its restarts, each gap in the feed calls for one.
	replaceAgain backoff
	losses       losses
	lastLook     lastLook
	// neededCapacity is what the next filter must be sized for, if the keys have
	// outgrown Config.Capacity.
	neededCapacity int64

	partial   *download // Nil unless a download has been interrupted.
	reread    backoff   // After a read of the bitmap or its log that failed.
	nextLogAt mono.Time
}

// build is one attempt at a new filter.
type build struct {
	head         format.FilterHead
	epoch, voids uint64  // From before it began.
	scanned      *bitmap // Nil unless the scan was completed.
	err          error
	endedAt      mono.Time

	replacesDistrusted bool
}

// backoff holds something back until a time, for twice as long after each failure.
type backoff struct {
	at    mono.Time
	pause time.Duration // The last one, or zero after a success.
}

func (b *backoff) fail(first, last time.Duration) {
	b.pause = min(max(2*b.pause, first), last)
	b.at = mono.Now().Add(b.pause)
}

func (u *upkeep) run() {
	ctx := u.tasks.Context()
	for {
		select {
		case b := <-u.buildDone:
			u.buildEnded(b)
		default:
		}
		began := mono.Now()
		if u.owner.Shared == nil {
			u.updateLocal(ctx)
		} else {
			u.updateShared(ctx)
		}
		pause := checkEvery
		for _, at := range [...]mono.Time{u.rebuild.at, u.askAgain.at, u.replaceAgain.at, u.reread.at} {
			if at > began {
				pause = min(pause, max(at.Sub(mono.Now()), time.Millisecond))
			}
		}
		if !u.wake.Wait(ctx, pause) {
			return
		}
	}
}

// updateLocal builds the filter of a cache that has no L2, if that is due.
func (u *upkeep) updateLocal(ctx context.Context) {
	if built := u.current.Load(); built != nil && !u.needsRebuild(built, mono.Now().Sub(built.builtAt)) {
		return
	}
	u.startBuild(0, func(b *build) error {
		if err := u.scan(ctx, b); err != nil {
			return err
		}
		u.problem.Store(nil)
		u.install(&builtFilter{bitmap: b.scanned, head: b.head, builtAt: mono.Now()}, b.voids)
		return nil
	})
}

// updateShared brings the filter in line with the one in Redis, and builds that
// one if it is missing or due.
func (u *upkeep) updateShared(ctx context.Context) {
	shared := u.owner.Shared
	epoch, view := shared.Epoch(), shared.View()
	if epoch == 0 {
		// The feed is not up. A bitmap downloaded now would miss the keys that
		// are added before it is. Nor is one built for this process alone, since a
		// fleet that starts during an outage would scan its table once for each.
		return
	}
	u.checkForLoss(ctx, view, epoch)
	if view.Head.ID == 0 {
		u.endDownload()
	} else if !u.follow(ctx, view.Head, epoch) {
		return
	}
	built := u.current.Load()
	due := built != nil && u.needsRebuild(built, view.Age)
	paused := u.losses.count > 0 && mono.Now() < u.losses.pausedUntil
	distrusted := view.Head.ID == 0 && view.Seen != ""
	paused = paused || (distrusted && mono.Now() < u.replaceAgain.at)
	if view.Newer || view.At < view.NewsAt || paused || (view.Head.ID != 0 && !due) {
		return
	}
	u.startBuild(epoch, func(b *build) error {
		b.replacesDistrusted = distrusted
		return shared.Build(ctx, b.head, view, func(ctx context.Context) ([]byte, int64, error) {
			if err := u.scan(ctx, b); err != nil {
				return nil, 0, err
			}
			return b.scanned.bytes(), b.head.Scanned, nil
		})
	})
}

// needsRebuild reports whether the filter is too full or too old. It also sets
// the capacity for the next build.
func (u *upkeep) needsRebuild(built *builtFilter, age time.Duration) bool {
	held := max(built.head.Scanned, built.estimateKeys())
	// The estimate is a few percent off in a small filter, so it gets a margin.
	overfull := built.head.Scanned > built.head.Capacity || held > built.head.Capacity+built.head.Capacity/20+10
	if overfull && built.head.Size < format.MaxFilterSize {
		u.neededCapacity = 2 * held
		return true
	}
	u.neededCapacity = 0
	if built.head.Scanned > int64(u.cfg.Capacity) {
		u.neededCapacity = 2 * built.head.Scanned
	}
	return u.cfg.RebuildEvery > 0 && age >= u.cfg.RebuildEvery || u.isForeign(built) && age >= keepForeignFor
}

// startBuild calls run on a new goroutine, unless a build is running or the last
// one ended too recently.
func (u *upkeep) startBuild(epoch uint64, run func(*build) error) {
	if u.building || u.lastBuild != nil || mono.Now() < max(u.rebuild.at, u.askAgain.at) {
		return
	}
	head := newHead(max(int64(u.cfg.Capacity), u.neededCapacity), u.cfg.FalsePositiveRate)
	if u.cfg.Source != 0 {
		head.ID = uint64(u.cfg.Source)<<32 | head.ID>>32
	}
	b := &build{head: head, epoch: epoch, voids: u.voids.Load()}
	u.building = u.tasks.Go(func() {
		defer u.wake.Raise()
		guard.Run("Keys", func() error { return run(b) }, func(err error) {
			b.err, b.endedAt = err, mono.Now()
			u.buildDone <- b
		})
	})
}

// buildEnded sets the time of the next build.
func (u *upkeep) buildEnded(b *build) {
	u.building = false
	switch paused, isPaused := errors.AsType[seam.BuildsPausedError](b.err); {
	case isPaused:
		if min(paused.Losses, mostLosses) > u.recentLosses() {
			u.noteLosses(paused.Losses)
		}
		u.askAgain.fail(firstAsk, checkEvery)
	case errors.Is(b.err, seam.ErrFilterGone): // Another process is building, or has built.
		u.askAgain.fail(firstAsk, checkEvery)
	case b.err == nil || errors.Is(b.err, seam.ErrBuildLost):
		u.rebuild.pause, u.askAgain = 0, backoff{at: mono.Now().Add(firstAsk)}
		if b.replacesDistrusted {
			if mono.Now().Sub(u.replaceAgain.at) > forgetLossesAfter {
				u.replaceAgain.pause = 0
			}
			u.replaceAgain.fail(firstRetry, lastRetry)
		}
		if u.owner.Shared != nil {
			u.lastBuild = b
			u.owner.Shared.RefreshView()
			return // Its bitmap may still be needed, and so has to get the additions.
		}
	default:
		u.buildFailed(b.err)
	}
	u.scanning.Store(nil)
}

func (u *upkeep) buildFailed(err error) {
	u.failedBuilds.Add(1)
	if errors.Is(err, seam.ErrFilterTooLarge) {
		u.problem.Store(new(err.Error()))
	} else {
		u.problem.Store(new(problemFailed))
	}
	firstFailure := u.rebuild.pause == 0 // A run of failures is logged once.
	if firstFailure && u.tasks.Context().Err() == nil {
		u.owner.Logger.Warn("tiercache: filter build failed", "cause", err.Error())
	}
	u.rebuild.fail(firstRetry, lastRetry)
}

// scan makes b's bitmap, with every key and those that are added meanwhile.
func (f *Filter) scan(ctx context.Context, b *build) error {
	bits := newBitmap(b.head)
	f.scanning.Store(bits)
	// A row that was added just before this build began is not among the
	// additions that the build collects. Keys must find it, even on a replica.
	if f.owner.ReplicaLag > 0 {
		task.Sleep(ctx, f.owner.ReplicaLag)
	}
	var n int64
	add := bits.add
	for key, err := range f.cfg.Keys(ctx) {
		if err != nil {
			return fmt.Errorf("bloom: Keys: %w", err)
		}
		if ctx.Err() != nil {
			break
		}
		if f.owner.Hashes(key, add) == nil { // No read can ask for an invalid key.
			n++
		}
	}
	if ctx.Err() != nil { // Keys may have stopped early without saying so.
		return context.Cause(ctx)
	}
	b.scanned, b.head.Scanned = bits, n
	f.builds.Add(1)
	f.owner.Logger.Info("tiercache: filter built", "keys", n)
	return nil
}
