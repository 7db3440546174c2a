package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/engine/load"
	"github.com/tiercache/tiercache/internal/engine/local"
	"github.com/tiercache/tiercache/internal/redis/format"
)

const (
	foreignInputWarning = "The loader reads the cache %q, which has another l2.Store or none. No other process could check such a value, " +
		"so it stays in this process, and every process loads it for itself. Give both caches one store."
	privateInputWarning = "The loader reads the cache %q, whose values cannot be stored or whose keys share a text. No other process " +
		"could check what is built from those, so it stays in this process. That cache's own warning says what to change."
)

// Untracked returns a context under which a loader's reads are not inputs.
func Untracked(ctx context.Context) context.Context { return load.Untracked(ctx) }

// asInput returns r's fresh answer as an input of another value.
func (rd *reader) asInput(r *read) local.Input {
	e, text := r.answer.entry, rd.textOf(r)
	if r.outcome == filtered {
		_, e = rd.codec.EncodeAbsence(r.entryKey(), r.began)
	}
	in := rd.local.InputOf(text, r.watch, e)
	in.Loadable = rd.loadsByKeyAlone && r.load == nil && r.purpose != forPeek
	in.Private = in.Private || r.variant != 0
	return in
}

// tellLoader says how r has ended to the loader, if any, that made the read.
func (rd *reader) tellLoader(ctx context.Context, r *read) {
	caller, tracked := load.CallerIn(ctx)
	if caller != nil && r.isAbsent() {
		caller.NoteAbsence()
	}
	switch doubt := r.doubt(); {
	case !tracked || r.outcome == invalidKey: // Such a key fails whatever the database has.
	case doubt == load.NoDoubt:
		input := rd.asInput(r) // This also makes r.id safe to keep.
		caller.NoteInput(r.id, input)
	default:
		caller.NoteDoubt(doubt)
	}
}

// noteDoubt tells the loader, if any, whose inputs are read under ctx that its result is not to be kept.
func noteDoubt(ctx context.Context, doubt load.Doubt) {
	if caller, tracked := load.CallerIn(ctx); tracked {
		caller.NoteDoubt(doubt)
	}
}

// noteInputs learns of the sources of a value that was built from inputs. It returns the list that
// Redis keeps with the value, or false if another process could not check that.
func (rd *reader) noteInputs(inputs []local.Input) (list []format.Input, checkable bool) {
	rd.learnOf(inputs)
	if rd.redis == nil || !rd.codec.HasInputs.Load() {
		return nil, true
	}
	list = make([]format.Input, len(inputs))
	for i, in := range inputs {
		switch inner := readerOf(in.Tier).self; {
		case inner.StoreID != rd.self.StoreID:
			rd.self.Warnings.Add(fmt.Sprintf(foreignInputWarning, inner.Name))
			return nil, false
		case in.Private:
			rd.self.Warnings.Add(fmt.Sprintf(privateInputWarning, inner.Name))
			return nil, false
		default:
			list[i] = format.Input{Cache: inner.Name, Key: in.Text, Digest: in.Digest, Loadable: in.Loadable}
		}
	}
	return list, true
}

func readerOf(tier *local.Tier) *reader { return tier.Owner.(*reader) }

// sources are the caches that a cache's values have been built from, at any depth.
type sources struct {
	adding sync.Mutex
	list   atomic.Pointer[[]*reader] // It is replaced on each change.
}

func (s *sources) all() []*reader {
	if list := s.list.Load(); list != nil {
		return *list
	}
	return nil
}

// shortestTrust returns the least L1.TTL among the cache, which has a store, and its sources.
func (rd *reader) shortestTrust() time.Duration {
	trust := rd.codec.Trust
	for _, source := range rd.sources.all() {
		trust = min(trust, cmp.Or(source.codec.Trust, trust))
	}
	return trust
}

// learnOf notes what a value of this cache is built from. It must come before that value is shared.
func (rd *reader) learnOf(inputs []local.Input) {
	var last *local.Tier
	for i := range inputs {
		if tier := inputs[i].Tier; tier != last {
			last = tier
			rd.addSource(readerOf(tier))
			for _, deeper := range readerOf(tier).sources.all() {
				rd.addSource(deeper)
			}
		}
	}
}

func (rd *reader) addSource(source *reader) {
	if slices.Contains(rd.sources.all(), source) {
		return
	}
	rd.codec.HasInputs.Store(true)
	if source.strict.Load() {
		rd.strict.Store(true)
	}
	rd.sources.adding.Lock()
	defer rd.sources.adding.Unlock()
	others := slices.DeleteFunc(slices.Clone(rd.sources.all()), func(other *reader) bool { return other == source || other.closed.Load() })
	rd.sources.list.Store(new(append(others, source)))
}
