package tiered

import (
	"context"
	"errors"
	"maps"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// partSize is the most keys of one GetMany that are on the read path at a time. It
// bounds the call's working memory, and the work that is left when its context ends.
const partSize = 10 * lookupBatch

// manyReads is one call of GetMany.
type manyReads[K comparable, V any] struct {
	rd     *reader[K, V]
	trace  *readTrace
	seen   map[K]struct{}
	values map[K]V
	failed map[K]error

	// What one part or wave has learned holds for all the later ones.
	priority  load.Priority
	lostRedis bool
	refusal   error // Not nil once the limiter has refused a whole wave.
}

func (rd *reader[K, V]) getMany(ctx context.Context, keys []K) (map[K]V, error) {
	size := min(len(keys), partSize)
	m := manyReads[K, V]{
		rd: rd, trace: rd.newTrace(ctx, forGetMany), priority: load.Demand,
		seen: make(map[K]struct{}, size), values: make(map[K]V, size), failed: map[K]error{},
	}
	defer m.trace.end()
	for len(keys) > 0 {
		part := keys[:min(len(keys), partSize)]
		keys = keys[len(part):]
		m.readPart(ctx, part)
		if len(keys) > 0 && ctx.Err() != nil {
			m.giveUp(keys, ctx.Err())
			break
		}
	}
	if len(m.failed) > 0 {
		return m.values, &BatchError[K]{m.failed}
	}
	return m.values, nil
}

// readPart takes keys along the whole read path.
func (m *manyReads[K, V]) readPart(ctx context.Context, keys []K) {
	reads := m.rd.newReadsExcept(m.seen, keys, forGetMany)
	for _, r := range reads {
		r.trace = m.trace
	}
	m.skipRedisIfLost(reads)
	m.rd.lookUp(ctx, reads, m.loadInWaves)
	for _, r := range reads {
		m.lostRedis = m.lostRedis || r.redis == redisFailedBatch
		switch res, err := m.rd.conclude(ctx, r); {
		case err == nil:
			m.values[r.key] = res.Value
		case !r.isAbsent():
			m.failed[r.key] = err
		}
	}
	m.rd.refreshStale(ctx, reads)
}

func (m *manyReads[K, V]) skipRedisIfLost(reads []*read[K, V]) {
	if m.lostRedis {
		for _, r := range reads {
			r.stopBatchUsingRedis()
		}
	}
}

// giveUp fails the keys that have not been read. Each has to be listed, since a key
// that is in neither map has no row.
func (m *manyReads[K, V]) giveUp(keys []K, cause error) {
	failed := make(map[K]error, len(m.failed)+len(keys))
	maps.Copy(failed, m.failed)
	for _, key := range keys {
		if _, isRead := m.seen[key]; !isRead {
			failed[key] = cause
		}
	}
	m.rd.counters.canceled.Add(uint64(len(failed) - len(m.failed)))
	m.trace.failed(cause)
	m.failed = failed
}

// loadInWaves is loadWave for any number of reads. It loads one wave at a time, so
// that one caller does not fill the limiter's queue.
func (m *manyReads[K, V]) loadInWaves(ctx context.Context, reads []*read[K, V]) {
	for len(reads) > 0 && m.refusal == nil {
		wave := reads[:min(m.rd.loads.WaveSize(), len(reads))]
		reads = reads[len(wave):]
		if m.rd.loadAt(ctx, wave, m.priority) {
			m.lostRedis = true
			m.skipRedisIfLost(reads)
		}
		m.priority, m.refusal = load.Paced, refusalOf(wave)
	}
	// Once a whole wave has been refused the rest are too, without adding to the queue.
	for _, r := range reads {
		m.rd.fallBack(r, loadFailed, m.refusal)
	}
}

// refusalOf returns the error of a wave that queued and was refused entirely, or nil.
func refusalOf[K comparable, V any](wave []*read[K, V]) (refusal error) {
	for _, r := range wave {
		if !errors.Is(r.err, ErrOverloaded) {
			return nil
		}
		if r.verdict == seam.Pass { // The others asked only for spare capacity.
			refusal = r.err
		}
	}
	return refusal
}
