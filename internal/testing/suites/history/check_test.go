package history_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/tiered"
)

const (
	never = time.Duration(math.MaxInt64 / 2)
	// feedLag is far more than a message needs on a machine that is not stalled.
	feedLag = 500 * time.Millisecond
)

// writeRecord describes a commit of one key, and the call that told the cache of
// it. All times here and in readRecord are taken so as to favour the cache. A
// busy machine can therefore hide a violation, but cannot cause a false one.
type writeRecord struct {
	harness.Row
	deleted                    bool
	by                         *member
	call                       string
	began, returned, delivered time.Duration
}

// byGeneration reports whether w left the old entry in Redis, for readers to reject.
func (w *writeRecord) byGeneration() bool { return w.call == "Clear" || w.call == "InvalidateTags" }

// readRecord describes the answer that one read gave for one key.
type readRecord struct {
	tiered.Result[harness.Row]
	err          error
	key          int
	level        int // Zero for a row, and otherwise how many derived caches lie above that.
	strict       bool
	by           *member
	call         string
	began, ended time.Duration
	timeout      time.Duration // The timeout of the read's context.
}

func (r *readRecord) absent() bool { return errors.Is(r.err, tiered.ErrNotFound) }

// fresh reports whether the answer was given as fresh. GetMany does not say
// which of its values are stale, so they count as fresh only in a Strict cache.
// A derived absence can be stale, since it may be built from a stale value.
func (r *readRecord) fresh() bool {
	return r.strict || (r.absent() && r.level == 0) || (r.call != "GetMany" && !r.Stale)
}

// rule says when a read must reflect a write.
type rule struct {
	promise string
	applies func(tl harness.Timeline, w *writeRecord, r *readRecord) bool
}

// rules lists the cases in which a read must not return a value older than a
// write. The first two must apply at least once in every history.
var rules = []rule{
	{"P3: a process reads its own writes", func(_ harness.Timeline, w *writeRecord, r *readRecord) bool {
		return w.by == r.by && w.returned < r.began
	}},
	{"P3: a Strict read never lags", func(tl harness.Timeline, w *writeRecord, r *readRecord) bool {
		return r.strict && deliveredAt(tl, w, r) < r.began
	}},
	// Other reads may share a flight that asked Redis before they began. A derived entry
	// stays in Redis, and is checked against what the reader has heard.
	{"P3: nothing puts the older value back in Redis", func(tl harness.Timeline, w *writeRecord, r *readRecord) bool {
		return r.call == "Peek" && r.level == 0 && r.Source == tiered.SourceL2 && r.fresh() && !w.byGeneration() && deliveredAt(tl, w, r) < r.began
	}},
	{"P3: a process that is listening drops the older value", func(tl harness.Timeline, w *writeRecord, r *readRecord) bool {
		heard := tl.FaultFreeUntil(deliveredAt(tl, w, r), feedLag, r.by.Process)
		return heard < r.began && tl.FaultFreeUntil(tl.LastFaultEnd(heard, r.by.Process), harness.RecoveryTime, r.by.Process) < w.began
	}},
	{"P3: a copy is trusted for L1.TTL at most", func(tl harness.Timeline, w *writeRecord, r *readRecord) bool {
		trust := r.by.cfg.L1.TTL
		if w.byGeneration() { // The reader may have taken its copy from Redis later.
			trust += 3 * time.Second
		}
		return r.fresh() && deliveredAt(tl, w, r)+trust < r.began
	}},
	{"P4: an outage loses no invalidation", func(tl harness.Timeline, w *writeRecord, r *readRecord) bool {
		return r.fresh() && w.returned+harness.RecoveryTime < r.began &&
			tl.FaultFreeUntil(max(w.returned, lastLossOf(tl, w, r)), harness.RecoveryTime, w.by.Process, r.by.Process) < r.began
	}},
}

// lastLossOf returns the end of the last fault that may have undone w before r
// ended, or zero. Redis may also forget what it is told as such a fault ends.
func lastLossOf(tl harness.Timeline, w *writeRecord, r *readRecord) (at time.Duration) {
	for _, o := range tl.Faults {
		if o.LosesWrites && o.From < r.ended && w.began < o.To+harness.RecoveryTime {
			at = max(at, o.To)
		}
	}
	return at
}

// deliveredAt returns when w was delivered, or never if a fault may have undone
// it before r ended.
func deliveredAt(tl harness.Timeline, w *writeRecord, r *readRecord) time.Duration {
	if lastLossOf(tl, w, r) != 0 {
		return never
	}
	return w.delivered
}

// stalledDuring reports whether the machine stood still during r.
func stalledDuring(tl harness.Timeline, r *readRecord) bool {
	return slices.ContainsFunc(tl.Stalls, func(o harness.Outage) bool { return o.From < r.ended && r.began < o.To })
}

// check reports the first read that breaks each promise.
func (h *history) check(t *testing.T, tl harness.Timeline) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, writes := range h.writes {
		slices.SortFunc(writes, func(a, b *writeRecord) int { return a.Version - b.Version })
	}
	slices.SortFunc(h.reads, func(a, b readRecord) int { return cmp.Compare(a.began, b.began) })
	broken, applied := map[string]int{}, make([]int, len(rules))
	for i := range h.reads {
		r := &h.reads[i]
		if promise := h.checkRead(tl, r, applied); promise != "" {
			if broken[promise]++; broken[promise] == 1 {
				t.Errorf("broken after %v: %s\n%s", (r.began - tl.Began).Round(time.Millisecond), promise, h.report(tl, r))
			}
		}
	}
	if len(broken) > 0 {
		t.Logf("reads that broke each promise: %v", broken)
	}
	t.Logf("%s: %d reads, %d faults, %d stalls; reads to which each rule applied: %v", h.base.Name, len(h.reads), len(tl.Faults), len(tl.Stalls), applied)
	if applied[0] == 0 || applied[1] == 0 {
		t.Error("the history is too thin to show anything")
	}
}

// checkRead returns the promise that r breaks, if any, and counts in applied
// the rules that required it to see the write that it saw.
func (h *history) checkRead(tl harness.Timeline, r *readRecord, applied []int) string {
	switch {
	case r.ended-r.began > r.timeout+time.Second && !stalledDuring(tl, r):
		return "P5: no call outlives its context"
	case errors.Is(r.err, tiered.ErrOverloaded), errors.Is(r.err, harness.ErrDatabase),
		errors.Is(r.err, context.DeadlineExceeded) && r.timeout < time.Second && r.ended-r.began >= r.timeout:
		return ""
	case r.err != nil && !r.absent():
		return "P5: Redis trouble is never a read's error"
	}

	writes, version := h.writes[r.key], r.Value.Version // Version n is writes[n-1].
	if r.absent() {
		if !comesAndGoes(r.key) {
			return "P7: a row that was always there is found"
		}
		for _, w := range writes { // It may be the latest absence.
			if w.deleted && w.began < r.ended {
				version = w.Version
			}
		}
	} else if promise := h.checkValue(r); promise != "" {
		return promise
	}
	early := h.allowForLag(tl, r)
	for _, w := range writes[version:] {
		for _, rule := range rules {
			if rule.applies(tl, w, early) {
				return rule.promise
			}
		}
	}
	for i, rule := range rules {
		if version > 0 && rule.applies(tl, writes[version-1], early) {
			applied[i]++
		}
	}
	return ""
}

// allowForLag returns r as if it had begun so much earlier as an old row of a replica may last.
// A load reads one up to a lag after the write. Its result ends a lag after the last invalidation
// that its process heard, or else after the load's own end.
func (h *history) allowForLag(tl harness.Timeline, r *readRecord) *readRecord {
	if h.base.ReplicaLag == 0 {
		return r
	}
	const longestLoad = 500 * time.Millisecond // With the wait for its heartbeat.
	early := *r
	early.began -= 2*h.base.ReplicaLag + longestLoad
	for _, o := range slices.Backward(tl.Stalls) {
		if o.To <= early.began {
			break
		} else if o.From < r.began {
			early.began -= o.To - o.From
		}
	}
	return &early
}

func (h *history) checkValue(r *readRecord) string {
	writes, cfg, loaded := h.writes[r.key], &r.by.cfg, r.Value.ReadAt
	if r.Value.Key != r.key || r.Value.Version > len(writes) || loaded == 0 {
		return "a value is one that the database had"
	}
	if v := r.Value.Version; v > 0 && writes[v-1].Row == r.Value { // It is from Set, at some point in the call.
		loaded = writes[v-1].returned
	}
	switch age := r.began - loaded - harness.ClockError; {
	case r.strict && r.Stale:
		return "P6: a Strict read is never stale"
	case h.db.Steady: // The value does not say when it was read.
	case r.fresh() && age > cfg.TTL:
		return "P6: TTL is a ceiling on fresh"
	case age > cfg.TTL+max(cfg.StaleWhileRevalidate, cfg.Fallback.StaleIfError):
		return "P6: the stale windows are ceilings on stale"
	case r.call != "GetMany" && age > r.Age:
		return "P6: Age is not understated"
	}
	return ""
}

type event struct {
	from, to time.Duration
	text     string
}

// report tells what happened to r's key in the seconds before r, in order.
func (h *history) report(tl harness.Timeline, r *readRecord) string {
	since := r.began - 2*harness.RecoveryTime
	events := slices.DeleteFunc(slices.Clone(h.logs), func(e event) bool { return e.from < since || e.from > r.ended+harness.RecoveryTime })
	at := func(d time.Duration) string {
		if d == never {
			return "never"
		}
		return fmt.Sprintf("%.4f", (d - tl.Began).Seconds())
	}
	tell := func(from, to time.Duration, format string, args ...any) {
		events = append(events, event{from, to, fmt.Sprintf(format, args...)})
	}
	for _, o := range slices.Concat(tl.Faults, tl.Stalls) {
		target := "everyone"
		if i := slices.IndexFunc(h.members, func(m *member) bool { return m.Process == o.Target }); i >= 0 {
			target = h.members[i].name
		} else if h.outsider != nil && o.Target == h.outsider.Process {
			target = h.outsider.name
		} else if o.Target != nil {
			continue
		}
		if o.To > since && o.From < r.ended {
			tell(o.From, o.To, "FAULT %s: %s", target, o.Name)
		}
	}
	for _, w := range h.writes[r.key] {
		if w.began < r.ended && (w.began > since || (r.err == nil && w.Version >= r.Value.Version)) {
			tell(w.began, w.returned, "WRITE %s: %s of version %d, deleted=%t, delivered by %s", w.by.name, w.call, w.Version, w.deleted, at(w.delivered))
		}
	}
	for i := range h.reads {
		o := &h.reads[i]
		if o.key != r.key || o.began > r.began || o.began < since {
			continue
		}
		answer := fmt.Sprintf("version %d, read at %s, from %v, stale=%t, age %v", o.Value.Version, at(o.Value.ReadAt), o.Source, o.Stale, o.Age)
		if o.err != nil {
			answer = fmt.Sprintf("%v, from %v", o.err, o.Source)
		}
		tell(o.began, o.ended, "%s: %s(%d) at level %d = %s", o.by.name, o.call, o.key, o.level, answer)
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.from, b.from) })
	var story strings.Builder
	for _, e := range events {
		fmt.Fprintf(&story, "%8s to %8s  %s\n", at(e.from), at(e.to), e.text)
	}
	return story.String()
}
