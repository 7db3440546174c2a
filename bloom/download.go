package bloom

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	// After a failed read of Redis, the pause doubles from firstReread to lastReread.
	firstReread = 50 * time.Millisecond
	lastReread  = 2 * time.Second
	// followLogEvery is how often a filter that is in sync reads the log of
	// additions. It needs none of them, but its position must stay within the log.
	followLogEvery = 5 * time.Second
)

// download is a copy of the shared filter that is not complete yet. It outlasts
// an error, and with a log of additions also a gap.
type download struct {
	builtFilter
	voids uint64 // The filter's, from before the download began.
	done  int    // How many bytes it has.
}

// follow brings the filter in line with the shared one that head describes, and
// reports whether it is. The feed is already up, so each addition is in the bits
// or the log, or arrives as a message, or is still in our own journal.
func (u *upkeep) follow(ctx context.Context, head format.FilterHead, epoch uint64) bool {
	now := mono.Now()
	if now < u.reread.at {
		return false
	}
	var err error
	if built := u.current.Load(); built.copies(head) && built.log.Log != "" && (built.epoch != epoch || now >= u.nextLogAt) {
		err = u.followLog(ctx, built, epoch)
	}
	if built := u.current.Load(); err == nil && (!built.copies(head) || built.epoch != epoch) {
		err = u.download(ctx, head, epoch)
	}
	if err != nil {
		u.reread.fail(firstReread, lastReread)
		return false
	}
	u.reread.pause = 0
	return true
}

// followLog moves the current filter on to the end of the log, and into epoch.
func (u *upkeep) followLog(ctx context.Context, built *builtFilter, epoch uint64) error {
	next := *built
	err := u.catchUp(ctx, &next, epoch)
	u.replace(built, &next)
	u.nextLogAt = mono.Now().Add(followLogEvery)
	return err
}

// catchUp adds the keys from the log to b, which then belongs to epoch. If the log
// lacks some, b gives it up and stays in its own epoch.
func (u *upkeep) catchUp(ctx context.Context, b *builtFilter, epoch uint64) error {
	whole, err := u.owner.Shared.ReadLog(ctx, b.head, &b.log, b.add)
	if whole {
		b.epoch = epoch
	} else if err == nil {
		b.log = seam.LogPosition{}
	}
	return err
}

// download fetches the shared filter, or the rest of it.
func (u *upkeep) download(ctx context.Context, head format.FilterHead, epoch uint64) error {
	shared, d := u.owner.Shared, u.partial
	if d != nil && (d.head != head || d.voids != u.voids.Load()) {
		d = nil
	}
	if d != nil && d.epoch != epoch && d.log.Log != "" {
		if err := u.catchUp(ctx, &d.builtFilter, epoch); err != nil {
			return err
		}
	}
	if d == nil || d.epoch != epoch {
		var err error
		if d, err = u.beginDownload(ctx, head, epoch); err != nil {
			return err
		}
	}
	err := shared.Download(ctx, head, d.done, func(offset int, bits string) {
		d.merge(offset, bits)
		d.done, u.reread.pause = offset+len(bits), 0
	})
	if err != nil {
		return err
	}
	u.problem.Store(nil)
	u.install(&d.builtFilter, d.voids)
	u.endDownload()
	u.nextLogAt, u.askAgain.pause = mono.Now().Add(followLogEvery), 0
	return nil
}

func (u *upkeep) beginDownload(ctx context.Context, head format.FilterHead, epoch uint64) (*download, error) {
	u.endDownload()
	shared := u.owner.Shared
	d := &download{builtFilter: builtFilter{head: head, epoch: epoch}, voids: u.voids.Load()}
	// The position comes before the first piece, so the log has what the pieces lack.
	if _, err := shared.ReadLog(ctx, head, &d.log, nil); err != nil {
		return nil, err
	}
	d.bitmap = newBitmap(head)
	u.incoming.Store(d.bitmap)
	for _, hash := range shared.Undelivered() {
		d.add(hash)
	}
	// If the journal overflowed just now, its additions were replaced by a
	// Clear and are missing above. The epoch shows that.
	if shared.Epoch() != epoch {
		u.endDownload()
		return nil, seam.ErrFilterGone
	}
	u.partial = d
	return d, nil
}

func (u *upkeep) endDownload() {
	u.partial = nil
	u.incoming.Store(nil)
}
