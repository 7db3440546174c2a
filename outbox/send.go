package outbox

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// clearEverything clears each cache that the outbox may have had rows for.
func (p *process) clearEverything(ctx context.Context, because string) {
	p.status.logger.Warn("tiercache: the outbox clears the caches", "because", because)
	p.clear(ctx, p.everyCache())
}

func (p *process) everyCache() []string {
	return distinct(slices.Concat(p.link.Caches(), p.fed, p.inspector.caches()))
}

func (p *process) clear(ctx context.Context, caches []string) {
	changes := map[string]seam.Change{}
	for _, cache := range caches {
		changes[cache] = seam.Change{All: true}
	}
	p.sendAll(ctx, changes)
}

// sendAll makes the writes side by side, so that they share round trips. The store keeps
// those that Redis does not take.
func (p *process) sendAll(ctx context.Context, changes map[string]seam.Change) (refused []error) {
	var mu sync.Mutex
	var sending sync.WaitGroup
	for cache, change := range changes {
		sending.Go(func() {
			if err := p.link.Send(ctx, cache, change); err != nil {
				mu.Lock()
				defer mu.Unlock()
				refused = append(refused, err)
			}
		})
	}
	sending.Wait()
	return refused
}

// flush waits until Redis has acknowledged all that was sent.
func (p *process) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	if err := p.store.Flush(ctx); err != nil {
		return fmt.Errorf("%w: %w", errUndelivered, err)
	}
	return nil
}
