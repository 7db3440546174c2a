// Package audit compares samples of a cache's answers with its loader's, to find the
// writes whose invalidation never came.
//
// One difference proves nothing, since an invalidation always comes some time after
// its commit. An answer is wrong only if its entry is still cached after any such
// invalidation would have arrived, and the loader keeps giving the same other result.
// Whatever leaves a doubt ends the check without a verdict.
//
//	sampler.go   Choose among the answers.
//	check.go     Decide whether one of them is wrong.
//	compare.go   Find the places at which two answers differ.
//	unsteady.go  Remember the places at which the loader disagrees with itself.
//	outbox.go    Decide whether an outbox excuses a late invalidation.
//	findings.go  Count and log the verdicts.
//
// The package knows nothing of tiers or loads. It reaches them through [Cache].
package audit

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/base/guard"
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/internal/base/warning"
)

const (
	// MaxRate is the most samples a second.
	MaxRate = 1000
	// maxChecks is the most checks that are under way at once. Nearly all of them are
	// waiting for an invalidation.
	maxChecks = 1024
)

// Answer is a value or an absence.
type Answer struct {
	Value  any // A pointer to it.
	Absent bool
	// LoadedAt is when its load began, and FreshUntil is when it expires.
	LoadedAt, FreshUntil mono.Time
	// Inputs is what the answer was built from, in a form that only the Cache reads.
	Inputs any
}

// Input names an answer of another cache. The zero value names none.
type Input struct{ Cache, Key string }

// Sample is an answer that a read was given. Its Value is the cached one, and must not be
// changed. Its Key is a copy.
type Sample struct {
	Answer
	Key  any
	Text string
	// Values has the context values that the read would have given the loader.
	Values context.Context
}

// Cache is what the audit needs of the cache that it audits.
type Cache interface {
	// Load asks the loader, as do the caches which that reads, and stores nothing.
	// It reports false if there is no capacity
	// to spare, or if the load fails or rests on a doubtful answer from another cache.
	Load(s *Sample) (Answer, bool)
	// Confirm is Load after a difference, and waits longer for capacity.
	Confirm(s *Sample) (Answer, bool)
	// Cached returns the fresh answer that a tier has for the key, once this process
	// has heard of every invalidation that was delivered.
	Cached(ctx context.Context, key any) (Answer, bool)
	// Disruptions counts the events that may have held up an invalidation. It reports
	// false while one of them lasts.
	Disruptions() (count uint64, healthy bool)
	// Repair invalidates a key, given its right answer, and any of its inputs that are wrong
	// too. It returns the one of those that is at fault, if any.
	Repair(ctx context.Context, text string, right Answer) (cause Input)
}

// Config configures an Auditor.
type Config struct {
	Cache Cache
	// Rate is the samples a second. It is more than 0, and at most MaxRate.
	Rate float64
	// Wait is the longest that an invalidation may take to follow its commit.
	Wait     time.Duration
	Logger   *slog.Logger
	Warnings *warning.List
	// Tasks runs the audit's goroutines. Stopping it ends the audit.
	Tasks *task.Group
}

// Auditor audits one cache. It is safe for concurrent use.
type Auditor struct {
	sampler
	cfg      Config
	unsteady unsteadyPlaces
	findings findings

	mu       sync.Mutex
	checking map[string]bool // The texts of the keys whose checks are under way.
}

// Start returns an Auditor that is waiting for samples.
func Start(cfg Config) *Auditor {
	a := &Auditor{cfg: cfg, checking: map[string]bool{}}
	a.unsteady.warnings, a.unsteady.recent = cfg.Warnings, map[string]*quickChanges{}
	a.findings.logger, a.findings.logging.Interval = cfg.Logger, logEvery
	cfg.Tasks.Go(a.run)
	return a
}

// Stats returns what the audit has found so far.
func (a *Auditor) Stats() Stats { return a.findings.snapshot() }

// run takes one sample from each period. A period is a second at most, so that a
// sample and its context values are recent even at a low rate.
func (a *Auditor) run() {
	ticker := time.NewTicker(time.Duration(float64(time.Second) / max(a.cfg.Rate, 1)))
	defer ticker.Stop()
	pace := rate.NewLimiter(rate.Limit(a.cfg.Rate), 2) // A burst of 1 would turn down a tick that comes early.
	for {
		select {
		case <-ticker.C:
		case <-a.cfg.Tasks.Context().Done():
			return
		}
		if s := a.take(); s != nil && pace.Allow() {
			a.startCheck(s)
		}
	}
}

func (a *Auditor) startCheck(s *Sample) {
	if !a.beginChecking(s.Text) {
		a.findings.countSkipped()
		return
	}
	a.cfg.Tasks.Go(func() {
		// A comparison calls the methods of the user's values.
		guard.Run("the audit", func() error {
			a.check(a.cfg.Tasks.Context(), s)
			return nil
		}, func(err error) {
			if err != nil {
				a.findings.countSkipped()
			}
			a.endChecking(s.Text)
		})
	})
}

// beginChecking reports false if the key is being checked already, or too many are.
func (a *Auditor) beginChecking(text string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checking[text] || len(a.checking) == maxChecks {
		return false
	}
	a.checking[text] = true
	return true
}

func (a *Auditor) endChecking(text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.checking, text)
}
