package audit

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxLatest is how many wrong answers are remembered.
	maxLatest = 10
	// logEvery is the least time between two lines in the log.
	logEvery = 10 * time.Second
)

// Stats is a snapshot of an audit. The comments of tiered.AuditStats say what each field means.
type Stats struct {
	Compared, Wrong, Skipped uint64
	Latest                   []Wrong
}

// Wrong is an answer that was found wrong. See tiered.WrongAnswer.
type Wrong struct {
	Key                  string
	FoundAt              time.Time
	Age                  time.Duration
	Difference           string
	InputCache, InputKey string
}

// findings holds the verdicts. It is safe for concurrent use.
type findings struct {
	logger  *slog.Logger
	logging rate.Sometimes

	mu    sync.Mutex
	stats Stats
}

func (f *findings) countSkipped() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Skipped++
}

func (f *findings) countRight() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stats.Compared++
}

func (f *findings) countWrong(w Wrong) {
	f.mu.Lock()
	f.stats.Compared++
	f.stats.Wrong++
	f.stats.Latest = slices.Insert(f.stats.Latest[:min(len(f.stats.Latest), maxLatest-1)], 0, w)
	total := f.stats.Wrong
	f.mu.Unlock()

	f.logging.Do(func() { // The keys are only in Stats, since they may be personal or secret.
		logger := f.logger
		if w.InputCache != "" {
			logger = logger.With("input_cache", w.InputCache)
		}
		logger.Warn("tiercache: the audit found a wrong answer, and invalidated it",
			"difference", w.Difference, "age", w.Age.Round(time.Second), "total", total)
	})
}

func (f *findings) snapshot() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.stats
	s.Latest = slices.Clone(s.Latest)
	return s
}
