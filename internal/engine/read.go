package engine

import (
	"context"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/engine/entries"
	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/keys"
)

// read is one key on its way along the read path.
type read struct {
	// What was asked.
	key     any // It is the caller's, and must be cloned to outlive the call.
	id      keys.Identity
	text    string                             // It is empty until textOf has made it.
	variant uint64                             // That of its entry in Redis. It is set with text.
	load    func(context.Context) (any, error) // The function given to GetOrLoad, or nil.
	began   local.Moment
	purpose purpose
	// strict says that the read must not lag any invalidation that was delivered before it began,
	// and that neither a stale value nor a substitute will do.
	strict bool
	// heard says that a heartbeat has been answered for it, by every master.
	heard bool
	// isInput says that a value is being built from the answer, or checked against it.
	isInput bool
	// A check's read has the entry that it serves, and the digest which that entry lists.
	inputOf    *entries.Found
	wantDigest uint64
	trace      *readTrace // It is shared by the reads of one call, and may be nil.

	roomForReply *redisReply // It may be nil.

	// What the steps have learned so far.
	watch      *local.Watch // It is set if isInput is.
	passedL1   bool         // A fresh copy did not suit it.
	verdict    seam.Verdict
	redis      redisUse
	leaseFirst bool        // It has gone to its flight without asking Redis. See read_cold.go.
	retried    bool        // It has had a result from a flight, which was too old for it.
	reply      *redisReply // What Redis said, or nil if it has not been asked.
	staleCopy  answer      // The best copy that could not be served as it is, if any.

	// How it ended.
	outcome outcome
	answer  answer // It is set if the outcome is answered,
	err     error  // and otherwise this is.
}

// purpose is the method that a read serves.
type purpose uint8

const (
	forGet purpose = iota // Also Lookup and GetOrLoad.
	forGetStrict
	forGetMany
	forPeek
	forWarm
	forAudit
	forCheck // It reads an input of an entry from Redis.
)

// redisUse says whether a read may still use Redis.
type redisUse uint8

const (
	redisUsable redisUse = iota
	// redisFailed: Redis has failed this read once, or gave an answer that cannot be
	// believed. It is not asked again, so that the read waits for one Timeout in all.
	redisFailed
	// redisFailedBatch: it has failed the read's whole batch, so the rest of the call skips it too.
	redisFailedBatch
	// tiersUnusable: neither tier may answer the read, and only a load that begins after it
	// is fresh. Either the read must not lag any invalidation and no heartbeat came, or it is
	// made by a loader that runs for the audit.
	tiersUnusable
)

// outcome says how a read ended.
type outcome uint8

const (
	pending    outcome = iota // It has not ended.
	answered                  // It has a value or an absence.
	filtered                  // The filter says that there is no such row.
	notCached                 // No tier has it, and the read is not to load.
	loadFailed                // The load was refused or failed, and there was no stale value to serve.
	canceled                  // The caller's context ended.
	invalidKey
	cacheClosed
)

// answer is an entry, with where it came from.
type answer struct {
	entry  *local.Entry
	source Source
	stale  bool
	// refresh says that the value is to be rebuilt in the background.
	refresh bool
	// doubt says why a result of the loader was not kept.
	doubt load.Doubt
	// loadedAfterRead says that the loader began after the read did.
	loadedAfterRead bool
}

func (rd *reader) newRead(key any, purpose purpose) read {
	key = rd.keys.Normalize(key)
	id, err := rd.keys.Identity(key)
	r := read{key: key, id: id, began: rd.local.Now(), purpose: purpose}
	r.strict = rd.strict.Load() || purpose == forGetStrict || purpose == forAudit
	if rd.closed.Load() {
		r.finish(cacheClosed, ErrClosed)
	} else if err != nil {
		r.finish(invalidKey, err)
	}
	return r
}

// newReads returns a read for each key.
func (rd *reader) newReads(keys []any, purpose purpose) []*read {
	storage, reads := make([]read, len(keys)), make([]*read, len(keys))
	for i, key := range keys {
		storage[i] = rd.newRead(key, purpose)
		reads[i] = &storage[i]
	}
	return reads
}

// textOf returns the text of r's key. Every step after L1 needs that, and may keep it
// after the call has returned. So this is also where r's ID stops using the caller's
// memory, which may be a buffer that is used again.
func (rd *reader) textOf(r *read) string {
	if r.text != "" {
		return r.text
	}
	r.id.ID = rd.keys.Own(r.id.ID)
	r.text = rd.keys.Text(r.id.ID)
	r.variant = rd.keys.storedVariant(r.key, r.id)
	return r.text
}

func (r *read) finished() bool { return r.outcome != pending }

func (r *read) finish(how outcome, err error) { r.outcome, r.err = how, err }

// reopen takes back r's outcome, so that it can be tried again.
func (r *read) reopen() { r.outcome, r.answer, r.err = pending, answer{}, nil }

func (r *read) answerWith(a answer) { r.outcome, r.answer = answered, a }

func (r *read) answerFresh(e *local.Entry, source Source) {
	r.answerWith(answer{entry: e, source: source})
}

// stopUsingRedis notes that Redis has failed r.
func (r *read) stopUsingRedis() { r.redis = max(r.redis, redisFailed) }

// stopBatchUsingRedis notes that Redis has failed a whole batch of r's call.
func (r *read) stopBatchUsingRedis() { r.redis = max(r.redis, redisFailedBatch) }

// skipsL1 reports whether even a fresh copy in L1 would not do for r. Warm looks in
// Redis first, since that is what the rest of the fleet sees.
func (r *read) skipsL1() bool { return r.redis == tiersUnusable || r.purpose == forWarm || r.passedL1 }

func (r *read) hasStaleValue() bool {
	return r.staleCopy.entry != nil && !r.staleCopy.entry.Absent()
}

// isAbsent reports whether r found that there is no such row.
func (r *read) isAbsent() bool {
	return r.outcome == filtered || (r.outcome == answered && r.answer.entry.Absent())
}

// doubt says why a value that is built from r's outcome must not be kept.
func (r *read) doubt() load.Doubt {
	switch {
	case r.outcome == filtered:
		return load.NoDoubt
	case r.outcome != answered:
		return load.Incomplete
	case r.answer.stale && r.answer.doubt == load.NoDoubt:
		return load.StaleInput
	default:
		return r.answer.doubt
	}
}

// entryKey needs textOf to have been called.
func (r *read) entryKey() entries.Key {
	return entries.Key{Value: r.key, Text: r.text, Variant: r.id.Variant}
}
