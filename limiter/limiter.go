// Package limiter bounds how much work reaches a database, and how much may
// come from one client.
//
// A [Limiter] is the ceiling on loads. Make one for each database and share it
// among the caches that read from it. Reads that have nothing
// to serve queue for up to MaxWait. Refreshes, warm-up and reads that hold a
// stale value use the spare lane, which gets the capacity that the first lane
// leaves, and a tenth of the places when it leaves none.
//
// A limiter from [New] bounds one process. One from l2's Store.Limiter shares its
// figures with every process that uses the same name.
//
// [Middleware] guards an HTTP server, before its requests reach a cache.
package limiter

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/limit/adaptive"
)

var lastID atomic.Uint64

// hidden lets a store and the caches reach the limiter's innerSide.
type hidden = seam.Hidden[seam.Limiter]

// innerSide implements seam.Limiter, where its methods are described.
type innerSide struct{ l *Limiter }

// Limiter admits loads at a bounded rate and concurrency. It is safe for
// concurrent use, and needs no closing.
type Limiter struct {
	hidden
	id uint64

	// A load needs a place, which is a slot for its concurrency and a token for
	// its rate. mu guards all that follows.
	mu       sync.Mutex
	cfg      Config
	updated  task.Broadcast  // It is notified when cfg changes.
	fleet    *membership     // Nil unless the limiter is a fleet's.
	adaptive *adaptive.Limit // Nil unless cfg.Adaptive is set.
	// limits follows from cfg and the fleet's share. It leaves out the adaptive limit.
	limits Limits

	tokens                        *rate.Limiter
	unspentTokens                 int           // Tokens that are booked for permits, but still in the bucket or yet to come.
	slots, spareSlots             int           // Slots in use, and those among them that the spare lane took.
	places, sparePlaces           int           // The same, with the slots that are only booked.
	slotsByTenant, placesByTenant *tenantCounts // Pointers, for the same reason as lanes.
	lead                          lead
	ready                         *readyList
	grantsSinceSpare              int              // Places given to other lanes since the spare lane had one.
	lastWasNested                 bool             // The last place went to the nested lane.
	lanes                         *[laneCount]lane // A pointer, so that the type stays comparable.
	timer                         *time.Timer      // Set while only time holds up the next waiter or ready permit.
	loads                         uint64
	usage                         seam.Usage
}

// Stats is a snapshot of a limiter.
type Stats struct {
	// ID tells apart the limiters of one process.
	ID uint64
	// Config is the limiter's configuration, with defaults filled in. MaxWait and
	// MaxQueue are 0 if they are off, and StartingShare is as it was given.
	Config Config
	// Limits is what this process may use now. It differs from Config because of the
	// fleet's share and the adaptive limit.
	Limits Limits
	// AdaptiveLimit is the concurrency that the database seems to bear from this
	// process. It is 0 unless Config.Adaptive is set.
	AdaptiveLimit float64
	// Fleet is zero unless the limiter came from l2's Store.Limiter.
	Fleet FleetStats
	// InFlight and Queued are the loads that hold a place and that wait for one. Places
	// that are booked beyond the slots, while their loads ask Redis for a lease, are left out.
	InFlight, Queued int
	// Loads counts the loads that have started.
	Loads uint64
	// Refused counts refusals of reads that had nothing to serve, and
	// RefusedSpare those in the spare lane.
	Refused, RefusedSpare uint64
}

// New returns a limiter, or an error that names every invalid field.
func New(cfg Config) (*Limiter, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	l := &Limiter{
		id: lastID.Add(1), lanes: new([laneCount]lane), placesByTenant: &tenantCounts{}, slotsByTenant: &tenantCounts{}, ready: new(readyList),
		tokens: rate.NewLimiter(rate.Limit(cfg.Rate), cfg.Burst),
	}
	l.hidden = seam.Hide[seam.Limiter](innerSide{l})
	l.configure(cfg)
	return l, nil
}

// Update replaces the whole configuration, so a zero field picks its default again.
// Keep your own Config for that: the one in Stats has zero for a MaxWait that is off.
// It applies at once, to waiting loads too. Running loads are left to finish, and a
// lower MaxQueue turns away only new ones. If cfg is invalid, Update changes nothing and
// returns an error that names every invalid field.
//
// On a fleet's limiter it changes the figures of this process, which goes on taking
// its share of them. An operator's override still comes first, except that an Update
// during an outage of Redis sets it aside, for the figures that the Update changes,
// until Redis is back.
func (l *Limiter) Update(cfg Config) error {
	cfg, err := cfg.resolve()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fleet != nil && l.fleet.share.Frozen {
		l.fleet.setOverrideAside(l.cfg, cfg)
	}
	l.configure(cfg)
	l.updated.Notify()
	l.dispatch()
	return nil
}

func (l *Limiter) configure(cfg Config) {
	l.cfg = cfg
	if !cfg.Adaptive {
		l.adaptive = nil
	} else if l.adaptive == nil {
		l.adaptive = adaptive.New()
	}
	l.applyLimits()
}

// applyLimits works out l.limits again, after a change to what they follow from.
func (l *Limiter) applyLimits() {
	l.limits = l.figures()
	if l.fleet != nil {
		l.limits = l.fleet.partOf(l.limits)
	}
	l.tokens.SetLimit(rate.Limit(l.limits.Rate))
	l.tokens.SetBurst(l.limits.Burst)
	if l.adaptive != nil {
		l.adaptive.SetMax(l.limits.MaxInFlight)
	}
}

// maxSlots returns how many slots may be in use now.
func (l *Limiter) maxSlots() int {
	if l.adaptive != nil {
		return l.adaptive.Slots()
	}
	return l.limits.MaxInFlight
}

// Stats returns a snapshot of the limiter.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := Stats{
		ID: l.id, Config: l.cfg, Limits: l.limits, Fleet: l.fleetStats(), Queued: l.queued(),
		InFlight: max(l.slots, min(l.places, l.maxSlots())), Loads: l.loads,
		Refused:      l.lanes[nestedLane].refused + l.lanes[demandLane].refused,
		RefusedSpare: l.lanes[spareLane].refused,
	}
	if l.adaptive != nil {
		s.AdaptiveLimit, s.Limits.MaxInFlight = l.adaptive.Value(), l.adaptive.Slots()
	}
	return s
}

func (l *Limiter) queued() int {
	n := 0
	for i := range l.lanes {
		n += l.lanes[i].waiting
	}
	return n
}
