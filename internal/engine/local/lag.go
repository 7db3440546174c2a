package local

import (
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/recent"
	"github.com/tiercache/tiercache/internal/keys"
)

// recentWrites is how many invalidated keys and tags a Lag tells apart, at least. An earlier
// one counts as an invalidation of every key.
const recentWrites = 100_000

// Lag knows until when a replica of the database may still have old rows. Every process hears
// every invalidation, so the one that loads can tell, whoever wrote and whatever became of them.
// It is nil in a cache without ReplicaLag, and safe for concurrent use.
type Lag struct {
	lag time.Duration
	// The times below count from just before the cache began, so they are all above zero.
	origin mono.Time

	mu    sync.Mutex
	heard recent.Tags[int64] // By the hash of a key's ID, or of a tag.
	all   int64              // The latest start, gap or Clear.
}

// NewLag returns nil if lag is zero. The cache's start counts as a gap.
func NewLag(lag time.Duration) *Lag {
	if lag == 0 {
		return nil
	}
	return &Lag{lag: lag, origin: mono.Now() - 1, all: 1}
}

// Note notes an invalidation of the keys and tags with these hashes. Call it before the copies are dropped.
func (l *Lag) Note(hashes ...uint64) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := int64(mono.Now().Sub(l.origin))
	for _, hash := range hashes {
		l.heard.Add(hash, now, recentWrites)
	}
}

// NoteAll notes that any key may have been invalidated.
func (l *Lag) NoteAll() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = int64(mono.Now().Sub(l.origin))
}

// Until returns the time before which a load of id, whose result has these tags, may read an old row.
func (l *Lag) Until(id keys.ID, tags []uint64) mono.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := max(l.all, l.heard.ForgottenUpTo(), l.heard.Last(id.Hash))
	for _, tag := range tags {
		last = max(last, l.heard.Last(tag))
	}
	return l.After(l.origin.Add(time.Duration(last)))
}

// After returns when the replica has a write that was made at the given time.
func (l *Lag) After(write mono.Time) mono.Time { return write.Add(l.lag) }

// LeftForAll returns for how much longer a load of any key may read an old row.
func (l *Lag) LeftForAll() time.Duration {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.After(l.origin.Add(time.Duration(l.all))).Sub(mono.Now())
}
