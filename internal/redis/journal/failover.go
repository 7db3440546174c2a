package journal

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// maxEnded is the most histories of former masters that are kept. One more has
// them all replayed, which is always safe.
const maxEnded = 16

// FailoverLog keeps the histories of former masters until a promoted replica
// appears, and then replays them.
//
// A master that merely restarts needs no replay, because every entry that it
// held before the restart counts as a miss.
type FailoverLog struct {
	replays atomic.Uint64

	mu    sync.Mutex
	ended []endedHistory
}

type endedHistory struct {
	history *History
	at      mono.Time
}

// Promotion says what a new master received while it was a replica.
type Promotion struct {
	Stream     string // The replication ID of the master that it followed.
	ForkOffset int64  // It has the writes of that stream below this offset.
}

// Keep takes the history of a master that is no longer in use.
func (l *FailoverLog) Keep(h *History) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = append(l.ended, endedHistory{h, mono.Now()})
}

// Replay puts what a promoted replica may lack back in the journals. It must be
// called before anything is read from that server.
func (l *FailoverLog) Replay(next Promotion) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replayLocked(next)
}

// ReplayIfFull bounds the log while masters end and no replica is promoted.
func (l *FailoverLog) ReplayIfFull() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.ended) > maxEnded {
		l.replayLocked(Promotion{}) // Nobody is known to have any of the writes.
	}
}

func (l *FailoverLog) replayLocked(next Promotion) {
	for _, e := range l.ended {
		for j, items := range e.history.end(next) {
			j.Add(items).EndFirstAttempt(false)
		}
	}
	l.ended = nil
	l.replays.Add(1)
}

// Replays counts the replays so far. A reader notes it before it looks for its
// keys in the journal, and discards Redis's reply if it has moved since: a
// replay may have put those keys back in the journal after the look.
func (l *FailoverLog) Replays() uint64 { return l.replays.Load() }

// ForgetOld drops what is older than historySpan. Call it only while every
// master is healthy, when no promotion is still to come.
func (l *FailoverLog) ForgetOld() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = slices.DeleteFunc(l.ended, func(e endedHistory) bool { return mono.Now().Sub(e.at) > historySpan })
}
