package limiter

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/limit/adaptive"
)

// slot is one unit of concurrency, of which there are MaxInFlight.
//
// A loader that reads a cache lends its slot to the load that it waits for.
// Otherwise, loaders that hold every slot would all wait for a free one.
type slot struct {
	holders []*permit // Each waits for the one after it, so only the last is at work.
	spare   bool      // It was granted in the spare lane.
	inUse   bool      // A holder has started. Until then the slot is only booked.
}

// permit is a granted place: the booking of a slot, and of a token of the rate. It implements
// seam.Permit, where its exported methods are described. Its limiter's lock guards it.
type permit struct {
	limiter   *Limiter
	partition string // The tenant. Nested loads count as its own, whatever their keys.
	slot      *slot  // Nil once released.
	// These are memory for a slot that is not borrowed.
	ownSlot    slot
	onlyHolder [1]*permit

	since               mono.Time     // When it was granted, and later when it started.
	away                time.Duration // From the grant to the call of Start.
	keys                int
	mayStart            chan struct{} // It is made only if Start has to block.
	started, turnedBack bool
	call                *adaptive.Call // Nil unless an adaptive limit is timing the load.
}

// canLend reports whether p holds a slot that it has not already lent.
func (p *permit) canLend() bool { return p.slot != nil && p.slot.holders[len(p.slot.holders)-1] == p }

func (p *permit) Discount() {
	p.limiter.mu.Lock()
	defer p.limiter.mu.Unlock()
	if p.call != nil {
		p.call.Discount()
	}
}

func (p *permit) Release() {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.call != nil {
		p.call.End(time.Now())
	}
	if !p.started {
		l.unspentTokens--
	}
	// A lender may finish before its borrower, so the slot is free only when
	// every holder has released it.
	p.slot.holders = slices.DeleteFunc(p.slot.holders, func(holder *permit) bool { return holder == p })
	if len(p.slot.holders) == 0 {
		l.free(p.slot, p.partition) // All holders of a slot have one tenant.
	}
	p.slot = nil
	l.startReady()
	took, starved := mono.Now().Sub(p.since), l.queued() > 0 && l.slots < l.maxSlots() && l.places+1 >= l.maxPlaces()
	if p.started {
		l.lead.observe(p.away, max(took, 1), starved)
	} else if !p.turnedBack {
		l.lead.observe(took, 0, starved)
	}
	l.dispatch()
}

func (l *Limiter) free(s *slot, partition string) {
	l.places--
	l.placesByTenant.add(partition, -1)
	if s.spare {
		l.sparePlaces--
	}
	if s.inUse {
		l.slots--
		l.slotsByTenant.add(partition, -1)
		if s.spare {
			l.spareSlots--
		}
	}
}
