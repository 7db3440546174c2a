package metrics

import (
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
)

// stage is one box in the drawing of the read path, with the arrow into it.
type stage struct {
	Box      box
	Arriving float64 // A second.
	Unit     string
	Width    float64
}

func (o *observation) path() []stage {
	t := o.recent
	var path []stage
	add := func(b box, arriving float64, unit string) {
		path = append(path, stage{b, arriving, unit, 1.5 + 8*min(share(arriving, t.reads()), 1)})
	}
	left := t.reads()
	addTier := func(b box, answered float64) {
		b.Figure, b.Caption = percent(share(answered, t.reads())), "of reads end here"
		add(b, left, "reads/s")
		left = max(left-answered, 0)
	}
	addTier(o.l1Box(), t.rate(freshL1, staleL1))
	if o.Filter != nil {
		addTier(o.filterBox(), t.rate(filtered))
	}
	if o.L2 != nil {
		addTier(o.redisBox(), t.rate(freshL2, staleL2))
	}
	add(o.limiterBox(), left, "reads/s")
	add(o.databaseBox(), t.loads(), "loads/s")
	return path
}

// showBreaker calls a half-open breaker open. In a steady outage it is one and the
// other by turns, for as long as each probe takes to fail.
func (b *box) showBreaker(state breaker.State) {
	b.State = "breaker closed"
	if state != breaker.Closed {
		b.State, b.Level = "breaker open", failing
	}
}

func (o *observation) l1Box() box {
	b := box{Name: "L1", About: "This process's own copies.", Color: "l1", State: "in process"}
	if o.L1.MaxBytes == 0 {
		b.State = "disabled"
		return b
	}
	b.Facts = []string{size(o.L1.Bytes) + " of " + size(o.L1.MaxBytes), plural(float64(o.L1.Entries), "key")}
	b.count(o.recent.rate(evictions), "evicts %s/s")
	b.count(o.recent.rate(staleL1), "%s/s served stale")
	return b
}

func (o *observation) filterBox() box {
	b := box{Name: "Filter", About: "Stops keys that have no row.", Color: "filter", State: strings.ReplaceAll(o.Filter.State.String(), "_", " "), Problem: o.Filter.Problem}
	switch o.Filter.State {
	case bloom.InSync:
	case bloom.Behind:
		b.Level, b.Note = degraded, "It may lack new rows, so it rejects no key. Unknown keys are loaded from spare capacity."
	case bloom.Void:
		b.Level, b.Note = degraded, "It has yet to be built, so every key passes."
	}
	if o.Filter.State != bloom.Void {
		b.Facts = []string{number(float64(o.Filter.Keys)) + " of " + number(float64(o.Filter.Capacity)) + " keys"}
	}
	b.count(o.recent.rate(filtered), "rejects %s/s")
	b.count(float64(o.Filter.Healed), "hidden rows found: %s")
	b.count(float64(o.Filter.FailedBuilds), "failed builds: %s")
	return b
}

func (o *observation) redisBox() box {
	t := o.recent
	b := box{Name: "Redis", About: "Copies that processes share.", Color: "l2", Problem: o.L2.Problem, Limitations: o.L2.Limitations}
	b.showBreaker(t.to.redis)
	if o.L2.Bypassed {
		b.State = "bypassed"
	} else if trouble := o.redisTrouble(); len(trouble) > 0 {
		b.Level = trouble[0].level
		if len(o.connecting()) > 0 {
			b.State = "not connected"
		}
	}
	if t.to.redis == breaker.Closed && t.count(roundTrips) > 0 {
		b.Facts = append(b.Facts, latency(t.count(roundTripSeconds)/t.count(roundTrips))+" a round trip")
	}
	if t.to.feedDown {
		b.Facts = append(b.Facts, "feed down")
		b.Note = "Other processes' invalidations are not heard."
		if s := o.outbox(); s != nil && s.Following {
			b.Note = "Others' writes are heard only through the outbox."
		}
	} else {
		b.Facts = append(b.Facts, "feed up")
	}
	if len(o.L2.Nodes) > 1 {
		b.count(float64(len(o.L2.Nodes)), "%s nodes")
		for _, node := range o.L2.Nodes {
			if node.Breaker.State != breaker.Closed {
				b.Facts = append(b.Facts, node.Addr+" is down")
			}
		}
	}
	if o.L2.JournalDepth > 0 {
		b.Facts = append(b.Facts, plural(float64(o.L2.JournalDepth), "write")+" undelivered")
	}
	b.count(t.rate(staleL2), "%s/s served stale")
	return b
}

func (o *observation) limiterBox() box {
	t, ceiling := o.recent, o.recentCeiling()
	b := box{
		Name: "Limiter", About: "Caps this process's loads.", State: "has room",
		Figure: number(100*share(t.rate(admitted), ceiling)) + "%", Caption: "of " + number(ceiling) + " loads/s in use",
		Facts: []string{fmt.Sprintf("%d of %d in flight", o.Limiter.InFlight, o.Limiter.Limits.MaxInFlight)},
	}
	if o.atCeiling() {
		b.State, b.Level = "at ceiling", degraded
	}
	if o.Limiter.Config.Adaptive {
		b.Facts = append(b.Facts, "adaptive limit "+number(o.Limiter.AdaptiveLimit))
	}
	b.count(float64(o.Limiter.Queued), "%s queued")
	b.count(t.rate(turnedAway), "refuses %s loads/s")
	return b
}

func (o *observation) databaseBox() box {
	t := o.recent
	b := box{Name: "Database", About: "What the loader reads.", Color: "loader", Figure: "idle", Caption: "no load has ended"}
	b.showBreaker(o.Breaker.State)
	if o.databaseUntried() {
		b.State, b.Level, b.Note = "not tried again", notice, "The next miss will try it, and close the breaker if it loads."
	} else if sick := o.sickDatabase(); len(sick) > 0 {
		b.Level = max(b.Level, sick[0].level)
	}
	if t.loads() > 0 {
		b.Figure, b.Caption = latency(t.loadTime()), "for the average load"
	} else if o.runningFor(hungLoad) > 0 {
		b.Figure = "waiting"
	}
	b.count(t.rate(loadedKeys), "asked for %s keys/s")
	b.count(t.rate(expiredKeys), "%s/s had expired")
	b.count(t.rate(missingKeys), "%s/s do not exist")
	b.count(t.rate(failedLoads), "%s loads/s fail")
	return b
}
