package harness

import (
	"slices"
	"time"
)

// RecoveryTime is how long P4 allows for an invalidation to take effect, once its
// writer and its reader can reach Redis again.
const RecoveryTime = 3 * time.Second

// Timeline lists everything that went wrong during a test.
type Timeline struct {
	Began          time.Duration
	Faults, Stalls []Outage
}

// NewTimeline returns a timeline that starts at began. A stall that is long
// enough to open a breaker is listed as a fault too.
func NewTimeline(began time.Duration, faults, stalls []Outage) Timeline {
	tl := Timeline{Began: began, Faults: slices.Clone(faults), Stalls: stalls}
	for _, o := range stalls {
		if o.To-o.From > 400*time.Millisecond {
			tl.Faults = append(tl.Faults, o)
		}
	}
	return tl
}

// FaultFreeUntil returns the first time at which the processes have run for
// length, counted from start or later, without a fault. It allows extra time for
// each stall, and for the retry that the stall may have caused.
func (tl Timeline) FaultFreeUntil(start, length time.Duration, processes ...*Process) time.Duration {
	const retry = 200 * time.Millisecond
	end := start + length
	for _, o := range tl.Stalls {
		if o.To > start && o.From < end {
			end += o.To - o.From + retry
		}
	}
	if last := tl.LastFaultEnd(end, processes...); last > start {
		return tl.FaultFreeUntil(last, length, processes...)
	}
	return end
}

// LastFaultEnd looks at the faults that began before t and affected any of the
// processes. It returns the time when the last of them ended, or zero.
func (tl Timeline) LastFaultEnd(t time.Duration, processes ...*Process) (end time.Duration) {
	for _, o := range tl.Faults {
		if o.From < t && slices.ContainsFunc(processes, o.Affects) {
			end = max(end, o.To)
		}
	}
	return end
}

// Outage is a period during which a fault was in effect, or the machine was
// stalled.
type Outage struct {
	Fault
	Target   *Process // It is nil if every process was affected.
	From, To time.Duration
}

// Affects reports whether the outage was felt by p.
func (o Outage) Affects(p *Process) bool { return o.Target == nil || o.Target == p }
