// Package warning collects the costs that a cache cannot avoid by itself.
//
// A cache does not refuse a key type, a value or a loader that it has doubts about,
// since the program may work well enough with it. It says once what is wrong and
// what to change.
package warning

import (
	"log/slog"
	"slices"
	"sync"
)

// maxWarnings is the most warnings that a cache keeps and logs.
const maxWarnings = 32

// List is the warnings of one cache. It is safe for concurrent use.
type List struct {
	logger *slog.Logger

	mu    sync.Mutex
	texts []string
}

// NewList returns an empty list that logs to logger.
func NewList(logger *slog.Logger) *List { return &List{logger: logger} }

// Add logs and keeps text, unless it is empty or has been added before. It must
// be whole sentences, and must quote no key and no value.
func (l *List) Add(text string) {
	if text != "" && l.keep(text) {
		l.logger.Warn("tiercache: the cache needs a change", "cause", text)
	}
}

func (l *List) keep(text string) (isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.texts) == maxWarnings || slices.Contains(l.texts, text) {
		return false
	}
	l.texts = append(l.texts, text)
	return true
}

// All returns the warnings, the oldest first.
func (l *List) All() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.texts)
}
