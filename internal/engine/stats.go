package engine

import (
	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/stat"
	"github.com/tiercache/tiercache/internal/engine/audit"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/limiter"
)

// Stats is what a tiered.Stats is made from.
type Stats struct {
	Name       string
	Reads      ReadStats
	MostRead   *stat.Top
	Loads      *load.Counters
	Breaker    breaker.Stats
	Limiter    limiter.Stats
	L1         l1.Stats
	Warnings   []string
	Unstorable uint64

	// These are nil if the cache has none.
	L2     *seam.RemoteStats
	Filter *bloom.Stats
	Audit  *audit.Stats
}

// ReadStats is tiered.ReadStats, which documents it.
type ReadStats struct {
	L1, L2, Loader                                                  Answers
	Filtered, Substituted, Overloaded, Canceled, Failed, PeekMisses uint64
}

// Answers is tiered.Answers.
type Answers struct{ Fresh, Stale, NotFound uint64 }

// Stats returns a snapshot of the cache.
func (c *Cache) Stats() Stats {
	s := Stats{
		Name: c.name, Reads: c.reader.counters.snapshot(), MostRead: c.reader.counters.mostRead, Loads: c.loads.Counters(),
		Breaker: c.health.Breaker(), Limiter: c.limiter.Stats(), L1: c.l1.Stats(), Warnings: c.warnings.All(),
		Unstorable: c.reader.codec.Unstorable.Load(),
	}
	if c.remote != nil {
		s.L2 = new(c.remote.Stats())
	}
	if c.filter != nil {
		s.Filter = new(c.filter.Stats())
	}
	if c.reader.audit != nil {
		s.Audit = new(c.reader.audit.Stats())
	}
	return s
}
