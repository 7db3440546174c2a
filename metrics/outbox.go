package metrics

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/tiered"
)

const (
	// lateRow is the lag at which an outbox is behind. A row is normally delivered in a tenth of it.
	lateRow = time.Second
	// takeoverTime is longer than another process needs to replace a relay that has died.
	takeoverTime = 5 * time.Second
	// shownNames is how many unused names fit in a sentence.
	shownNames = 3
)

// outboxReport is the outbox in the page's JSON.
type outboxReport struct {
	HasRelay        bool      `json:"has_relay"`
	Relaying        bool      `json:"relaying"`
	Following       bool      `json:"following"`
	Backlog         int64     `json:"backlog"`
	LagSeconds      float64   `json:"lag_seconds"`
	Changes         uint64    `json:"changes"`
	LastChange      time.Time `json:"last_change,omitzero"`
	BadRows         uint64    `json:"bad_rows"`
	UnusedCaches    []string  `json:"unused_caches,omitempty"`
	MissingTriggers []string  `json:"missing_triggers,omitempty"`
	Problem         string    `json:"problem,omitempty"`
}

func newOutboxReport(s *tiered.OutboxStats) *outboxReport {
	if s == nil {
		return nil
	}
	return &outboxReport{
		s.HasRelay, s.Relaying, s.Following, s.Backlog, s.Lag.Seconds(), s.Changes, s.LastChange,
		s.BadRows, s.UnusedCaches, s.MissingTriggers, s.Problem,
	}
}

// outbox returns nil unless one is running on the cache's store.
func (o *observation) outbox() *tiered.OutboxStats {
	if o.L2 == nil {
		return nil
	}
	return o.L2.Outbox
}

// outboxTrouble returns the gravest finding first.
func (o *observation) outboxTrouble() []finding {
	s := o.outbox()
	if s == nil {
		return nil
	}
	findings := o.stalledOutbox()
	if len(s.UnusedCaches) > 0 {
		findings = append(findings, found(causeOutboxUselessRows, notice, "the outbox has rows for %s, which no process has a cache for", someNames(s.UnusedCaches))...)
	} else if bad := o.remembered().count(badRows); bad > 0 {
		findings = append(findings, found(causeOutboxUselessRows, notice, "the outbox had %s", plural(bad, "bad row"))...)
	}
	return findings
}

func (o *observation) stalledOutbox() []finding {
	s := o.outbox()
	if slices.Contains(s.MissingTriggers, o.Name) {
		return found(causeMissingTriggers, degraded, "triggers are missing from this cache's table, so it keeps nothing fresh for longer than a second")
	}
	if len(s.MissingTriggers) > 0 && (s.HasRelay || s.Following) { // That is its problem, and the rest of it works.
		return found(causeMissingTriggers, notice, "triggers are missing for another cache: %s", someNames(s.MissingTriggers))
	}
	if d := o.lasted(func(p *sample) bool { return p.outboxFailing }); d >= settleTime {
		return found(causeOutboxFailing, degraded, "the outbox has been failing for %s, so old values may be served", ageInHistory(d))
	}
	// Without Redis nobody can relay, and each process follows the table instead.
	if d := o.lasted(func(p *sample) bool { return p.noRelay && p.redis == breaker.Closed }); d >= takeoverTime {
		return found(causeOutboxBehind, degraded, "the outbox has had no relay for %s", ageInHistory(d))
	}
	// The rows of a long transaction are old as soon as they are seen, so a moment's lag means nothing.
	if o.lasted(func(p *sample) bool { return p.outboxLate && p.redis == breaker.Closed }) >= settleTime {
		return found(causeOutboxBehind, degraded, "the outbox is %s behind, with %s to deliver", age(s.Lag), plural(float64(s.Backlog), "change"))
	}
	if s.Problem != "" {
		return found(causeOutboxFailing, notice, "the outbox has just met a problem")
	}
	return nil
}

func (o *observation) outboxBox() box {
	s := o.outbox()
	b := box{
		Name: "Outbox", About: "Tells the caches of each write to a watched table.", Problem: s.Problem,
		Figure: "no change", Caption: "seen since this process started",
	}
	b.State, b.Level, b.Note = o.outboxState()
	if trouble := o.outboxTrouble(); len(trouble) > 0 {
		b.Level = max(b.Level, trouble[0].level)
	}
	if s.Changes > 0 {
		t := o.remembered()
		b.Figure, b.Caption = age(time.Since(s.LastChange)), "since the last change in the database"
		b.Facts = []string{
			plural(t.count(changes), "change") + " in the last " + age(t.to.at.Sub(t.from.at)),
			exactly(s.Changes) + " since this process started",
		}
	}
	if s.Backlog > 0 && s.Problem == "" {
		b.Facts = append(b.Facts, plural(float64(s.Backlog), "change")+" not yet in Redis, the oldest "+latency(s.Lag.Seconds())+" old")
	}
	switch {
	case o.lacksRedis():
	case s.Relaying:
		b.Facts = append(b.Facts, "this process relays them to Redis")
	case s.HasRelay:
		b.Facts = append(b.Facts, "another process relays them to Redis")
	}
	if since, were := o.since(func(p *sample) bool { return p.triggersMissing }); were && len(s.MissingTriggers) == 0 {
		b.Facts = append(b.Facts, "triggers were missing until "+age(since)+" ago")
	}
	b.count(float64(s.BadRows), "bad rows: %s")
	if len(s.UnusedCaches) > 0 {
		b.Facts = append(b.Facts, "no such cache: "+someNames(s.UnusedCaches))
	}
	return b
}

// outboxState says whether the caches are being told of changes, and how.
func (o *observation) outboxState() (state string, l level, note string) {
	switch s := o.outbox(); {
	case len(s.MissingTriggers) > 0:
		return "triggers missing", notice, "Writes for " + someNames(s.MissingTriggers) + " may go unrecorded, so their values are reloaded after a second."
	case s.Problem != "":
		return "failing", notice, "Changes may not be reaching the caches."
	case s.Following && o.lacksRedis():
		return "working without Redis", notice, "This process reads the changes from the database itself, so its caches still follow writes. Redis gets them when it is back."
	case s.Following:
		return "working without a relay", notice, "This process hears no relay, so it reads the changes from the database itself. Its caches still follow writes."
	case o.lacksRedis():
		return "waiting", notice, "Redis cannot be used. Within seconds, this process will read the changes from the database itself."
	case !s.HasRelay:
		return "starting", notice, "It is finding out which process relays the changes to Redis."
	case s.Lag >= lateRow:
		return "behind", notice, "The caches may serve old values until they are told of those changes."
	case s.Backlog > 0:
		return "keeping up", healthy, "The caches are told of each change within a second."
	}
	return "up to date", healthy, "The caches have been told of every recorded change."
}

// lacksRedis may be true a second or two before the outbox has noticed.
func (o *observation) lacksRedis() bool {
	return o.recent.to.redis != breaker.Closed || o.recent.to.feedDown
}

func someNames(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), shownNames)] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	text := strings.Join(quoted, ", ")
	if len(names) > shownNames {
		text += fmt.Sprintf(" and %d more", len(names)-shownNames)
	}
	return text
}
