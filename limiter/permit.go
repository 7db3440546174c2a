package limiter

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/limit/adaptive"
)

// slot is one unit of concurrency, of which there are MaxInFlight.
//
// A loader that reads a cache lends its slot to the load that it waits for.
// Otherwise, loaders that hold every slot would all wait for a free one.
type slot struct {
	holders []*permit // Each waits for the one after it, so only the last is at work.
	spare   bool      // It was granted in the spare lane.
}

// permit is a granted place: a slot, and a token of the rate. It implements
// seam.Permit, where its exported methods are described. Its limiter's lock guards it.
type permit struct {
	limiter      *Limiter
	partition    string // The tenant. Nested loads count as its own, whatever their keys.
	slot         *slot  // Nil once released.
	tokenUnspent bool
	call         *adaptive.Call // Nil unless an adaptive limit is timing the load.
}

// canLend reports whether p holds a slot that it has not already lent.
func (p *permit) canLend() bool { return p.slot != nil && p.slot.holders[len(p.slot.holders)-1] == p }

func (p *permit) Spend(keys int) {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	p.tokenUnspent = false
	l.unspentTokens--
	l.loads++
	l.usage.Loads++
	if l.adaptive != nil {
		p.call = l.adaptive.Start(time.Now(), keys, l.slots)
	}
	l.tokens.Reserve() // dispatch has made sure that the token is there.
	l.dispatch()
}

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
	if p.tokenUnspent {
		l.unspentTokens--
	}
	// A lender may finish before its borrower, so the slot is free only when
	// every holder has released it.
	p.slot.holders = slices.DeleteFunc(p.slot.holders, func(holder *permit) bool { return holder == p })
	if len(p.slot.holders) == 0 {
		l.slots--
		l.slotsByTenant.add(p.partition, -1) // All holders of a slot have one tenant.
		if p.slot.spare {
			l.spareSlots--
		}
	}
	p.slot = nil
	l.dispatch()
}
