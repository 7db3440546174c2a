package metrics

import (
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// auditReport is the audit in the page's JSON.
type auditReport struct {
	Compared uint64        `json:"compared"`
	Wrong    uint64        `json:"wrong"`
	Skipped  uint64        `json:"skipped"`
	Latest   []wrongReport `json:"latest_wrong"`
}

type wrongReport struct {
	shownKey
	FoundAt    time.Time `json:"found_at"`
	AgeSeconds float64   `json:"age_seconds"`
	Difference string    `json:"difference"`
	InputCache string    `json:"input_cache,omitempty"`
	InputKey   string    `json:"input_key,omitempty"`
	input      shownKey
}

func newAuditReport(s *tiered.AuditStats, showKeys bool) *auditReport {
	if s == nil {
		return nil
	}
	r := &auditReport{Compared: s.Compared, Wrong: s.Wrong, Skipped: s.Skipped, Latest: []wrongReport{}}
	for _, w := range s.Latest {
		wrong := wrongReport{shownKey: newShownKey(w.Key, showKeys), FoundAt: w.FoundAt, AgeSeconds: w.Age.Seconds(), Difference: w.Difference}
		if w.InputCache != "" {
			wrong.input = newShownKey(w.InputKey, showKeys)
			wrong.InputCache, wrong.InputKey = w.InputCache, wrong.input.Key
		}
		r.Latest = append(r.Latest, wrong)
	}
	return r
}

// Input is the key in InputCache.
func (w wrongReport) Input() shownKey { return w.input }

// When says in words when the answer was found, and for how long it had been cached.
func (w wrongReport) When() string {
	return "found " + age(time.Since(w.FoundAt)) + " ago, " + age(time.Duration(w.AgeSeconds*float64(time.Second))) + " after its load"
}

func (o *observation) wrongAnswers() []finding {
	t := o.remembered()
	compared, wrong := t.count(auditCompared), t.count(auditWrong)
	if wrong == 0 {
		return nil
	}
	gravity := notice
	if wrong >= minEvents && wrong >= failingShare*compared {
		gravity = degraded
	}
	return found(causeWrongAnswers, gravity, "the audit found %s among %s sampled in the last %s",
		plural(wrong, "wrong answer"), number(compared), ageInHistory(t.to.at.Sub(t.from.at)))
}

func (o *observation) auditBox() box {
	a := o.Audit
	b := box{Name: "Audit", About: "Checks a sample of cached answers against the database.", State: "no recent wrong answer", Figure: "no verdict", Caption: "on any sampled answer yet"}
	if a.Compared > 0 {
		b.Figure, b.Caption = exactly(a.Compared-a.Wrong)+" of "+exactly(a.Compared), "sampled answers were right"
		b.Facts = []string{"counted since the start"}
	}
	b.count(float64(a.Skipped), "samples skipped: %s")
	t := o.remembered()
	switch wrong := o.wrongAnswers(); {
	case len(wrong) > 0:
		b.State, b.Level = "wrong answers found", wrong[0].level
	case t.count(auditCompared) == 0 && t.count(auditSkipped) > 0:
		b.State, b.Level = "skipping every sample", notice
		b.Note = "The audit needs spare capacity, a working Redis and database, and values that last over 5 seconds."
	case t.count(auditCompared) == 0:
		b.State = "idle"
	}
	return b
}
