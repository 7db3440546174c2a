package audit

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
)

func TestOutboxsTroubleIsExcusedForFiveMinutesAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trouble OutboxTrouble
		for i, step := range []struct {
			after time.Duration
			stats *seam.OutboxStats
			want  bool
		}{
			{0, nil, false},
			{0, &seam.OutboxStats{Lag: time.Second}, false},
			{time.Hour, &seam.OutboxStats{Lag: 2 * time.Second}, true},
			{4 * time.Minute, &seam.OutboxStats{Problem: "no table"}, true},
			{time.Minute, &seam.OutboxStats{Problem: "no table"}, false},
			{time.Hour, &seam.OutboxStats{Lag: time.Hour}, false},
			{0, &seam.OutboxStats{}, false},
			{0, &seam.OutboxStats{Problem: "no table"}, true},
		} {
			time.Sleep(step.after)
			if got := trouble.Excuses(step.stats); got != step.want {
				t.Errorf("step %d: Excuses(%+v) = %t", i, step.stats, got)
			}
		}
	})
}
