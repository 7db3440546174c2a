package metrics_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

func TestRedisBoxIsSteadyWhileProbesFail(t *testing.T) {
	for _, state := range []breaker.State{breaker.Open, breaker.HalfOpen} {
		expectIn(t, html(pageOf(t, func(s *tiered.Stats) {
			redisDown(s)
			s.L2.Nodes[0].Breaker.State = state
		})), `Redis <span class="state">breaker open<`)
	}
}

func TestFilterBoxSaysWhatItsStateMeans(t *testing.T) {
	for state, want := range map[bloom.State]string{bloom.Behind: "may lack new rows", bloom.Void: "every key passes"} {
		expectIn(t, html(pageOf(t, func(s *tiered.Stats) { s.Filter = &bloom.Stats{State: state} })), want)
	}
}

func TestSummaryGivesEveryShareOfTheSameWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, redisDown)
		source.change(func(s *tiered.Stats) {
			s.Reads = tiered.ReadStats{L1: tiered.Answers{Stale: 30}, Substituted: 20, Overloaded: 50}
		})
		expectIn(t, statusOf(t, page).Summary, "30% of reads get a stale value; 20% of reads get a substitute; 50% of reads are refused.")
	})
}

func TestSummaryKeepsAnOutageNextToItsEffects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, redisDown)
		source.change(func(s *tiered.Stats) { s.Reads.L1.Stale, s.Warnings = 30, []string{"a warning"} })
		expectIn(t, statusOf(t, page).Summary, "unreachable for 1 s; 100% of reads get a stale value; the cache has 1 warning")
	})
}

func TestSummaryDoesNotDenyAFewFailedReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, allWell)
		source.change(func(s *tiered.Stats) { s.Reads = tiered.ReadStats{L1: tiered.Answers{Fresh: 1}, Overloaded: 3} })
		if got := statusOf(t, page).Summary; strings.Contains(got, "Nothing is wrong") || !strings.Contains(got, "75% of reads are refused") {
			t.Errorf("the summary is %q", got)
		}
	})
}

func TestPastLoadsAreComparedWithTheCeilingOfTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, func(s *tiered.Stats) { s.Limiter.Limits.Rate = 400 })
		for range 30 {
			source.change(func(s *tiered.Stats) { s.Limiter.Loads += 100 })
			time.Sleep(time.Second)
		}
		source.change(func(s *tiered.Stats) { s.Limiter.Limits.Rate = 100 }) // Other members have joined.
		if got := statusOf(t, page); got.Status != "healthy" {
			t.Errorf("the summary is %q", got.Summary)
		}
	})
}

func TestFrozenShareIsAFindingUnlessRedisExplainsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, func(s *tiered.Stats) { s.Limiter.Fleet = limiter.FleetStats{Name: "db", Members: 3, Frozen: true} })
		awaitDiagnosis(t, page, "share of the budget has been frozen for 3 s", "a-share-is-frozen")
		source.change(redisDown)
		awaitDiagnosis(t, page, "unreachable", "redis-is-down")
	})
}

func TestSummaryNamesTheStartingShare(t *testing.T) {
	page := pageOf(t, func(s *tiered.Stats) {
		s.Limiter.Fleet = limiter.FleetStats{Name: "db", Frozen: true, Starting: true, RateShare: 0.05}
	})
	expectIn(t, statusOf(t, page).Summary, "on its starting share", "only 5% of the budget")
}

func TestBudgetBoxSaysWhereTheShareComesFrom(t *testing.T) {
	for want, fleet := range map[string]limiter.FleetStats{
		"Raise limiter.Config.StartingShare, or run an outbox": {Name: "db", Frozen: true, Starting: true},
		"counted in the database":                              {Name: "db", Frozen: true, Counted: true, Members: 2},
		"keeps its equal part":                                 {Name: "db", Frozen: true, Members: 2},
	} {
		expectIn(t, html(pageOf(t, func(s *tiered.Stats) { s.Limiter.Fleet = fleet })), want)
	}
	withIt := pageOf(t, func(s *tiered.Stats) {
		withOutbox(tiered.OutboxStats{Following: true})(s)
		s.Limiter.Fleet = limiter.FleetStats{Name: "db", Frozen: true, Starting: true}
	})
	if body := html(withIt); strings.Contains(body, "run an outbox") {
		t.Errorf("a process that runs an outbox is told to:\n%s", body)
	}
}

func TestBudgetBoxSaysHowMuchOfTheLimitIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, page := changing(t, func(s *tiered.Stats) {
			s.Limiter.Limits.Rate = 380
			s.Limiter.Fleet = limiter.FleetStats{Name: "db", Budget: limiter.Limits{Rate: 400}, Members: 2, RateShare: 0.95}
		})
		time.Sleep(time.Second / 2)
		for range 30 {
			source.change(func(s *tiered.Stats) { s.Limiter.Loads += 12 })
			time.Sleep(time.Second)
		}
		source.change(func(s *tiered.Stats) { s.Limiter.Loads += 6 })
		expectIn(t, html(page), "<b>3%</b> of the limit is in use", "it uses 12 loads/s", "may use 380 loads/s", "2 processes share")
	})
}
