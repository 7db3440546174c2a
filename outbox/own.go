package outbox

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// ownWatches are those that this process has installed. Run may make their triggers again, and
// checks that they fit the caches, which Install cannot since those may be made later.
type ownWatches struct {
	mu   sync.Mutex
	sets []triggerSet
	// unfinished says that Install could not bring the tables up to date, or register a set.
	unfinished atomic.Bool
	gate       atomic.Pointer[spellingGate] // It is nil while it is open.
}

func (o *ownWatches) add(sets []triggerSet, unfinished bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range sets {
		if !hasSet(o.sets, t.name) {
			o.sets = append(o.sets, t)
		}
	}
	if unfinished {
		o.unfinished.Store(true)
	}
}

func (o *ownWatches) remove(set string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sets = slices.DeleteFunc(slices.Clone(o.sets), func(t triggerSet) bool { return t.name == set })
}

func (o *ownWatches) all() []triggerSet {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.sets
}

func (o *ownWatches) find(set string) (triggerSet, bool) {
	sets := o.all()
	if at := slices.IndexFunc(sets, func(t triggerSet) bool { return t.name == set }); at >= 0 {
		return sets[at], true
	}
	return triggerSet{}, false
}

// checkTags returns the caches that a watch can reach only by tags, and whose values have none.
func (p *process) checkTags() (suspects []string, problem error) {
	sets := slices.Concat(p.own.all(), mapped(p.inspector.registry, func(r registration) triggerSet { return r.triggerSet }))
	for _, t := range sets {
		for _, w := range t.watches {
			if !w.hasKey() && p.link.Untagged(w.Cache) && !slices.ContainsFunc(sets, func(other triggerSet) bool {
				return slices.ContainsFunc(other.watches, func(o Watch) bool { return o.hasKey() && o.Table == w.Table && o.Cache == w.Cache })
			}) {
				suspects = append(suspects, w.Cache)
				problem = fmt.Errorf("table %q is watched by tags for cache %q, which has no Config.Tags", w.Table, w.Cache)
			}
		}
	}
	return suspects, problem
}
