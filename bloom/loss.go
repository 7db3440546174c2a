package bloom

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

const (
	// The first filter that Redis loses is rebuilt at once. After each further
	// loss the fleet pauses, for four times as long as after the one before.
	firstLossPause = 2 * time.Second
	lastLossPause  = 10 * time.Minute
	// mostLosses is where the count stops. Its pause is lastLossPause.
	mostLosses = 7
	// forgetLossesAfter is how long there must be no loss for the count to start afresh.
	forgetLossesAfter = 3 * lastLossPause
)

// losses counts the bitmaps that Redis has lost lately for no reason that the cache
// knows of. A Redis that is short of memory evicts each new one too, and without
// a pause the fleet would scan its table all the time.
type losses struct {
	count       int
	last        mono.Time
	pausedUntil mono.Time
	voids       uint64 // The filter's, at the last loss.
}

func (l *losses) pause() time.Duration {
	if l.count < 2 {
		return 0
	}
	return min(firstLossPause<<(2*(l.count-2)), lastLossPause)
}

// checkForLoss deals with a bitmap or a build that should be in Redis and is not.
// A Clear, a restart and a failover remove them too. But those void the filter
// or end the epoch before the view shows anything missing.
func (u *upkeep) checkForLoss(ctx context.Context, view seam.FilterView, epoch uint64) {
	if u.losses.count > 0 && u.losses.voids != u.voids.Load() {
		u.losses = losses{} // Whoever clears the cache expects a new filter.
		u.problem.Store(nil)
	}
	b := u.lastBuild
	lostCopy, lostBuild, lostOthers := u.keepOwnCopy(view, epoch), u.judgeLastBuild(view, epoch), u.judgeNews(view, epoch)
	if !lostCopy && !lostBuild && !lostOthers {
		return
	}
	u.noteLosses(u.recentLosses() + 1)
	if pause := u.losses.pause(); pause > 0 {
		u.losses.pausedUntil = mono.Now().Add(pause)
		u.owner.Shared.PauseBuilds(ctx, pause, u.losses.count)
	}
	if lostBuild && b.err != nil { // A commit would have told the others.
		u.owner.Shared.AnnounceLostBuild(ctx)
	}
}

// lastLook describes the last view that was newer than all news of builds.
type lastLook struct {
	at           mono.Time
	epoch, voids uint64
}

// judgeNews reports whether another process has built a filter that Redis no longer
// has. Every process counts that, or each would have to learn it from scans of its own.
func (u *upkeep) judgeNews(view seam.FilterView, epoch uint64) (lost bool) {
	if view.At < view.NewsAt {
		return false
	}
	last, now := u.lastLook, lastLook{view.At, epoch, u.voids.Load()}
	u.lastLook = now
	return view.NewsAt > last.at && view.Head.ID == 0 && !view.Newer && last.epoch == now.epoch && last.voids == now.voids
}

// keepOwnCopy decides what becomes of the current filter if Redis has none, and
// reports whether Redis has just lost it.
func (u *upkeep) keepOwnCopy(view seam.FilterView, epoch uint64) (lost bool) {
	switch built := u.current.Load(); {
	case built == nil || view.Head.ID != 0:
	case view.Newer, !built.unshared && built.epoch != epoch:
		u.replace(built, nil)
	case !built.unshared:
		own := *built
		own.unshared = true
		return u.replace(built, &own)
	}
	return false
}

// judgeLastBuild reports whether Redis has lost this process's last build. If Redis
// has no filter then, the result of the scan is put to use here.
func (u *upkeep) judgeLastBuild(view seam.FilterView, epoch uint64) (lost bool) {
	b := u.lastBuild
	if b == nil || view.At < b.endedAt {
		return false
	}
	missing := view.Head.ID == 0
	lost = b.epoch == epoch && b.voids == u.voids.Load() && !view.Newer &&
		view.Head.ID != b.head.ID && (missing || b.err != nil)
	if lost && missing && b.scanned != nil {
		u.install(&builtFilter{bitmap: b.scanned, head: b.head, epoch: b.epoch, unshared: true}, b.voids)
	}
	u.lastBuild = nil
	u.scanning.Store(nil)
	return lost
}

func (u *upkeep) recentLosses() int {
	if mono.Now().Sub(u.losses.last) > forgetLossesAfter {
		return 0
	}
	return u.losses.count
}

func (u *upkeep) noteLosses(count int) {
	now := mono.Now()
	u.losses = losses{count: min(count, mostLosses), last: now, pausedUntil: now, voids: u.voids.Load()}
	u.problem.Store(new(problemLost))
	u.owner.Logger.Warn("tiercache: Redis lost the filter", "cause", problemLost, "losses", u.losses.count, "pause", u.losses.pause())
}
