package limiter

import (
	"math"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// A permit that finds no slot or token to start with has a lease by now, for which other
// processes may be waiting. So it waits only for two of its round trips, or for minStartWait
// if that is more, and never for longer than MaxWait.
const minStartWait = 25 * time.Millisecond

// readyList has the permits that wait in Start, oldest first.
type readyList []*permit

func (p *permit) Start(keys int) bool {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	p.keys, p.away = keys, mono.Now().Sub(p.since)
	*l.ready = append(*l.ready, p)
	l.dispatch()
	if p.started {
		return true
	}

	p.mayStart = make(chan struct{})
	timeout := time.NewTimer(min(max(2*p.away, 2*l.lead.away, minStartWait), l.cfg.MaxWait))
	defer timeout.Stop()
	l.mu.Unlock()
	select {
	case <-p.mayStart:
	case <-timeout.C:
	}
	l.mu.Lock()
	if !p.started {
		*l.ready = slices.DeleteFunc(*l.ready, func(other *permit) bool { return other == p })
		p.turnedBack = true
		l.lead.turnBack(l.slots >= l.maxSlots())
	}
	return p.started
}

// startReady starts the permits that are ready, for as long as there are slots and tokens. It
// returns when to try again if a token is lacking, and otherwise zero.
func (l *Limiter) startReady() time.Duration {
	for {
		next := l.nextToStart()
		if next < 0 {
			return 0
		}
		if missing := 1 - l.tokens.Tokens(); missing > 0 {
			l.usage.LackedRate = true
			return l.timeToGain(missing)
		}
		l.start((*l.ready)[next])
		*l.ready = slices.Delete(*l.ready, next, next+1)
	}
}

// nextToStart returns the index of the first ready permit that can have a slot, or -1. As with
// places, the last free slot is for the tenant that holds the fewest, even while its load is at Redis.
func (l *Limiter) nextToStart() int {
	if len(*l.ready) == 0 {
		return -1
	}
	fewest := math.MaxInt
	if l.slots == l.maxSlots()-1 {
		for tenant, places := range *l.placesByTenant {
			if slots := (*l.slotsByTenant)[tenant]; slots < places {
				fewest = min(fewest, slots)
			}
		}
	}
	return slices.IndexFunc(*l.ready, func(p *permit) bool {
		return p.slot.inUse || (l.slots < l.maxSlots() && (*l.slotsByTenant)[p.partition] <= fewest &&
			(!p.slot.spare || spareHasRoom(l.spareSlots, l.maxSlots())))
	})
}

func (l *Limiter) start(p *permit) {
	if !p.slot.inUse {
		p.slot.inUse = true
		l.slots++
		l.slotsByTenant.add(p.partition, 1)
		if p.slot.spare {
			l.spareSlots++
		}
		l.usage.PeakSlots = max(l.usage.PeakSlots, l.slots)
	}
	l.tokens.Reserve()
	l.unspentTokens--
	l.loads++
	l.usage.Loads++
	p.started, p.since = true, mono.Now()
	if l.adaptive != nil {
		p.call = l.adaptive.Start(time.Now(), p.keys, l.slots)
	}
	if p.mayStart != nil {
		close(p.mayStart)
	}
}
