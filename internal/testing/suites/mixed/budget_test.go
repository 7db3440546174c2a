//go:build release

package mixed_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

func (p *process) flood() protocol.FloodState {
	p.t.Helper()
	return p.call(protocol.Request{Op: protocol.GetFlood}).Flood
}

// awaitShare waits until each process has about that much of the rate, and has used it for a while.
func awaitShare(want float64, list ...*process) {
	for _, p := range list {
		p.t.Helper()
		redistest.Eventually(p.t, p.name+" to have its share", func() bool {
			share := p.flood().RateShare
			return share > 0.85*want && share < 1.15*want
		})
	}
	p := list[0]
	goal := len(p.flood().Loads) + int(1.5*want*protocol.Rate)
	redistest.Eventually(p.t, "more loads", func() bool { return len(p.flood().Loads) >= goal })
}

func TestP11ReleasesShareOneCeiling(t *testing.T) {
	f := newFleet(t)
	dsn := "file:" + filepath.Join(t.TempDir(), "db") + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)"
	old, next, late := f.start(earlier), f.start(current), f.start(current)
	join := func(p *process) {
		p.hadGaps = true
		p.call(protocol.Request{Op: protocol.Flood, DSN: dsn})
	}
	join(old)
	awaitShare(0.95, old)
	join(next)
	awaitShare(0.475, old, next)

	f.server.Kill()
	join(late)
	awaitShare(0.475/2, next, late)
	awaitShare(0.475, old)
	f.server.Restart()
	awaitShare(0.95/3, old, next, late)

	next.do(protocol.EndFlood, "")
	late.do(protocol.EndFlood, "")
	awaitShare(0.9, old)

	loads := slices.Concat(old.flood().Loads, next.flood().Loads, late.flood().Loads)
	slices.SortFunc(loads, time.Time.Compare)
	mostIn := func(d time.Duration) (most int) {
		for i, at := range loads {
			first, _ := slices.BinarySearchFunc(loads, at.Add(-d), time.Time.Compare)
			most = max(most, i+1-first)
		}
		return most
	}
	perSecond, atOnce := mostIn(time.Second), mostIn(protocol.LoadTime)
	t.Logf("At most %d loads started in a second, and %d ran at once.", perSecond, atOnce)
	if float64(perSecond) > 1.1*(protocol.Rate+protocol.Burst) || float64(atOnce) > 1.1*protocol.MaxInFlight {
		t.Error("That is over the ceiling.")
	}
}
