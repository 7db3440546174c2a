package outbox

import (
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// replicaLags says how long after a row each cache's loader may still read the old data.
type replicaLags struct {
	least   time.Duration // Config.ReplicaLag.
	byCache map[string]time.Duration
}

func (l replicaLags) of(cache string) time.Duration { return max(l.least, l.byCache[cache]) }

// distinct returns each lag that some cache has, rising. It leaves out zero.
func (l replicaLags) distinct() []time.Duration {
	lags := append(slices.Collect(maps.Values(l.byCache)), l.least)
	slices.Sort(lags)
	return slices.DeleteFunc(slices.Compact(lags), func(lag time.Duration) bool { return lag == 0 || lag < l.least })
}

// applyRows applies the rows with from < position <= to, for the caches that include accepts.
type applyRows func(from, to int64, include func(cache string) bool) error

// repeats applies rows again after their cache's ReplicaLag. It remembers only when each
// position was reached, and has the rows read again, so its memory does not grow with them.
type repeats struct {
	done  int64                   // No row up to here is left to repeat, for the lags that are known.
	byLag map[time.Duration]int64 // The same, for the caches that have one lag.
	// reached has the positions after forgotten. Those that are done stay for a while, since
	// a cache may be made just after a row, and load the old data from its replica.
	reached   []reachedAt
	forgotten int64
	lagsSeen  mono.Time // When applyDue last looked at the lags.
}

// rememberFor is less than the time for which the table keeps a row.
const rememberFor = time.Minute

type reachedAt struct {
	position int64
	at       mono.Time
}

func repeatsAfter(position int64) repeats {
	return repeats{done: position, forgotten: position, lagsSeen: mono.Now()}
}

// note says that the rows up to position have just been applied.
func (r *repeats) note(position int64) {
	if position > r.positionAfter(len(r.reached)) {
		r.reached = append(r.reached, reachedAt{position, mono.Now()})
	}
}

// positionAfter returns the position that the first n elements of reached lead to.
func (r *repeats) positionAfter(n int) int64 {
	if n == 0 {
		return r.forgotten
	}
	return r.reached[n-1].position
}

// reachedBy returns the position that had been reached at t.
func (r *repeats) reachedBy(t mono.Time) int64 {
	return r.positionAfter(sort.Search(len(r.reached), func(i int) bool { return r.reached[i].at > t }))
}

// applyDue applies up to a page of the rows that were due at now, for each lag. It reports
// whether more were due.
func (r *repeats) applyDue(now mono.Time, lags replicaLags, apply applyRows) (more bool, err error) {
	byLag, done := map[time.Duration]int64{}, r.positionAfter(len(r.reached))
	for _, lag := range lags.distinct() {
		from, known := r.byLag[lag]
		if !known {
			from = r.reachedBy(r.lagsSeen.Add(-lag))
		}
		due := r.reachedBy(now.Add(-lag))
		if to := min(due, from+pageRows); to > from && err == nil {
			err = apply(from, to, func(cache string) bool { return lags.of(cache) == lag })
			if err == nil {
				from, more = to, more || to < due
			}
		}
		byLag[lag], done = from, min(done, from)
	}
	r.byLag, r.done, r.lagsSeen = byLag, done, now
	r.forgotten = max(r.forgotten, min(done, r.reachedBy(now.Add(-rememberFor))))
	r.reached = slices.DeleteFunc(r.reached, func(e reachedAt) bool { return e.position <= r.forgotten })
	return more, err
}

// skipDue passes over the rows that were due at now, since another has repeated them.
func (r *repeats) skipDue(now mono.Time, lags replicaLags) {
	for more := true; more; {
		more, _ = r.applyDue(now, lags, func(int64, int64, func(string) bool) error { return nil })
	}
}
