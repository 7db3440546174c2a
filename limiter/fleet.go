package limiter

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
)

const (
	// tolerance is by how much the loads of a fleet may exceed Rate plus Burst in a second.
	tolerance = 1.1
	// minBurstTime is the least time that a member's bucket takes to fill. A load holds its
	// token while it asks Redis for the lease, and a full bucket gains nothing meanwhile.
	minBurstTime = 25 * time.Millisecond
	// minRate stands for a rate of nothing, so that dividing by it is safe.
	minRate = 1e-9
)

// FleetStats describes a limiter's place in its fleet.
type FleetStats struct {
	// Name is the name of the budget.
	Name string
	// Budget is the ceiling of the whole fleet. It comes from this process's Config,
	// or from an operator if Overridden is set.
	Budget     Limits
	Overridden bool
	// Members is how many processes share the budget, when Redis last said. It is 0
	// if Redis has never answered.
	Members int
	// RateShare and InFlightShare are the fractions of the budget that this process has.
	RateShare, InFlightShare float64
	// Frozen says that Redis cannot be used, so the process keeps the share that it has,
	// unless it is Counted.
	Frozen bool
	// Counted says that the share comes from the outbox's database, since some process
	// cannot use Redis. Members is then how many are counted there.
	Counted bool
	// Starting says that the process has no share of its own, and uses Config.StartingShare or less.
	Starting bool
}

// membership is what a store has told a limiter about its fleet.
type membership struct {
	share    seam.Share
	override Limits
	joined   task.Broadcast // It is notified when share.Joining changes.
}

// setOverrideAside drops the override of each figure that differs between two configurations.
// The others keep theirs, so a service that reloads its settings does not undo an operator's limit.
func (m *membership) setOverrideAside(before, after Config) {
	if after.Rate != before.Rate {
		m.override.Rate = 0
	}
	if after.Burst != before.Burst {
		m.override.Burst = 0
	}
	if after.MaxInFlight != before.MaxInFlight {
		m.override.MaxInFlight = 0
	}
}

// partOf returns this process's part of the fleet's figures. It is always enough for one load.
func (m *membership) partOf(fleet Limits) Limits {
	rate := fleet.Rate * m.share.Rate
	burst := max(wholeNumber(float64(fleet.Burst)*m.share.Rate), min(wholeNumber(math.Ceil(rate*minBurstTime.Seconds())), fleet.Burst), 1)
	// Loads are whole. With many members, rounding each one's bucket up would take the
	// fleet over its ceiling, so the rate makes up for that.
	if perSecond := math.Floor(tolerance * (fleet.Rate + float64(fleet.Burst)) * m.share.Rate); perSecond >= float64(burst) {
		rate = min(rate, perSecond-float64(burst)+1)
	}
	return Limits{Rate: max(rate, minRate), Burst: burst, MaxInFlight: max(wholeNumber(float64(fleet.MaxInFlight)*m.share.Slots), 1)}
}

// wholeNumber rounds x down, unless it is a rounding error short of the next number.
func wholeNumber(x float64) int { return int(min(x+1e-3, math.MaxInt32)) }

// figures returns the ceiling before any share is taken of it.
func (l *Limiter) figures() Limits {
	var override Limits
	if l.fleet != nil {
		override = l.fleet.override
	}
	return Limits{
		Rate:        cmp.Or(override.Rate, l.cfg.Rate),
		Burst:       cmp.Or(override.Burst, l.cfg.Burst),
		MaxInFlight: cmp.Or(override.MaxInFlight, l.cfg.MaxInFlight),
	}
}

// expectedRate returns the rate on which a waiting load may count.
func (l *Limiter) expectedRate() float64 {
	if l.fleet == nil {
		return l.limits.Rate
	}
	return max(l.limits.Rate, l.figures().Rate*l.fleet.share.ExpectedRate)
}

// dropLapsedShare gives up a share that the store has not set again in time.
func (l *Limiter) dropLapsedShare() {
	if l.fleet != nil && mono.Now() > l.fleet.share.Until {
		l.fleet.share.Rate, l.fleet.share.Slots, l.fleet.share.Until = 0, 0, mono.Never
		l.applyLimits()
	}
}

// explain adds to a refusal that the process is on its starting share, if it is.
func (l *Limiter) explain(refusal error) error {
	if l.fleet == nil || !l.fleet.share.Starting || errors.Is(refusal, seam.ErrWithdrawn) {
		return refusal
	}
	return fmt.Errorf("%w: %s", refusal, seam.StartingAdvice)
}

func (l *Limiter) fleetStats() FleetStats {
	if l.fleet == nil {
		return FleetStats{}
	}
	share := &l.fleet.share
	return FleetStats{
		Name: share.Budget, Budget: l.figures(), Overridden: l.fleet.override != Limits{},
		Members: share.Members, RateShare: share.Rate, InFlightShare: share.Slots, Frozen: share.Frozen,
		Counted: share.Counted, Starting: share.Starting,
	}
}

func (s innerSide) SetShare(share seam.Share) (inFlight int) {
	l := s.l
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fleet == nil {
		l.fleet = new(membership)
		l.tokens.ReserveN(time.Now(), l.tokens.Burst()-1) // Newcomers do not each bring a full burst.
	}
	if share.Joining != l.fleet.share.Joining {
		l.fleet.joined.Notify()
	}
	l.fleet.share = share
	l.applyLimits()
	l.dispatch()
	return l.slots
}

func (s innerSide) SetOverride(override seam.Limits) {
	l := s.l
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fleet.override = Limits(override)
	l.applyLimits()
	l.dispatch()
}

func (s innerSide) TakeUsage() seam.Usage {
	l := s.l
	l.mu.Lock()
	defer l.mu.Unlock()
	usage := l.usage
	usage.Figures, usage.Slots, usage.Queued = seam.Limits(l.figures()), l.slots, l.queued()
	l.usage = seam.Usage{PeakSlots: l.slots, LoadTimeout: usage.LoadTimeout}
	l.dispatch() // Loads that are still waiting count in the next period too.
	return usage
}

func (s innerSide) Lacked() bool {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	return s.l.usage.LackedRate || s.l.usage.LackedSlots
}

func (s innerSide) NoteLoadTimeout(timeout time.Duration) {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	s.l.usage.LoadTimeout = max(s.l.usage.LoadTimeout, timeout)
}

func (s innerSide) Joining() (joining bool, changed <-chan struct{}) {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	if s.l.fleet == nil {
		return false, nil
	}
	return s.l.fleet.share.Joining, s.l.fleet.joined.Next()
}
