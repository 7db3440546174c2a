package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/tiered"
)

// The thresholds of the diagnosis. docs/metrics.md lists them.
const (
	minEvents    = 5  // Fewer failures or loads than this show no trend.
	minFlood     = 20 // Fewer reads a second than this endanger nothing.
	surge        = 4  // Times the usual.
	failingShare = 0.1
	floodShare   = 0.25
	expiryShare  = 0.15
	hotShare     = 1.0 / 3
	minHotReads  = 100 // A second.
	minHotLoads  = 5   // A second.
	// hotEvidence is how long a new cache must be read at those rates, or in
	// proportion, before a share is more than the luck of the sample.
	hotEvidence  = 30 * time.Second
	slowLoad     = 100 * time.Millisecond
	cloggingLoad = 250 * time.Millisecond
	hungLoad     = time.Second
	settleTime   = 3 * time.Second // For a feed or a journal to recover by itself.
)

// diagnose returns the causes of whatever is wrong, the gravest first.
func (o *observation) diagnose() []finding {
	outages, floods := slices.Concat(o.redisDown(), o.sickDatabase()), o.penetration()
	// An outage also makes values expire, keys reload and the limiter fill up.
	outage := slices.ContainsFunc(outages, func(f finding) bool { return f.level >= degraded })
	if !outage {
		if floods = append(floods, o.massExpiry()...); len(floods) == 0 && o.atCeiling() {
			floods = found(causeOverload, degraded, "there are more misses than the limiter admits")
		}
	}
	trouble := o.redisTrouble()
	if len(trouble) == 0 && o.recent.to.redis == breaker.Closed {
		trouble = o.frozenShare()
	}
	findings := slices.Concat(outages, trouble, o.startingShare(), o.outboxTrouble(), o.replicaTrouble(), o.wrongAnswers(), floods, o.hotKey(outage), o.filterTrouble(), o.warnings())
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(b.level, a.level) })
	return findings
}

func (o *observation) redisDown() []finding {
	if o.L2 == nil {
		return nil
	}
	if o.L2.Bypassed {
		return found(causeRedisDown, degraded, "Redis is being bypassed")
	}
	down := slices.DeleteFunc(slices.Clone(o.L2.Nodes), func(n tiered.NodeStats) bool { return n.Breaker.State == breaker.Closed })
	if len(down) == 0 {
		return nil
	}
	first := slices.MinFunc(down, func(a, b tiered.NodeStats) int { return a.Breaker.Since.Compare(b.Breaker.Since) })
	who, lasted := "Redis has", age(time.Since(first.Breaker.Since))
	if total := len(o.L2.Nodes); len(down) == 1 && total > 1 {
		who = "Redis node " + first.Addr + " has"
	} else if len(down) < total {
		who = fmt.Sprintf("%d of %d Redis nodes have", len(down), total)
	}
	if o.L2.Refused {
		return found(causeRedisRefuses, degraded, "%s been unusable for %s (%s)", who, lasted, o.L2.Problem)
	}
	return found(causeRedisDown, degraded, "%s been unreachable for %s", who, lasted)
}

// redisTrouble covers what goes wrong while every breaker is closed.
func (o *observation) redisTrouble() []finding {
	if o.L2 == nil || o.recent.to.redis != breaker.Closed {
		return nil
	}
	var findings []finding
	switch errs := o.recent.count(redisErrors); {
	case o.L2.Refused:
		findings = found(causeRedisRefuses, degraded, "Redis is refusing commands (%s)", o.L2.Problem)
	case slices.ContainsFunc(o.L2.Nodes, func(n tiered.NodeStats) bool { return n.ReadOnly }):
		findings = found(causeRedisRefuses, degraded, "Redis is refusing deletes")
	case o.L2.Problem != "" && errs >= minEvents && errs >= failingShare*o.recent.count(roundTrips):
		findings = found(causeRedisDown, degraded, "%s calls to Redis have just failed", number(errs))
	}
	if d := o.lasted(func(p *sample) bool { return p.feedDown }); d >= settleTime {
		findings = append(findings, found(causeFeedDown, degraded, "the feed has been down for %s", ageInHistory(d))...)
	}
	if o.L2.JournalAge >= settleTime {
		findings = append(findings, found(causeJournal, degraded, "an invalidation has been undelivered for %s", age(o.L2.JournalAge))...)
	}
	if len(findings) == 0 {
		return o.connecting()
	}
	return findings
}

// connecting covers the seconds after a start or a lost connection, in which no breaker has
// had the failures to open.
func (o *observation) connecting() []finding {
	switch {
	case !o.recent.to.feedDown || o.lasted(func(p *sample) bool { return p.feedDown }) >= settleTime:
		return nil
	case o.L2.Problem != "":
		return found(causeRedisDown, degraded, "this process cannot connect to Redis")
	}
	return found(causeRedisDown, notice, "this process is not yet connected to Redis")
}

func (o *observation) penetration() []finding {
	// Nobody knows which of the refused reads were for unknown keys, but the loads are a sample of them.
	missing := share(o.recent.count(missingKeys), o.recent.count(loadedKeys))
	unknown := o.recent.rate(unknownKeys) + missing*o.recent.rate(refused)
	saturating := missing >= 0.5 && o.atCeiling()
	if unknown < minFlood || (unknown < floodShare*o.recent.reads() && !saturating) {
		return nil
	}
	text := number(unknown) + " reads a second are for keys that do not exist"
	if stopped := o.recent.rate(filtered); stopped > 0 {
		text += ", and the filter stops " + percent(stopped/unknown) + " of them"
	}
	return found(causePenetration, o.pressure(), "%s", text)
}

func (o *observation) massExpiry() []finding {
	expired := o.recent.rate(expiredKeys)
	// The limiter caps the reloads, so the reads that are left waiting count too.
	affected := max(expired, o.recent.stale()) + o.recent.rate(refused)
	large := affected >= expiryShare*o.recent.reads() || o.recent.loads() >= floodShare*o.recentCeiling()
	sudden := large && expired >= surge*o.usual.rate(expiredKeys)
	if expired == 0 || expired < o.recent.rate(loadedKeys)/2 || affected < minFlood || (!sudden && !o.atCeiling()) {
		return nil
	}
	return found(causeMassExpiry, o.pressure(), "many values expired together, and %s a second are being reloaded", number(expired))
}

func (o *observation) hotKey(outage bool) []finding {
	hot := func(top []tiered.HotKey, perSecond, total float64) bool {
		return len(top) > 0 && top[0].Share >= hotShare && top[0].PerSecond >= perSecond &&
			top[0].Share*total >= perSecond*hotEvidence.Seconds()
	}
	ever := o.ever()
	switch {
	case hot(o.MostLoaded, minHotLoads, ever.count(loadedKeys)) && !outage:
		return found(causeHotKey, notice, "one key was loaded %s times a second in the last minute", number(o.MostLoaded[0].PerSecond))
	case hot(o.MostRead, minHotReads, ever.count(everyRead...)):
		return found(causeHotKey, notice, "one key took %s of the last minute's reads", percent(o.MostRead[0].Share))
	}
	return nil
}

func (o *observation) filterTrouble() []finding {
	if o.Filter == nil {
		return nil
	}
	if d := o.lasted(func(p *sample) bool { return p.filterVoid }); d >= recentSpan {
		text := "the filter has been void for " + ageInHistory(d) + ", so unknown keys reach the database"
		if o.Filter.Problem != "" {
			text += " (" + o.Filter.Problem + ")"
		}
		return found(causeFilterVoid, notice, "%s", text)
	}
	if o.Filter.Problem != "" && o.Filter.State != bloom.Void {
		return found(causeFilterNotRebuilt, notice, "the filter is in use but has not been rebuilt (%s)", o.Filter.Problem)
	}
	if healed := o.remembered().count(healedKeys); healed > 0 {
		return found(causeFilterHealed, notice, "the filter was hiding %s, inserted without Invalidate", plural(healed, "row"))
	}
	return nil
}

func (o *observation) warnings() []finding {
	if len(o.Warnings) == 0 {
		return nil
	}
	return found(causeWarning, notice, "the cache has %s about its keys, values or loader", plural(float64(len(o.Warnings)), "warning"))
}

// atCeiling reports whether the limiter, which other caches may share, is what holds loads back.
func (o *observation) atCeiling() bool {
	return o.recent.rate(admitted) >= 0.9*o.recentCeiling() || o.recent.rate(turnedAway) >= 1
}

// pressure is the level of a flood: it matters once it fills the limiter.
func (o *observation) pressure() level {
	if o.atCeiling() {
		return degraded
	}
	return notice
}
