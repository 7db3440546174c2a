package metrics

import (
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
)

// tally names one of the totals that the status page follows over time.
type tally int

const (
	// Each read is in exactly one of these.
	freshL1 tally = iota // Absences are fresh, in every tier.
	freshL2
	freshLoader
	staleL1
	staleL2
	staleLoader
	filtered
	substituted
	refused
	failed
	abandoned // Canceled, or a Peek that found nothing.

	unknownKeys // Reads of missing rows that got past L1.
	okLoads
	failedLoads
	loadSeconds
	loadedKeys
	expiredKeys
	missingKeys
	healedKeys
	evictions
	auditCompared
	auditWrong
	auditSkipped

	// These include the other caches that share the limiter, the store or the replica.
	admitted
	turnedAway
	roundTrips
	roundTripSeconds
	redisErrors
	changes
	badRows
	onReplica
	onPrimary
	repeatedOnPrimary

	tallies
)

var everyRead = []tally{freshL1, freshL2, freshLoader, staleL1, staleL2, staleLoader, filtered, substituted, refused, failed, abandoned}

// sample is what is kept of a cache's Stats at one moment.
type sample struct {
	at                   time.Time
	totals               [tallies]float64
	redis, loader        breaker.State // For Redis, the worst node's.
	feedDown, filterVoid bool
	// These are the limiter's. Its ceiling moves with a fleet's share.
	ceiling, inFlight float64
	shareFrozen       bool
	// These are false without an outbox.
	outboxFailing, outboxLate, noRelay, triggersMissing bool
}

func newSample(s *snapshot) sample {
	r := s.Reads
	p := sample{at: time.Now(), loader: s.Breaker.State}
	for t, n := range [tallies]uint64{
		freshL1: r.L1.Fresh + r.L1.NotFound, freshL2: r.L2.Fresh + r.L2.NotFound, freshLoader: r.Loader.Fresh + r.Loader.NotFound,
		staleL1: r.L1.Stale, staleL2: r.L2.Stale, staleLoader: r.Loader.Stale,
		filtered: r.Filtered, substituted: r.Substituted, refused: r.Overloaded, failed: r.Failed, abandoned: r.Canceled + r.PeekMisses,
		unknownKeys: r.Filtered + r.L2.NotFound + r.Loader.NotFound,
		okLoads:     s.Loads.OK, failedLoads: s.Loads.Failed,
		loadedKeys: s.Loads.Keys, expiredKeys: s.Loads.Expired, missingKeys: s.Loads.NotFound,
		evictions: s.L1.Evictions, admitted: s.Limiter.Loads, turnedAway: s.Limiter.Refused + s.Limiter.RefusedSpare,
	} {
		p.totals[t] = float64(n)
	}
	p.totals[loadSeconds] = s.Loads.Latency.Sum
	p.ceiling, p.inFlight, p.shareFrozen = s.Limiter.Limits.Rate, float64(s.Limiter.InFlight), s.Limiter.Fleet.Frozen
	if s.Filter != nil {
		p.totals[healedKeys], p.filterVoid = float64(s.Filter.Healed), s.Filter.State == bloom.Void
	}
	if a := s.Audit; a != nil {
		p.totals[auditCompared], p.totals[auditWrong], p.totals[auditSkipped] = float64(a.Compared), float64(a.Wrong), float64(a.Skipped)
	}
	if f := s.replica; f != nil {
		p.totals[onReplica], p.totals[onPrimary], p.totals[repeatedOnPrimary] = float64(f.OnReplica), float64(f.OnPrimary), float64(f.Repeated)
	}
	if s.L2 != nil {
		p.feedDown = len(s.L2.Nodes) == 0 // A cluster has none until it has answered.
		p.totals[roundTripSeconds] = s.L2.Latency.Sum
		for _, n := range s.L2.Latency.Counts {
			p.totals[roundTrips] += float64(n)
		}
		for _, node := range s.L2.Nodes {
			p.totals[redisErrors] += float64(node.Failures)
			p.redis, p.feedDown = max(p.redis, node.Breaker.State), p.feedDown || !node.FeedUp
		}
		if s.L2.Bypassed {
			p.redis = breaker.Open
		}
		if box := s.L2.Outbox; box != nil {
			p.totals[changes], p.totals[badRows], p.triggersMissing = float64(box.Changes), float64(box.BadRows), len(box.MissingTriggers) > 0
			p.outboxFailing, p.outboxLate, p.noRelay = box.Problem != "", box.Lag >= lateRow, !box.HasRelay
		}
	}
	return p
}

// traffic is what happened between two samples.
type traffic struct{ from, to *sample }

func (t traffic) count(of ...tally) float64 {
	var n float64
	for _, i := range of {
		n += max(t.to.totals[i]-t.from.totals[i], 0) // A node that leaves a cluster takes its errors along.
	}
	return n
}

// rate is per second. Counts from a moment's traffic are not scaled up.
func (t traffic) rate(of ...tally) float64 {
	return t.count(of...) / max(t.to.at.Sub(t.from.at), sampleEvery).Seconds()
}

func (t traffic) reads() float64 { return t.rate(everyRead...) }

func (t traffic) stale() float64 { return t.rate(staleL1, staleL2, staleLoader) }

func (t traffic) loads() float64 { return t.rate(okLoads, failedLoads) }

// loadTime is the mean, in seconds.
func (t traffic) loadTime() float64 { return share(t.rate(loadSeconds), t.loads()) }

// share is part/whole, and zero of nothing.
func share(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}
