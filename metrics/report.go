package metrics

import (
	"fmt"
	"strings"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// unansweredShare is the share of reads, refused or failed, at which a cache is failing.
const unansweredShare = 0.01

// report is one cache on the status page. Its JSON is public.
type report struct {
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	Summary  string    `json:"summary"`
	Findings []finding `json:"findings"`
	Warnings []string  `json:"warnings,omitempty"`

	Reads            map[string]float64 `json:"reads_per_second"`
	Loads            float64            `json:"loads_per_second"`
	Breakers         []breakerReport    `json:"breakers"`
	RedisProblem     string             `json:"redis_problem,omitempty"`
	RedisLimitations []string           `json:"redis_limitations,omitempty"`
	FilterProblem    string             `json:"filter_problem,omitempty"`
	MostRead         []keyReport        `json:"most_read"`
	MostLoaded       []keyReport        `json:"most_loaded"`
	Audit            *auditReport       `json:"audit,omitempty"`
	Outbox           *outboxReport      `json:"outbox,omitempty"`
	Replica          *replicaReport     `json:"replica,omitempty"`

	level level
	seen  *observation
}

type breakerReport struct {
	Breaker string    `json:"breaker"`
	Node    string    `json:"node,omitempty"`
	State   string    `json:"state"`
	Since   time.Time `json:"since"`
}

type keyReport struct {
	shownKey
	PerSecond float64 `json:"per_second"`
	Share     float64 `json:"share"`
}

func (o *observation) report(showKeys bool) *report {
	t := o.recent
	r := &report{
		Name: o.name, Findings: append([]finding{}, o.diagnose()...), Warnings: o.Warnings, seen: o,
		Reads: map[string]float64{
			"l1": t.rate(freshL1), "l2": t.rate(freshL2), "loader": t.rate(freshLoader), "filter": t.rate(filtered),
			"stale": t.stale(), "substituted": t.rate(substituted), "overloaded": t.rate(refused), "error": t.rate(failed),
		},
		Loads:    t.loads(),
		Breakers: []breakerReport{{"loader", "", o.Breaker.State.String(), o.Breaker.Since}},
		MostRead: keyReports(o.MostRead, showKeys), MostLoaded: keyReports(o.MostLoaded, showKeys),
		Audit: newAuditReport(o.Audit, showKeys), Outbox: newOutboxReport(o.outbox()), Replica: o.replicaReport(),
	}
	if o.Filter != nil {
		r.FilterProblem = o.Filter.Problem
	}
	if o.L2 != nil {
		r.RedisProblem, r.RedisLimitations = o.L2.Problem, o.L2.Limitations
		for _, node := range o.L2.Nodes {
			r.Breakers = append(r.Breakers, breakerReport{"redis", node.Addr, node.Breaker.State.String(), node.Breaker.Since})
		}
	}
	if len(r.Findings) > 0 {
		r.level = r.Findings[0].level
	}
	if t.count(refused, failed) >= minEvents && t.rate(refused, failed) >= unansweredShare*t.reads() {
		r.level = failing
	}
	r.Status, r.Summary = r.level.String(), r.summarize()
	return r
}

func keyReports(hot []tiered.HotKey, showKeys bool) []keyReport {
	reports := []keyReport{}
	for _, h := range hot {
		reports = append(reports, keyReport{newShownKey(h.Key, showKeys), h.PerSecond, h.Share})
	}
	return reports
}

// summarize says in one sentence what is happening: the gravest causes, then their
// effects, and then any lesser findings.
func (r *report) summarize() string {
	o, t := r.seen, r.seen.recent
	if r.level == healthy && t.count(refused, failed) == 0 {
		if t.reads() == 0 {
			return "Nothing is wrong, and nothing is being read."
		}
		cached := t.rate(freshL1, staleL1, freshL2, staleL2, filtered)
		return fmt.Sprintf("Nothing is wrong: %s of reads are answered without waiting for the database.", percent(cached/t.reads()))
	}
	var parts, lesser []string
	for _, f := range r.Findings {
		if f.level == r.Findings[0].level {
			parts = append(parts, f.Text)
		} else {
			lesser = append(lesser, f.Text)
		}
	}
	if o.atCeiling() {
		parts = append(parts, "loads are at their ceiling")
	}
	effect := func(perSecond float64, what string) {
		if perSecond > 0 {
			parts = append(parts, percent(perSecond/t.reads())+" of reads "+what)
		}
	}
	effect(t.stale(), "get a stale value")
	effect(t.rate(substituted), "get a substitute")
	effect(t.rate(refused), "are refused")
	effect(t.rate(failed), "fail")
	sentence := strings.Join(append(parts, lesser...), "; ") + "."
	return strings.ToUpper(sentence[:1]) + sentence[1:]
}
