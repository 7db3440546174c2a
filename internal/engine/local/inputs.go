package local

import (
	"runtime"
	"sync/atomic"
	"weak"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/keys"
)

// A value that was built from other caches' answers ends when any of those does. Its copy
// points to what would end each answer, and that to its own inputs in turn. So an invalidation
// marks one place, and every depth above that ends in the same step, in any order of writes.

const (
	// bytesPerInput is about what an Input takes, with its Watch and the table's place for that.
	bytesPerInput = 240
	// maxInheritedBytes bounds what a copy is charged for its inputs' own inputs. They may
	// be reached by many paths, and each would count them again.
	maxInheritedBytes = 1 << 20
)

// changes counts the events that may have ended an input, in all the caches of the process.
// While it stands still, a hit need not look at its inputs. It is raised after the event.
var changes atomic.Uint64

// Watch tells whether a key has been invalidated since the Watch was asked for.
type Watch struct {
	ended atomic.Bool
	// The runtime packs smaller objects together, and frees them only together.
	_ [2]uint64
}

// Watch returns a Watch on id. Call it before the key is read: an invalidation then either
// ends the Watch, or has already removed the older answer.
func (t *Tier) Watch(id keys.ID) *Watch {
	t.isInput.Store(true)
	s := t.lock(id)
	defer s.mu.Unlock()
	w := s.watches[id.Hash].Value()
	if w == nil {
		if s.watches == nil {
			s.watches = map[uint64]weak.Pointer[Watch]{}
		}
		w = new(Watch)
		s.watches[id.Hash] = weak.Make(w)
		runtime.AddCleanup(w, s.forgetWatch, id.Hash)
	}
	return w
}

// forgetWatch runs after a Watch has been collected. The key may have a new one by then.
func (s *stripe) forgetWatch(hash uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watches[hash].Value() == nil {
		delete(s.watches, hash)
	}
	if len(s.watches) == 0 {
		s.watches = nil
	}
}

// endWatch ends the Watch on id, if there is one. The caller holds the lock.
func (s *stripe) endWatch(id keys.ID) {
	if w := s.watches[id.Hash].Value(); w != nil {
		delete(s.watches, id.Hash)
		w.ended.Store(true)
		changes.Add(1)
	}
}

// noteChange follows an event that names no keys.
func (t *Tier) noteChange() {
	if t.isInput.Load() {
		changes.Add(1)
	}
}

// Input is an answer that a value was built from, without the answer's own value.
type Input struct {
	Tier   *Tier
	Text   string
	Digest uint64
	// Loadable says that the cache's own loader, given the key alone, gives this answer.
	Loadable bool
	// Private says that no other process could tell whether the answer is still the same.
	Private bool

	watch                  *Watch
	tick                   uint64
	ties                   *Ties
	trustedUntil, deadline mono.Time
}

// InputOf returns the Input for an answer that was read after the Watch was asked for.
func (t *Tier) InputOf(text string, watch *Watch, e *Entry) Input {
	t.watchTags(e)
	return Input{
		Tier: t, Text: text, Digest: e.Digest, Private: e.Digest == UnstorableDigest,
		watch: watch, tick: e.Tick, ties: e.Ties, trustedUntil: e.TrustedUntil, deadline: e.Deadline,
	}
}

// Inputs returns what the input's own answer was built from.
func (in *Input) Inputs() []Input { return in.ties.Inputs() }

// Ties is what can end a copy without naming its key or its cache.
type Ties struct {
	tags   TagSet
	inputs []Input
	bytes  int64
	// judged is the last verdict on the inputs: (count of changes + 1) << standingBits | standing.
	judged atomic.Uint64
}

// NewTies returns the Ties of a copy with these tags, or nil if there are none.
func NewTies(tags []uint64) *Ties {
	if len(tags) == 0 {
		return nil
	}
	return &Ties{tags: TagSet{hashes: tags}, bytes: bytesPerTies + bytesPerTag*int64(len(tags))}
}

// Inputs returns nil if ties is.
func (ties *Ties) Inputs() []Input {
	if ties == nil {
		return nil
	}
	return ties.inputs
}

// BuildOn ties e to inputs, which must not change afterwards. The entry is then trusted no longer
// than any of them, and has their deadlines. Their ordinary expiry does not end it.
func (e *Entry) BuildOn(inputs []Input) {
	if len(inputs) == 0 {
		return
	}
	if e.Ties == nil {
		e.Ties = &Ties{bytes: bytesPerTies}
	}
	var inherited int64
	for i := range inputs {
		in := &inputs[i]
		e.TrustedUntil = min(e.TrustedUntil, in.trustedUntil)
		e.EndBy(in.deadline)
		e.Ties.bytes += bytesPerInput + int64(len(in.Text))
		if in.ties != nil {
			inherited += in.ties.bytes
		}
	}
	e.Ties.inputs = inputs
	e.Ties.bytes += min(inherited, maxInheritedBytes)
}

// standing says what has become of an answer since it was asked for.
type standing uint64

const (
	current     standing = iota
	distrusted           // An invalidation may have been missed.
	invalidated          // A Clear, a tag or an input has ended it.

	standingBits = 2
)

// standingOf judges an answer with this tick and these ties, which may be nil. The count
// of changes must be from before the call.
func (t *Tier) standingOf(tick uint64, ties *Ties, count uint64) standing {
	s := current
	if log := &t.invalidations; tick < log.trustedFrom.Load() {
		if s = distrusted; tick < log.lastClear.Load() {
			return invalidated
		}
	}
	switch {
	case ties == nil:
		return s
	case len(ties.tags.hashes) > 0 && t.invalidations.hasTagSince(tick, &ties.tags):
		return invalidated
	default:
		return max(s, ties.standingOfInputs(count))
	}
}

func (ties *Ties) standingOfInputs(count uint64) standing {
	if len(ties.inputs) == 0 {
		return current
	}
	if judged := ties.judged.Load(); judged>>standingBits > count {
		return standing(judged & (1<<standingBits - 1))
	}
	s := current
	for i := 0; i < len(ties.inputs) && s != invalidated; i++ {
		if in := &ties.inputs[i]; in.watch.ended.Load() {
			s = invalidated
		} else {
			s = max(s, in.Tier.standingOf(in.tick, in.ties, count))
		}
	}
	ties.judged.Store((count+1)<<standingBits | uint64(s))
	return s
}

// InputsAreCurrent reports whether no input of e has ended or lost its trust.
func (e *Entry) InputsAreCurrent() bool {
	return e.Ties == nil || e.Ties.standingOfInputs(changes.Load()) == current
}
