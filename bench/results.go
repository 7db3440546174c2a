package main

import "fmt"

// target is the most that tiercache's time may be, as a multiple of a peer's.
type target struct {
	peer   string
	atMost float64
}

// harnessOnly names the runner that does nothing but what every runner does.
const harnessOnly = "(harness alone)"

// results tabulates a contest that has run, and judges the targets whose peers took part.
func (c *contest) results(title, about string, targets ...target) table {
	t := table{
		title: title, about: about,
		header: []string{"Entrant", "Median", "Fastest – slowest", "tiercache ÷ this", "Allocations", "Allocated", "Redis CPU"},
	}
	ours := c.find(tiercache)
	for _, r := range c.runners {
		m, times := r.median(), r.sorted(func(r round) float64 { return r.nanos })
		ratio := ""
		if ours != nil && r.name != harnessOnly {
			ratio = formatRatio(ours.median().nanos / m.nanos)
		}
		t.add(r.name, formatNanos(m.nanos), formatNanos(times[0])+" – "+formatNanos(times[len(times)-1]),
			ratio, fmt.Sprintf("%.1f", m.allocs), formatBytes(m.bytes), formatNanos(m.redisNanos))
	}
	for _, r := range c.runners {
		for _, goal := range targets {
			if r.name == tiercache || r.name == tiercacheBinary {
				t.judgeTime(r, c.find(goal.peer), goal.atMost)
			}
		}
	}
	return t
}

// judgeTime judges r's time as a multiple of peer's, unless either is nil.
func (t *table) judgeTime(r, peer *runner, atMost float64) {
	if r != nil && peer != nil {
		ratio := r.median().nanos / peer.median().nanos
		t.judge(fmt.Sprintf("%s: at most %g× %s", r.name, atMost, peer.name), formatRatio(ratio), ratio <= atMost)
	}
}

// judgeNoAllocation leaves room for what the rest of the process allocates
// during a round. r may be nil.
func (t *table) judgeNoAllocation(r *runner) {
	if r != nil {
		allocs := r.median().allocs
		t.judge(r.name+": no allocation", fmt.Sprintf("%.3f", allocs), allocs < 0.001)
	}
}
