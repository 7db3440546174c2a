package engine

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/load"
)

// PartSize is the most keys of one GetMany that are on the read path at a time. It
// bounds the call's working memory, and the work that is left when its context ends.
const PartSize = 10 * lookupBatch

// Many is one call of GetMany.
type Many struct {
	rd    *reader
	trace *readTrace

	// These are the current part's.
	began       mono.Time
	hasShortcut bool

	// What one part or wave has learned holds for all the later ones.
	priority  load.Priority
	lostRedis bool
	refusal   error // Not nil once the limiter has refused a whole wave.
}

// BeginMany returns a Many, which must be ended.
func (c *Cache) BeginMany(ctx context.Context) (Many, error) {
	if c.closed.Load() {
		noteDoubt(ctx, load.Incomplete)
		return Many{}, ErrClosed
	}
	return Many{rd: &c.reader, trace: c.reader.newTrace(ctx, forGetMany), priority: load.Demand}, nil
}

// Read takes up to PartSize distinct keys along the whole read path. It calls each with the
// value or the error of every key, except those that have no row.
func (m *Many) Read(ctx context.Context, keys []any, each func(i int, res Result, err error)) {
	reads := m.rd.newReads(keys, forGetMany)
	for _, r := range reads {
		r.trace = m.trace
	}
	m.skipRedisIfLost(reads)
	m.rd.lookUp(ctx, reads, m.loadInWaves)
	for i, r := range reads {
		m.lostRedis = m.lostRedis || r.redis == redisFailedBatch
		if res, err := m.rd.conclude(ctx, r); !r.isAbsent() {
			each(i, res, err)
		}
	}
	m.rd.refreshStale(ctx, reads)
}

// GiveUp notes that so many keys were not read, because ctx has ended.
func (m *Many) GiveUp(ctx context.Context, keys int) {
	noteDoubt(ctx, load.Incomplete)
	m.rd.counters.canceled.Add(uint64(keys))
	m.trace.failed(ctx.Err())
}

// End ends the call.
func (m *Many) End() { m.trace.end() }

func (m *Many) skipRedisIfLost(reads []*read) {
	if m.lostRedis {
		for _, r := range reads {
			r.stopBatchUsingRedis()
		}
	}
}

// loadInWaves is loadWave for any number of reads. It loads one wave at a time, so
// that one caller does not fill the limiter's queue.
func (m *Many) loadInWaves(ctx context.Context, reads []*read) {
	for len(reads) > 0 && m.refusal == nil {
		wave := reads[:min(m.rd.loads.WaveSize(), len(reads))]
		reads = reads[len(wave):]
		if m.rd.loadAt(ctx, wave, m.priority) {
			m.lostRedis = true
			m.skipRedisIfLost(reads)
		}
		if !wave[0].leaseFirst { // Otherwise this was the only wave, and its second try is no later one.
			m.priority = load.Paced
		}
		m.refusal = refusalOf(wave)
	}
	// Once a whole wave has been refused the rest are too, without adding to the queue.
	for _, r := range reads {
		m.rd.fallBack(r, loadFailed, m.refusal)
	}
}

// refusalOf returns the error of a wave that queued and was refused entirely, or nil.
func refusalOf(wave []*read) (refusal error) {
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
