package engine

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// A miss asks Redis twice: for the entry, and then for the lease. The second question answers the
// first too, but it needs a flight and a permit, which a hit must not wait for. So reads ask for the
// lease first only while the cache is cold. If such a flight gets no permit at once, or finds anything
// in Redis, it ends with load.AskRedis, and the read takes the usual path.

// coldAfter is how many lookups in a row must have found nothing. A wrong guess costs one round
// trip and starts the count again, so it is paid for at most once in so many misses.
const coldAfter = 16

// emptyLookups counts the latest lookups in Redis that found neither an entry nor a lease.
type emptyLookups struct{ inARow atomic.Int32 }

func (l *emptyLookups) note(states []*seam.KeyState) {
	if slices.ContainsFunc(states, func(s *seam.KeyState) bool { return s.Status != seam.Miss || s.Seen != "" || s.Holder != "" }) {
		l.reset()
	} else if !l.isCold() {
		l.inARow.Add(1)
	}
}

// reset does not write unless it must, since every hit in Redis calls it.
func (l *emptyLookups) reset() {
	if l.inARow.Load() != 0 {
		l.inARow.Store(0)
	}
}

func (l *emptyLookups) isCold() bool { return l.inARow.Load() >= coldAfter }

// takeLeasesFirst decides whether reads go to their flights without asking Redis, and notes that in each.
func (rd *reader) takeLeasesFirst(ctx context.Context, reads []*read) bool {
	first := rd.emptyLookups.isCold() && !slices.ContainsFunc(reads, rd.mustAskRedis) && (len(reads) <= 1 || len(reads) <= rd.loads.WaveSize())
	if first { // A loader's read may get a private flight, which takes no lease.
		caller, _ := load.CallerIn(ctx)
		first = caller == nil
	}
	for _, r := range reads {
		r.leaseFirst = first
	}
	return first
}

// mustAskRedis reports whether r is anything but the first try of a read that would load at once after a miss.
func (rd *reader) mustAskRedis(r *read) bool {
	isGet := r.purpose == forGet || r.purpose == forGetStrict || r.purpose == forGetMany
	isFirstTry := r.reply == nil && !r.leaseFirst
	canLoad := r.load != nil || rd.loads.HasLoader()
	return !isGet || !isFirstTry || !canLoad || r.redis != redisUsable || r.verdict != seam.Pass || r.staleCopy.entry != nil
}
