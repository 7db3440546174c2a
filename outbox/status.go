package outbox

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// status keeps the statistics, and logs what changes in them.
type status struct {
	logger                         *slog.Logger
	logProblem, logBadRow, logRare rate.Sometimes
	warned                         map[string]bool // Only Run uses it.

	mu    sync.Mutex
	stats Stats
}

func newStatus(logger *slog.Logger) *status {
	return &status{logger: logger, warned: map[string]bool{}, logProblem: rate.Sometimes{Interval: time.Minute}, logRare: rate.Sometimes{Interval: time.Minute},
		logBadRow: rate.Sometimes{First: 10, Interval: time.Minute}}
}

func (s *status) snapshot() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.UnusedCaches, stats.MissingTriggers = slices.Clone(stats.UnusedCaches), slices.Clone(stats.MissingTriggers)
	return stats
}

func (s *status) update(change func(*Stats)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.stats)
}

// notePosition takes the highest position that this process knows of, before and after a step.
// The first that it learns of is no change, and nor is one that a restore has taken back.
func (s *status) notePosition(before, after history) {
	if len(before.servers) > 0 && after.Position > before.Position {
		s.update(func(stats *Stats) {
			stats.Changes, stats.LastChange = stats.Changes+uint64(after.Position-before.Position), time.Now()
		})
	}
}

// setProblem takes the outcome of a step, which may be nil.
func (s *status) setProblem(err error) {
	var problem string
	if err != nil {
		problem = err.Error()
		s.logProblem.Do(func() { s.logger.Warn("tiercache: the outbox has a problem", "cause", problem) })
	}
	s.update(func(stats *Stats) { stats.Problem = problem })
}

func (s *status) warnOnce(message string, detail slog.Attr) {
	if !s.warned[message] {
		s.warned[message] = true
		s.logger.Warn("tiercache: "+message, detail)
	}
}

func (s *status) noteRelayed(p page) {
	s.update(func(stats *Stats) {
		stats.Relayed += uint64(p.rows)
		stats.BadRows += uint64(len(p.problems))
	})
	if p.rare != "" {
		s.logRare.Do(func() {
			s.logger.Warn("tiercache: a written key or tag has a character whose equals under its collation are not known, so its cache was cleared; a binary collation avoids that", "cache", p.rare)
		})
	}
	for _, problem := range p.problems {
		s.logBadRow.Do(func() { s.logger.Warn("tiercache: the outbox has a bad row", "cause", problem) })
	}
}
