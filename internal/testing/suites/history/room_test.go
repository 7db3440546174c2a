package history_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/limiter"
)

// loadLog has the calls of a member's loaders, as the database would see them.
type loadLog struct {
	mu    sync.Mutex
	loads []struct{ began, ended time.Duration }
}

// enter logs a load, which runs until leave is called.
func (l *loadLog) enter() (leave func()) {
	began := harness.Clock()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.loads = append(l.loads, struct{ began, ended time.Duration }{began, harness.Clock()})
	}
}

// watch has cfg's loader logged.
func (l *loadLog) watch(cfg *harness.Config) {
	if load := cfg.Load; load != nil {
		cfg.Load = func(ctx context.Context, key int) (harness.Row, error) {
			defer l.enter()()
			return load(ctx, key)
		}
	}
	if loadMany := cfg.LoadMany; loadMany != nil {
		cfg.LoadMany = func(ctx context.Context, keys []int) (map[int]harness.Row, error) {
			defer l.enter()()
			return loadMany(ctx, keys)
		}
	}
}

// use returns the share of the rate or of the slots, whichever is greater, that was used between two times.
func (l *loadLog) use(budget limiter.Config, from, to time.Duration) float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	var started int
	var busy time.Duration
	for _, load := range l.loads {
		if from <= load.began && load.began < to {
			started++
		}
		busy += max(min(load.ended, to)-max(load.began, from), 0)
	}
	return max(float64(started)/budget.Rate, busy.Seconds()/float64(budget.MaxInFlight)) / (to - from).Seconds()
}

// checkRefusals holds the limiter's refusals to P15. A read is refused after it has waited for
// MaxWait, or because the loads ahead of it will take that long, so the budget must be in use
// just before or just after. A window has only a few loads, so a single one proves little.
func (h *history) checkRefusals(t *testing.T, tl harness.Timeline) {
	t.Helper()
	const fewest, leastUse, mostIdle = 40, 0.5, 0.2
	h.mu.Lock()
	defer h.mu.Unlock()
	var uses []float64
	for _, r := range h.reads {
		if r.call != "Lookup" || (!errors.Is(r.err, seam.ErrNoPlace) && !errors.Is(r.err, seam.ErrQueueFull)) {
			continue
		}
		budget := r.by.Limiter.Stats().Config
		around := readRecord{began: r.ended - budget.MaxWait, ended: r.ended + budget.MaxWait}
		if !stalledDuring(tl, &around) {
			uses = append(uses, max(r.by.log.use(budget, around.began, r.ended), r.by.log.use(budget, r.ended, around.ended)))
		}
	}
	if len(uses) == 0 {
		t.Logf("%s: the limiter refused no read", h.base.Name)
		return
	}
	slices.Sort(uses)
	idle, _ := slices.BinarySearch(uses, leastUse)
	t.Logf("%s: at %d refusals, the budget in use was %.0f%% at the least, and %.0f%% at the median; %d were below half",
		h.base.Name, len(uses), 100*uses[0], 100*uses[len(uses)/2], idle)
	if float64(idle) > mostIdle*float64(max(len(uses), fewest)) {
		t.Errorf("P15: %d of %d reads were refused while less than half of the budget was in use", idle, len(uses))
	}
}
