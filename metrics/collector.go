// Package metrics shows what caches are doing. A [Collector] gives Prometheus
// their series, and its [Collector.Handler] serves a status page that needs no
// Prometheus at all.
//
// The files dashboard.json and alerts.yml in this directory are a Grafana
// dashboard and Prometheus alert rules over those series.
package metrics

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

// Source is any *tiered.Cache.
type Source interface {
	Stats() tiered.Stats
}

// Fence is a *replica.Fence.
type Fence interface {
	Stats() replica.Stats
}

// Collector is a prometheus.Collector for any number of caches. A registry
// takes one Collector. It is safe for concurrent use, and needs no closing.
type Collector struct {
	mu       sync.Mutex
	members  []*member // In the order of their addition. Replaced, never modified.
	watched  bool      // Handler has been called.
	sampling bool      // A sample is due, or being taken.
}

// New returns a collector for caches.
func New(caches ...Source) *Collector {
	c := new(Collector)
	c.Add(caches...)
	return c
}

// For returns a collector for the caches that a *table.DB has so far, and for its replica.
func For(db interface {
	Caches() []interface{ Stats() tiered.Stats }
	Fence() *replica.Fence
}) *Collector {
	c := new(Collector)
	for _, cache := range db.Caches() {
		if fence := db.Fence(); fence != nil {
			c.AddReplica(fence, cache)
		} else {
			c.Add(cache)
		}
	}
	return c
}

// Add starts to report caches, and ignores those that are reported already. A
// cache whose name is taken is reported as name#2, name#3 and so on.
func (c *Collector) Add(caches ...Source) { c.add(nil, caches) }

// AddReplica is Add for caches whose loaders read through fence, which it reports with them.
// They may have been added already.
func (c *Collector) AddReplica(fence Fence, caches ...Source) { c.add(&fence, caches) }

func (c *Collector) add(fence *Fence, caches []Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, source := range caches {
		if i := slices.IndexFunc(c.members, func(m *member) bool { return m.source == source }); i >= 0 {
			if fence != nil {
				c.members[i].fence.Store(fence)
			}
			continue
		}
		m := &member{source: source, added: time.Now()}
		m.fence.Store(fence)
		stats := m.stats()
		m.name = stats.Name
		for n := 2; slices.ContainsFunc(c.members, func(other *member) bool { return other.name == m.name }); n++ {
			m.name = fmt.Sprintf("%s#%d", stats.Name, n)
		}
		m.history.record(&stats)
		c.members = append(slices.Clip(c.members), m)
	}
	c.keepSampling()
}

// Remove stops reporting caches. Call it when one is closed, or its last state
// is reported for good.
func (c *Collector) Remove(caches ...Source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return slices.Contains(caches, m.source) })
}

func (c *Collector) current() []*member {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.members
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range descs {
		ch <- desc
	}
}

// Collect implements prometheus.Collector. It does not talk to Redis.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	// What caches share is counted once, and named after the first that uses it.
	out, stores, limiters, fences := scrape(ch), map[uint64]string{}, map[uint64]string{}, map[Fence]string{}
	for _, m := range c.current() {
		s := m.stats()
		if limiters[s.Limiter.ID] == "" {
			limiters[s.Limiter.ID] = m.name
			out.limiter(m.name, s.Limiter)
		}
		var store string
		if s.L2 != nil {
			if stores[s.L2.StoreID] == "" {
				stores[s.L2.StoreID] = m.name
				out.store(m.name, s.L2)
			}
			store = stores[s.L2.StoreID]
		}
		if s.fence != nil && fences[s.fence] == "" {
			fences[s.fence] = m.name
			out.replica(m.name, s.replica)
		}
		out.gauge(cacheInfo, 1, m.name, store, limiters[s.Limiter.ID], fences[s.fence])
		out.cache(m.name, &s.Stats)
	}
}
