package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// relaying is a cache in a process that relays an outbox. The tests with a real one need a database
// driver, so they are in internal/testing/suites/metrics, which no user's go mod tidy reaches.
type relaying struct{ metrics.Source }

func (r relaying) Stats() tiered.Stats {
	s := r.Source.Stats()
	s.L2.Outbox = &tiered.OutboxStats{HasRelay: true, Relaying: true}
	return s
}

func withOutbox(box tiered.OutboxStats) func(*tiered.Stats) {
	return func(s *tiered.Stats) {
		s.L2 = &tiered.L2Stats{Nodes: []tiered.NodeStats{{Addr: "a:1", FeedUp: true}}, Outbox: &box}
	}
}

func TestOutboxIsBehindOnlyIfThatLastsAndRedisIsUp(t *testing.T) {
	for phrase, box := range map[string]tiered.OutboxStats{
		"The outbox is 40 s behind, with 25,000 rows to deliver": {HasRelay: true, Backlog: 25_000, Lag: 40 * time.Second},
		"The outbox has had no relay for 5 s":                    {Following: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			source, page := changing(t, func(s *tiered.Stats) {
				redisDown(s)
				s.L2.Outbox = &box
			})
			time.Sleep(time.Minute)
			awaitDiagnosis(t, page, "unreachable", "redis-is-down")
			source.change(withOutbox(box))
			time.Sleep(2 * time.Second)
			if got := statusOf(t, page); got.Status != "healthy" {
				t.Errorf("after 2 s the summary is %q", got.Summary)
			}
			if got := awaitDiagnosis(t, page, phrase, "the-outbox-is-behind"); got.Status != "degraded" {
				t.Errorf("the status is %s", got.Status)
			}
			source.change(withOutbox(tiered.OutboxStats{HasRelay: true, Backlog: 30, Lag: 80 * time.Millisecond}))
			time.Sleep(time.Minute)
			expectIn(t, html(page), "Nothing is wrong", "another process relays", "<b>80 ms behind</b>")
		})
	}
}

func TestManyUnusedNamesMakeAShortSentence(t *testing.T) {
	got := statusOf(t, pageOf(t, withOutbox(tiered.OutboxStats{HasRelay: true, UnusedCaches: strings.Fields("a b c d e")})))
	expectIn(t, got.Summary, `"a", "b", "c" and 2 more,`)
}
