package outbox

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// ownWatches are those that this process has installed. Run may make their triggers again, and
// checks that they fit the caches, which Install cannot since those may be made later.
type ownWatches struct {
	mu   sync.Mutex
	sets []triggerSet
	// unfinished says that Install could not bring the tables up to date, or register a set.
	unfinished atomic.Bool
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

// maxFinishPause is the longest time between two tries at what Install left undone. The pauses
// grow, since a try may wait for a lock, and an account that lacks a privilege never succeeds.
const maxFinishPause = 10 * time.Minute

// finishInstall takes the steps that Install left undone. The inspector then sees to the triggers.
func (p *process) finishInstall(ctx context.Context) {
	if mono.Now() < p.nextFinish || !p.own.unfinished.Swap(false) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := p.changeSchema(ctx, func(e editor) error {
		if err := e.checkFormat(ctx); err != nil { // After Uninstall, nothing must come back.
			return err
		}
		var statements []string
		registry, err := e.readRegistry(ctx)
		if err != nil {
			statements = e.createTables(e.schema)
		}
		for _, t := range p.own.all() {
			if !isRegistered(registry, t.name) {
				statements = append(statements, e.register(e.schema, t))
			}
		}
		return e.run(ctx, append(statements, e.upgradeTables(e.schema)...)...)
	})
	if err != nil {
		p.own.unfinished.Store(true)
		p.finishPause = min(max(2*p.finishPause, inspectEvery), maxFinishPause)
		p.nextFinish = mono.Now().Add(p.finishPause)
		return
	}
	p.status.logger.Info("tiercache: the outbox has taken the steps that Install left undone")
	p.inspector.lookAgain()
}

// checkTags returns the caches that a watch can reach only by tags, and whose values have none.
func (p *process) checkTags() (suspects []string, problem error) {
	for _, t := range slices.Concat(p.own.all(), mapped(p.inspector.registry, func(r registration) triggerSet { return r.triggerSet })) {
		for _, w := range t.watches {
			if len(w.Key)+len(w.KeyExpr) == 0 && p.link.Untagged(w.Cache) {
				suspects = append(suspects, w.Cache)
				problem = fmt.Errorf("table %q is watched by tags for cache %q, which has no Config.Tags", w.Table, w.Cache)
			}
		}
	}
	return suspects, problem
}
