package metrics

import (
	"slices"
	"sync"
	"time"
	"weak"
)

const (
	sampleEvery = time.Second
	// historySpan is how far back the status page sees.
	historySpan = 5 * time.Minute
	// recentSpan is what the status page means by now.
	recentSpan = 10 * time.Second
)

// history holds a cache's samples from the last historySpan, oldest first, and
// always one sample at least.
type history struct {
	mu      sync.Mutex
	samples []sample // Only appended to and cut at the front, so readers can share it.
}

func (h *history) record(s *snapshot) {
	p := newSample(s)
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.samples) > 0 && p.at.Sub(h.samples[0].at) > historySpan {
		h.samples = h.samples[1:]
	}
	h.samples = append(h.samples, p)
}

// observation is a cache's present state beside its past.
type observation struct {
	snapshot
	name string // As the collector reports it.
	past []sample
	// recent ends at this moment, and usual is all the history before it.
	recent, usual traffic
	// slowestLoader is the longest mean time for a load, among the caches on this one's limiter.
	slowestLoader time.Duration
}

func observeAll(members []*member) []*observation {
	var all []*observation
	slowest := map[uint64]float64{}
	for _, m := range members {
		o := m.observe()
		all = append(all, o)
		slowest[o.Limiter.ID] = max(slowest[o.Limiter.ID], o.ever().loadTime())
	}
	for _, o := range all {
		o.slowestLoader = time.Duration(slowest[o.Limiter.ID] * float64(time.Second))
	}
	return all
}

func (m *member) observe() *observation {
	m.history.mu.Lock()
	o := &observation{name: m.name, past: m.history.samples}
	m.history.mu.Unlock()

	o.snapshot = m.stats()
	now, first := newSample(&o.snapshot), &o.past[0]
	// A short history is split in half, so that there is something to compare with.
	span := min(recentSpan, now.at.Sub(first.at)/2)
	i := slices.IndexFunc(o.past, func(p sample) bool { return now.at.Sub(p.at) < span })
	if i < 0 {
		i = len(o.past)
	}
	split := &o.past[max(i-1, 0)]
	o.recent, o.usual = traffic{split, &now}, traffic{first, split}
	return o
}

// lasted returns for how long the samples have all met cond, up to this moment.
func (o *observation) lasted(cond func(*sample) bool) time.Duration {
	now := o.recent.to
	since := now.at
	for i := len(o.past) - 1; i >= 0 && cond(now) && cond(&o.past[i]); i-- {
		since = o.past[i].at
	}
	return now.at.Sub(since)
}

// since returns how long ago the last sample met cond, if any has.
func (o *observation) since(cond func(*sample) bool) (time.Duration, bool) {
	for i := len(o.past) - 1; i >= 0; i-- {
		if cond(&o.past[i]) {
			return o.recent.to.at.Sub(o.past[i].at), true
		}
	}
	return 0, false
}

// unchanged returns for how long none of the tallies has risen.
func (o *observation) unchanged(of ...tally) time.Duration {
	return o.lasted(func(p *sample) bool { return traffic{p, o.recent.to}.count(of...) == 0 })
}

// remembered is the traffic of the whole history.
func (o *observation) remembered() traffic { return traffic{o.usual.from, o.recent.to} }

// ever is the traffic since the cache was made. Its rates mean nothing.
func (o *observation) ever() traffic { return traffic{new(sample), o.recent.to} }

// recentCeiling returns the limiter's mean Rate during the recent traffic.
func (o *observation) recentCeiling() float64 {
	sum, n := o.recent.to.ceiling, 1.0
	for i := len(o.past) - 1; i >= 0 && o.past[i].at.After(o.recent.from.at); i-- {
		sum, n = sum+o.past[i].ceiling, n+1
	}
	return sum / n
}

// keepSampling sees to it that samples are taken while there are caches and a
// handler to show them. The caller holds c.mu.
//
// A Collector has no Close, so no goroutine waits between samples, and the timer
// holds the collector weakly: it lapses once the program has dropped it.
func (c *Collector) keepSampling() {
	if c.sampling || !c.watched || len(c.members) == 0 {
		return
	}
	c.sampling = true
	self := weak.Make(c)
	time.AfterFunc(sampleEvery, func() {
		if c := self.Value(); c != nil {
			c.sample()
		}
	})
}

func (c *Collector) sample() {
	for _, m := range c.current() {
		m.history.record(new(m.stats()))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampling = false
	c.keepSampling()
}
