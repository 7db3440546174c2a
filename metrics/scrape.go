package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

var (
	breakerStates = []breaker.State{breaker.Closed, breaker.HalfOpen, breaker.Open}
	filterStates  = []bloom.State{bloom.Void, bloom.InSync, bloom.Behind}
)

// scrape turns snapshots into series.
type scrape chan<- prometheus.Metric

func (out scrape) cache(name string, s *tiered.Stats) {
	out.reads(name, s.Reads)
	var hottest float64
	if len(s.MostRead) > 0 {
		hottest = s.MostRead[0].Share
	}
	out.gauge(hottestKey, hottest, name)

	out.counter(loads, s.Loads.OK, name, "ok")
	out.counter(loads, s.Loads.Failed, name, "error")
	out.histogram(loadDuration, s.Loads.Latency, name)
	out.histogram(loadBatch, s.Loads.BatchSizes, name)
	out.counter(loadExpired, s.Loads.Expired, name)
	out.counter(loadNotFound, s.Loads.NotFound, name)
	out.breakerState(s.Breaker, name, "loader", "")
	out.breakerTransitions(s.Breaker, name, "loader", "")

	out.gauge(l1Bytes, float64(s.L1.Bytes), name)
	out.gauge(l1MaxBytes, float64(s.L1.MaxBytes), name)
	out.gauge(l1Entries, float64(s.L1.Entries), name)
	out.counter(l1Evictions, s.L1.Evictions, name)

	if s.L2 != nil {
		for _, node := range s.L2.Nodes {
			out.breakerState(node.Breaker, name, "redis", node.Addr)
		}
		out.counter(leaseWaits, s.Loads.LeaseWaits, name)
		out.gauge(journalDepth, float64(s.L2.JournalDepth), name)
		out.gauge(journalAge, s.L2.JournalAge.Seconds(), name)
		out.counter(journalOverflows, s.L2.JournalOverflows, name)
		out.counter(unstorable, s.Unstorable, name)
		out.counter(oversized, s.L2.Oversized, name)
		out.counter(forgottenTags, s.L2.ForgottenTagMisses, name)
	}
	if s.Filter != nil {
		out.filter(name, s.Filter)
	}
	if a := s.Audit; a != nil {
		out.counter(auditSamples, a.Compared-a.Wrong, name, "right")
		out.counter(auditSamples, a.Wrong, name, "wrong")
		out.counter(auditSamples, a.Skipped, name, "skipped")
	}
}

func (out scrape) reads(name string, r tiered.ReadStats) {
	for source, answers := range map[string]tiered.Answers{"l1": r.L1, "l2": r.L2, "loader": r.Loader} {
		out.counter(reads, answers.Fresh, name, source, "fresh")
		out.counter(reads, answers.Stale, name, source, "stale")
		out.counter(reads, answers.NotFound, name, source, "not_found")
	}
	out.counter(reads, r.Filtered, name, "filter", "not_found")
	out.counter(reads, r.Substituted, name, "substitute", "substituted")
	out.counter(reads, r.Overloaded, name, "none", "overloaded")
	out.counter(reads, r.Failed, name, "none", "error")
	out.counter(reads, r.Canceled, name, "none", "canceled")
	out.counter(reads, r.PeekMisses, name, "none", "peek_miss")
}

func (out scrape) filter(name string, s *bloom.Stats) {
	for _, state := range filterStates {
		out.flag(filterState, s.State == state, name, state.String())
	}
	out.gauge(filterFill, s.Fill, name)
	out.gauge(filterBytes, float64(s.Bytes), name)
	out.gauge(filterKeys, float64(s.Keys), name)
	out.gauge(filterCapacity, float64(s.Capacity), name)
	out.counter(filterBuilds, s.Builds, name, "ok")
	out.counter(filterBuilds, s.FailedBuilds, name, "error")
	out.counter(filterHealed, s.Healed, name)
}

func (out scrape) store(name string, s *tiered.L2Stats) {
	out.histogram(redisDuration, s.Latency, name)
	out.histogram(redisBatch, s.BatchSizes, name)
	out.flag(redisBypassed, s.Bypassed, name)
	out.counter(feedGaps, s.FeedGaps, name)
	for _, node := range s.Nodes {
		out.breakerTransitions(node.Breaker, name, "redis", node.Addr)
		out.counter(redisFailures, node.Failures, name, node.Addr)
		out.flag(redisReadOnly, node.ReadOnly, name, node.Addr)
		out.flag(feedUp, node.FeedUp, name, node.Addr)
	}
	if s.Outbox != nil {
		out.outbox(name, s.Outbox)
	}
}

func (out scrape) outbox(name string, s *tiered.OutboxStats) {
	out.gauge(outboxLag, s.Lag.Seconds(), name)
	out.gauge(outboxBacklog, float64(s.Backlog), name)
	out.flag(outboxHasRelay, s.HasRelay, name)
	out.flag(outboxRelaying, s.Relaying, name)
	out.flag(outboxFollowing, s.Following, name)
	out.flag(outboxFailing, s.Problem != "", name)
	out.counter(outboxChanges, s.Changes, name)
	out.gauge(outboxUnwatched, float64(len(s.MissingTriggers)), name)
	out.counter(outboxRelayed, s.Relayed, name)
	out.counter(outboxBadRows, s.BadRows, name)
	out.gauge(outboxUnused, float64(len(s.UnusedCaches)), name)
}

func (out scrape) replica(name string, s *replica.Stats) {
	out.counter(replicaReads, s.OnReplica, name, "replica")
	out.counter(replicaReads, s.OnPrimary, name, "primary")
	out.counter(replicaRepeated, s.Repeated, name)
	out.flag(replicaBehind, s.Behind, name)
	out.flag(replicaFailing, s.Problem != "", name)
}

func (out scrape) limiter(name string, s limiter.Stats) {
	out.counter(limiterLoads, s.Loads, name)
	out.gauge(limiterRate, s.Limits.Rate, name)
	out.gauge(limiterInFlight, float64(s.InFlight), name)
	out.gauge(limiterMaxInFlight, float64(s.Limits.MaxInFlight), name)
	out.gauge(limiterQueued, float64(s.Queued), name)
	out.gauge(limiterMaxQueued, float64(s.Config.MaxQueue), name)
	out.counter(limiterRefusals, s.Refused, name, "demand")
	out.counter(limiterRefusals, s.RefusedSpare, name, "spare")
	if s.Config.Adaptive {
		out.gauge(limiterAdaptive, s.AdaptiveLimit, name)
	}
	if s.Fleet.Name != "" {
		out.budget(name, s.Fleet)
	}
}

func (out scrape) budget(name string, s limiter.FleetStats) {
	out.gauge(budgetRate, s.Budget.Rate, name, s.Name)
	out.gauge(budgetMaxInFlight, float64(s.Budget.MaxInFlight), name, s.Name)
	out.gauge(budgetMembers, float64(s.Members), name, s.Name)
	out.gauge(budgetShare, s.RateShare, name, s.Name, "rate")
	out.gauge(budgetShare, s.InFlightShare, name, s.Name, "in_flight")
	out.flag(budgetFrozen, s.Frozen, name, s.Name)
	out.flag(budgetOverridden, s.Overridden, name, s.Name)
}

func (out scrape) breakerState(s breaker.Stats, cache, kind, node string) {
	for _, state := range breakerStates {
		out.flag(breakerState, s.State == state, cache, kind, node, state.String())
	}
}

func (out scrape) breakerTransitions(s breaker.Stats, cache, kind, node string) {
	for _, state := range breakerStates {
		out.counter(breakerTransitions, s.Transitions[state], cache, kind, node, state.String())
	}
}

func (out scrape) counter(desc *prometheus.Desc, n uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
}

func (out scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out scrape) flag(desc *prometheus.Desc, on bool, labels ...string) {
	var value float64
	if on {
		value = 1
	}
	out.gauge(desc, value, labels...)
}

func (out scrape) histogram(desc *prometheus.Desc, h tiered.Histogram, labels ...string) {
	buckets := make(map[float64]uint64, len(h.Bounds))
	var count uint64
	for i, n := range h.Counts {
		if count += n; i < len(h.Bounds) {
			buckets[h.Bounds[i]] = count
		}
	}
	out <- prometheus.MustNewConstHistogram(desc, count, h.Sum, buckets, labels...)
}
