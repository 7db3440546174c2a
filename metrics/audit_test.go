package metrics_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/metrics"
	"github.com/tiercache/tiercache/tiered"
)

// withWrongAnswer returns a cache whose audit has found key wrong, twice.
func withWrongAnswer(t *testing.T, key string) metrics.Source {
	t.Helper()
	source, _ := changing(t, func(s *tiered.Stats) {
		latest := tiered.WrongAnswer{Key: key, FoundAt: time.Now(), Age: 12 * time.Minute, Difference: "the value differs at Price"}
		latest.InputCache, latest.InputKey = "prices", key
		s.Audit = &tiered.AuditStats{Compared: 4212, Wrong: 2, Latest: []tiered.WrongAnswer{latest}}
	})
	return source
}

func TestWriteWithoutInvalidateIsShownAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var deleted atomic.Bool
		c := newCache(t, config{AuditRate: 5, Load: func(_ context.Context, key int) (string, error) {
			if key == 7 && deleted.Load() {
				return "", tiered.ErrNotFound
			}
			return secret, nil
		}})
		collector := metrics.New(c)
		page := collector.Handler(metrics.ShowKeys())
		scrape(t, collector).Expect(t, map[string]float64{"audit_samples_total": 0})
		expectIn(t, html(page), "<b>no verdict</b>")
		stop := read(t, c, 100, keysInTurn(10))
		time.Sleep(30 * time.Second)
		expectIn(t, html(page), "Nothing is wrong", "sampled answers were right")

		deleted.Store(true)
		got := awaitDiagnosis(t, page, "The audit found 1 wrong answer among", "answers-are-wrong")
		if a := got.Audit; got.Status != "notice" || a.Wrong != 1 || len(a.Latest) != 1 || a.Latest[0].Key != "7" || a.Latest[0].Difference != "the row no longer exists" {
			t.Errorf("the cache is %s, and its audit is %+v", got.Status, a)
		}
		stop()
		time.Sleep(6 * time.Minute)
		stats := c.Stats().Audit
		scrape(t, collector).Expect(t, map[string]float64{
			"audit_samples_total outcome=right": float64(stats.Compared - 1), "audit_samples_total outcome=wrong": 1,
			"audit_samples_total outcome=skipped": float64(stats.Skipped),
		})
		expectIn(t, html(page), "Nothing is wrong", "<bdi>7</bdi>", "found 6 min ago")
	})
}

func TestAuditFiguresAreExact(t *testing.T) {
	expectIn(t, html(metrics.New(withWrongAnswer(t, "42")).Handler()),
		"<b>4,210 of 4,212</b> sampled answers were right", "the value differs at Price", "12 min after its load")
	expectIn(t, html(pageOf(t, func(s *tiered.Stats) { s.Audit = &tiered.AuditStats{Compared: 5_000_000, Wrong: 1} })), "4,999,999 of 5,000,000")
}

func TestKeysOfWrongAnswersAreHiddenOrElseText(t *testing.T) {
	page := metrics.New(withWrongAnswer(t, hostileKey+"\n")).Handler(metrics.ShowKeys())
	if body := html(page); strings.Count(body, "<script") != 1 || strings.Contains(body, "<img") || !strings.Contains(body, `\n&#34;</bdi>`) {
		t.Errorf("the key is not shown as quoted text:\n%s", body)
	}
	const key = "token-4f9a"
	hidden := metrics.New(withWrongAnswer(t, key)).Handler()
	for _, accept := range []string{"text/html", "application/json"} {
		if body := get(hidden, accept).Body.String(); strings.Contains(body, key) || !strings.Contains(body, "differs at Price") {
			t.Errorf("%s should have the difference and not the key:\n%s", accept, body)
		}
	}
}

func TestAuditIsJudgedByItsRecentSamples(t *testing.T) {
	for _, tc := range []struct {
		now           tiered.AuditStats
		status, state string
	}{
		{tiered.AuditStats{Compared: 1000, Wrong: 9}, "healthy", "idle"},
		{tiered.AuditStats{Compared: 1000, Wrong: 9, Skipped: 50}, "healthy", "skipping every sample"},
		{tiered.AuditStats{Compared: 1100, Wrong: 9, Skipped: 50}, "healthy", "no recent wrong answer"},
		{tiered.AuditStats{Compared: 1100, Wrong: 14}, "notice", "wrong answers found"},
		{tiered.AuditStats{Compared: 1100, Wrong: 29}, "degraded", "wrong answers found"},
	} {
		source, page := changing(t, func(s *tiered.Stats) { s.Audit = &tiered.AuditStats{Compared: 1000, Wrong: 9} })
		source.change(func(s *tiered.Stats) { s.Audit = &tc.now })
		expectIn(t, html(page), `class="verdict `+tc.status, `Audit <span class="state">`+tc.state+"<")
	}
}
