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
		"The outbox is 40 s behind, with 25,000 changes to deliver": {HasRelay: true, Backlog: 25_000, Lag: 40 * time.Second},
		"The outbox has had no relay for 5 s":                       {Following: true},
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
			expectIn(t, html(page), "Nothing is wrong", "another process relays", "30 changes not yet in Redis, the oldest 80 ms old")
		})
	}
}

func TestManyUnusedNamesMakeAShortSentence(t *testing.T) {
	got := statusOf(t, pageOf(t, withOutbox(tiered.OutboxStats{HasRelay: true, UnusedCaches: strings.Fields("a b c d e")})))
	expectIn(t, got.Summary, `"a", "b", "c" and 2 more,`)
}

func TestOutboxSaysHowManyChangesCameAndWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, withOutbox(tiered.OutboxStats{HasRelay: true}))
		expectIn(t, html(page), "<b>no change</b>")
		source.change(withOutbox(tiered.OutboxStats{HasRelay: true, Changes: 3, LastChange: time.Now()}))
		time.Sleep(90 * time.Second)
		expectIn(t, html(page), "<b>90 s</b> since the last change", "3 changes in the last 90 s", "told of every recorded change")
		time.Sleep(time.Hour)
		expectIn(t, html(page), "<b>61 min</b>", "0 changes in the last 5 min", "3 since this process started")
	})
}

func TestOutboxIsNotCalledUpToDateUnderADeadRedis(t *testing.T) {
	for want, box := range map[string]tiered.OutboxStats{
		"Redis cannot be used":           {HasRelay: true, Relaying: true}, // It has yet to notice.
		"its caches still follow writes": {Following: true},
	} {
		body := html(pageOf(t, func(s *tiered.Stats) {
			redisDown(s)
			s.L2.Outbox = &box
		}))
		if !strings.Contains(body, want) || strings.Contains(body, `"state">up to date`) || strings.Contains(body, "relays them") {
			t.Errorf("with %+v, want %q in:\n%s", box, want, body)
		}
	}
}

func TestMissingTriggersAreGraverForTheCacheThatNeedsThem(t *testing.T) {
	for _, tc := range []struct {
		box           tiered.OutboxStats
		status, cause string
	}{
		{tiered.OutboxStats{HasRelay: true, MissingTriggers: []string{"orders"}}, "degraded", "triggers-are-missing"},
		{tiered.OutboxStats{HasRelay: true, MissingTriggers: []string{"users"}}, "notice", "triggers-are-missing"},
		{tiered.OutboxStats{MissingTriggers: []string{"users"}}, "degraded", "the-outbox-is-failing"}, // The database has gone too.
	} {
		synctest.Test(t, func(t *testing.T) {
			tc.box.Problem = "a problem"
			source, page := changing(t, withOutbox(tc.box))
			time.Sleep(10*time.Second + time.Millisecond)
			if got := awaitDiagnosis(t, page, "", tc.cause); got.Status != tc.status {
				t.Errorf("with %+v the status is %s", tc.box, got.Status)
			}
			source.change(withOutbox(tiered.OutboxStats{HasRelay: true}))
			time.Sleep(time.Minute)
			expectIn(t, html(page), "Nothing is wrong", "triggers were missing until 60 s ago")
		})
	}
}
