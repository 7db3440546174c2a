package seam

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/redis/format"
)

var (
	// ErrFilterGone is returned for a bitmap that Redis has lost or replaced.
	ErrFilterGone = errors.New("the bitmap in Redis was removed or replaced")
	// ErrBuildLost is returned for a build whose lease has gone from Redis.
	ErrBuildLost = errors.New("the bitmap that was being built has gone from Redis")
	// ErrFilterTooLarge is returned in place of a build that would empty Redis.
	ErrFilterTooLarge = errors.New("the filter would take over three quarters of Redis's memory")
)

// BuildsPausedError says that a process has called SharedFilter.PauseBuilds.
type BuildsPausedError struct{ Losses int }

func (BuildsPausedError) Error() string { return "builds of the filter are paused" }

// FilterOwner is what a filter needs from its cache.
type FilterOwner struct {
	// Hashes calls add with the hashes by which a key is known, given a pointer to it.
	Hashes     func(key any, add func(hash uint64)) error
	Shared     SharedFilter // Nil if the cache has no L2.
	ReplicaLag time.Duration
	Logger     *slog.Logger
	// Changed, which may be nil, is called after the filter has installed a
	// bitmap. It must return quickly.
	Changed func()
}

// Verdict is what a filter says about a key.
type Verdict uint8

// The verdicts of a filter.
const (
	Pass     Verdict = iota // The key may exist, or there is no filter.
	Absent                  // The key does not exist.
	Verify                  // The key should not exist, but is to be loaded anyway as a spot check.
	Unlikely                // The key is not in the filter, but the filter may have missed additions.
)

// FilterView is what Redis held when the control key was last read.
type FilterView struct {
	Head  format.FilterHead // Zero if there is no bitmap that this release can read.
	Age   time.Duration
	Newer bool      // A later release owns the bitmap, and it is to be left alone.
	Seen  string    // The bytes that Head was read from, valid or not.
	At    mono.Time // From before Redis was asked.
	// NewsAt is when another process last said that its build had ended. If that
	// is after At, a newer view is on its way.
	NewsAt mono.Time
}

// LogPosition is a place in the log of a shared filter's additions. The zero
// value is in no log.
type LogPosition struct {
	Log  string // Names the log, which Redis may lose and start again.
	Next int64
}

// SharedFilter is the copy of a filter that a fleet keeps in Redis.
type SharedFilter interface {
	// Epoch numbers the current stretch of time in which no addition has been
	// missed. It is zero while additions may be going unheard.
	Epoch() uint64
	// View returns what Redis held when the control key was last read.
	View() FilterView
	// RefreshView has the control key read again soon.
	RefreshView()
	// HearsEveryKey reports whether the invalidation of any key would be heard.
	// On a cluster, Epoch speaks only for the master that has the filter.
	HearsEveryKey() bool
	// Undelivered returns this process's additions that Redis does not have yet.
	Undelivered() []uint64
	// Add adds keys to every process's filter.
	Add(keys []string)

	// Download calls each with consecutive pieces of the bitmap's bits, from an offset on.
	Download(ctx context.Context, head format.FilterHead, from int, each func(offset int, bits string)) error
	// ReadLog calls each with the keys that were added to the bitmap after at, and
	// moves at past them, even if it then fails. It reports whether those are all
	// such keys. If not, at is the end of the log that Redis has now, if it has one.
	ReadLog(ctx context.Context, head format.FilterHead, at *LogPosition, each func(hash uint64)) (whole bool, err error)
	// Build calls scan, and publishes its result in place of the bitmap that old
	// describes. Keys that are added meanwhile are kept. It returns ErrFilterGone
	// if another process is building, or has already replaced that bitmap.
	Build(ctx context.Context, head format.FilterHead, old FilterView, scan Scan) error
	// PauseBuilds keeps every process from beginning a build for d, unless one is
	// running. A Clear, a restart or a failover ends the pause.
	PauseBuilds(ctx context.Context, d time.Duration, losses int)
	// AnnounceLostBuild tells the other processes that a build has come to nothing.
	AnnounceLostBuild(ctx context.Context)
}

// Scan returns a filter's bits and how many keys it found.
type Scan func(context.Context) (bits []byte, keys int64, err error)
