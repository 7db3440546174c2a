package drill_test

import (
	"cmp"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tiercache/tiercache/cmd/demo/internal/drill"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

// expect is what a small run must show, beyond the targets that hold at any size.
var expect = map[string]struct {
	time  float64
	holds func(plain, ours drill.Result) bool
}{
	"hits": {0.3, func(plain, ours drill.Result) bool {
		return ours.L1 > 0 && ours.L2 > 0 && ours.HitRatio() > 0.9 && plain.L1 == 0 && plain.HitRatio() > 0.9
	}},
	"penetration": {0.3, func(plain, ours drill.Result) bool {
		return plain.Queries == plain.Requests && ours.Filter > ours.Requests/2 && ours.Keys+ours.Filter == ours.Requests
	}},
	"breakdown": {0.6, func(plain, ours drill.Result) bool {
		return ours.Queries > 0 && ours.Stale > 0 && plain.Database > 0
	}},
	"avalanche": {0.3, func(plain, ours drill.Result) bool {
		return ours.Queries > 0 && ours.Database == 0 && ours.Stale > 0 && plain.Database > 0
	}},
	"outage": {0.3, func(plain, ours drill.Result) bool {
		return ours.Queries > 0 && len(ours.Breakers) > 0 && ours.Keys < plain.Keys && len(plain.Breakers) == 0
	}},
	"slow-redis": {0.3, func(plain, ours drill.Result) bool {
		return ours.Database == ours.Requests && plain.Database == plain.Requests && ours.P99 >= 50*time.Millisecond
	}},
	"restart": {0.6, func(plain, ours drill.Result) bool { return ours.Queries > 0 && ours.Queries < plain.Queries }},
	"database-down": {0.3, func(plain, ours drill.Result) bool {
		return plain.Errors > plain.Requests/2 && ours.Queries > 0
	}},
	"cold-start": {0.3, func(plain, ours drill.Result) bool { return plain.Queries > 0 && ours.Queries > 0 }},
	"mixed": {0.08, func(plain, ours drill.Result) bool {
		return ours.Filter > 0 && ours.Database > 0 && plain.Queries > plain.Requests/20
	}},
}

func TestDrillsShowTheirDefences(t *testing.T) {
	// They mostly wait, so all run at once, whatever -parallel says.
	var all sync.WaitGroup
	defer all.Wait()
	start := func(name, program string, d drill.Drill) {
		all.Go(func() { t.Run(name, func(t *testing.T) { run(t, program, d) }) })
	}
	for _, d := range drill.All {
		start(d.Name, cmp.Or(os.Getenv("TIERCACHE_REDIS_SERVER"), "redis-server"), d)
		if d.Name == "outage" {
			start("outage on the embedded Redis", "", d)
		}
	}
}

func run(t *testing.T, program string, d drill.Drill) {
	want := expect[d.Name]
	lab, err := drill.Open(t.Context(), program, drill.Scale{Size: 0.01, Time: want.time, Deadline: 30 * time.Second, RedisTimeout: 5 * time.Second}, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	comparisons, err := lab.Run(t.Context(), d)
	if err != nil || len(comparisons) == 0 {
		t.Fatalf("Run = %d comparisons, %v", len(comparisons), err)
	}
	for _, c := range comparisons {
		plain, ours := c.Plain, c.Tiercache
		if missed := c.Missed(); len(missed) > 0 {
			t.Errorf("%s missed %q", c.Title(), missed)
		}
		if !strings.Contains(c.Outcome, "for plain cache-aside.") {
			t.Errorf("%s has the outcome %q", c.Title(), c.Outcome)
		}
		if ours.Requests != plain.Requests || ours.Errors > 0 || !want.holds(plain, ours) {
			t.Errorf("%s does not show its defence:\nplain     %+v, %d queries for %d ids\ntiercache %+v, %d queries for %d ids",
				c.Title(), plain.Tally, plain.Queries, plain.Keys, ours.Tally, ours.Queries, ours.Keys)
		}
	}
}
