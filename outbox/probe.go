package outbox

import (
	"context"
	"fmt"
	"weak"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// showToProbe lets package cachetest wait for o's rows. Run would be too late for that, since
// a test may write before its goroutine has started.
func (o *Outbox) showToProbe() {
	if o.store == nil {
		return
	}
	pointer := weak.Make(o)
	seam.Reveal(o.store).Probe().NoteOutbox(func() seam.OutboxProbe {
		if live := pointer.Value(); live != nil {
			return live.unsettled
		}
		return nil
	})
}

// unsettled only looks. If it delivered the rows as Sync does, a service that never calls Run would pass its tests.
func (o *Outbox) unsettled(ctx context.Context) error {
	stats, err := o.readStats(ctx)
	switch problem := o.Stats().Problem; {
	case err != nil:
		return fmt.Errorf("its outbox cannot be read: %w", err)
	case problem != "":
		return fmt.Errorf("its outbox has a problem: %s", problem)
	case stats.Backlog > 0 && !stats.HasRelay:
		return fmt.Errorf("its outbox has %d undelivered rows, and no process is delivering them (Outbox.Run does that)", stats.Backlog)
	case stats.Backlog > 0:
		return fmt.Errorf("its outbox has %d undelivered rows", stats.Backlog)
	default:
		return nil
	}
}
