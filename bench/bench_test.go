package main

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	silencePeers()
	os.Exit(m.Run())
}

func tiny(run, only string) plan {
	return plan{
		run: regexp.MustCompile(run), only: regexp.MustCompile(only),
		rounds: 1, time: time.Millisecond, shrink: maxShrink, outage: 20 * time.Millisecond, recovery: 20 * time.Millisecond,
	}
}

// A scenario fails by itself on a wrong value, or on counts that belie its name.
func TestEveryScenarioTakesItsPath(t *testing.T) {
	b := newBench(t, tiny("", ""))
	for _, s := range b.scenarios() {
		t.Run(s.name, func(t *testing.T) {
			b := b
			if strings.HasPrefix(s.name, "fault/") { // They mostly wait, and weigh no heap.
				t.Parallel()
				b = newBench(t, b.plan)
			}
			b.server.Do("FLUSHALL") // A key that expired meanwhile would upset the counts.
			result, err := s.run(t.Context(), b)
			if err != nil {
				t.Fatal(err)
			}
			if len(result.rows) < 2 || slices.ContainsFunc(result.rows, func(row []string) bool { return len(row) != len(result.header) }) {
				t.Errorf("want a full row for each entrant or size, got %q under %q", result.rows, result.header)
			}
		})
	}
}

func TestFaultsTellEntrantsApart(t *testing.T) {
	for _, tc := range []struct {
		fault   fault
		entrant string
		want    string
		holds   func(outcome) bool
	}{
		{stampede, tiercache, "at most a query for each key", func(o outcome) bool { return o.queries <= stampedeKeys && o.reads == 4*stampedeKeys }},
		{unknownKeys, goRedis, "a query for each unknown key", func(o outcome) bool { return o.queries >= 50 }},
		{redisKilled, goRedis, "the reads to reach the database", func(o outcome) bool { return o.queries > int(o.reads)/10 }},
		{slowLoad, goRedis, "only old values", func(o outcome) bool { return o.old == 2*changedRows }},
		{slowLoad, tiercache, "no old value", func(o outcome) bool { return o.old == 0 && o.reads == 2*changedRows }},
		{lostDelete, rueidisPlain, "old values, which Redis still has", func(o outcome) bool { return o.old > 0 }},
	} {
		t.Run(tc.fault.title+"/"+tc.entrant, func(t *testing.T) {
			t.Parallel()
			if o, err := tc.fault.try(t.Context(), newBench(t, tiny("", "")), tc.entrant); err != nil || !tc.holds(o) {
				t.Errorf("got %+v, %v; want %s", o, err, tc.want)
			}
		})
	}
}

func TestTheWrongPathIsRefused(t *testing.T) {
	b := newBench(t, tiny("", ""))
	for _, tc := range []struct {
		capacity int
		claimed  path
	}{{0, fromL1}, {100, fromRedis}, {100, mostlyFromRedis}, {100, deleted}} {
		var c contest
		s := setup[string, order]{db: newDatabase[string](orders, 0), addr: b.server.Addr(), capacity: tc.capacity}
		if _, _, err := enter(t.Context(), b, &c, redisCache, s, 10, tc.claimed); err == nil || !strings.Contains(err.Error(), tc.claimed.name) {
			t.Errorf("%s with an L1 of %d rows: got %v, want an error that names the path", tc.claimed.name, tc.capacity, err)
		}
		c.close()
	}
}

func TestAWrongValueIsRefused(t *testing.T) {
	b, db := newBench(t, tiny("", "")), newDatabase[string](orders, 0)
	stuck := &cache[string, order]{get: func(context.Context, string) (order, error) { return newOrder(-1, 0), nil }}
	for name, loop := range map[string]func(*worker) error{
		"hitOrders":  hitOrders(t.Context(), stuck.get, db.probes(10)),
		"readApart":  readApart(t.Context(), db, stuck, 10),
		"readInTurn": readInTurn(t.Context(), db, stuck, 10),
	} {
		c := &contest{workers: 2, runners: []*runner{{loop: loop, path: anyPath, loaded: &db.loaded}}}
		if err := b.run(t.Context(), c); err == nil {
			t.Errorf("%s accepted another row", name)
		}
	}
	hollow := &cache[string, order]{get: func(context.Context, string) (order, error) { return order{ID: 1}, nil }}
	if err := db.verify(t.Context(), hollow, 1); err == nil {
		t.Error("verify accepted a row that has only its ID")
	}
}

func TestTargetsAreJudgedOnMedians(t *testing.T) {
	timed := func(name string, nanos ...float64) *runner {
		r := &runner{name: name}
		for _, n := range nanos {
			r.rounds = append(r.rounds, round{nanos: n})
		}
		return r
	}
	c := contest{runners: []*runner{timed(tiercache, 900, 30, 10), timed(goRedis, 140, 100), timed(rueidisPlain, 20)}}
	got := c.results("", "", target{goRedis, 0.25}, target{rueidisPlain, 1}, target{goZero, 1}).verdicts
	want := []verdict{{"tiercache: at most 0.25× go-redis", "0.25×", true}, {"tiercache: at most 1× rueidis", "1.50×", false}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestReportHasOnlyWhatWasAskedFor(t *testing.T) {
	p := tiny("^(get-many|strict)$", "^(tiercache|go-redis)$")
	p.cpuProfile = t.TempDir() + "/cpu"
	var out strings.Builder
	if err := newBench(t, p).report(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"| get-many | tiercache: at most 0.8× go-redis": true, "`strict`": true, "| rueidis": false, "l1-hit": false} {
		if strings.Contains(out.String(), text) != want {
			t.Errorf("has %q: want %v, in\n%s", text, want, &out)
		}
	}
	for _, path := range []string{p.cpuProfile, p.cpuProfile + ".2"} {
		if info, err := os.Stat(path); err != nil || info.Size() == 0 {
			t.Errorf("want a profile at %s: %v", path, err)
		}
	}
}

func TestBusiestSecondSlides(t *testing.T) {
	var times []time.Time
	for _, ms := range []int64{0, 900, 950, 1100, 1899, 1900} {
		times = append(times, time.UnixMilli(ms))
	}
	if got := busiestSecond(times); got != 4 {
		t.Errorf("got %d, want 4", got)
	}
}
