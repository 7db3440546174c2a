package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
)

// ownWatches are those that this process has installed. Run may make their triggers again, and
// checks that they fit the caches, which Install cannot since those may be made later.
type ownWatches struct {
	mu   sync.Mutex
	sets []triggerSet
	// uuidParts says of a cache which parts of its key come from a column of the type uuid.
	uuidParts map[string][]bool
}

func (o *ownWatches) add(s schema, sets []triggerSet, layouts []layout) {
	for i, t := range sets {
		o.noteUUIDs(s, t, layouts[i])
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range sets {
		if !hasSet(o.sets, t.name) {
			o.sets = append(o.sets, t)
		}
	}
}

// noteUUIDs is also for the sets that others have installed.
func (o *ownWatches) noteUUIDs(s schema, t triggerSet, l layout) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range t.watches {
		isUUID := mapped(w.Key, func(name string) bool {
			c, _ := s.findColumn(l, name)
			return c.typ == "uuid" && s.dialect != sqlite{} // SQLite compares it as a text.
		})
		if slices.Contains(isUUID, true) && !slices.Equal(isUUID, o.uuidParts[w.Cache]) {
			parts := map[string][]bool{} // A reader may still have the former map.
			maps.Copy(parts, o.uuidParts)
			parts[w.Cache] = isUUID
			o.uuidParts = parts
		}
	}
}

func (o *ownWatches) remove(set string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sets = slices.DeleteFunc(slices.Clone(o.sets), func(t triggerSet) bool { return t.name == set })
}

func (o *ownWatches) snapshot() ([]triggerSet, map[string][]bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.sets, o.uuidParts
}

func (o *ownWatches) find(set string) (triggerSet, bool) {
	sets, _ := o.snapshot()
	if at := slices.IndexFunc(sets, func(t triggerSet) bool { return t.name == set }); at >= 0 {
		return sets[at], true
	}
	return triggerSet{}, false
}

// checkTags returns the caches that a watch can reach only by tags, and whose values have none.
func (p *process) checkTags() (suspects []string, problem error) {
	sets, _ := p.own.snapshot()
	for _, t := range slices.Concat(sets, mapped(p.inspector.registry, func(r registration) triggerSet { return r.triggerSet })) {
		for _, w := range t.watches {
			if len(w.Key)+len(w.KeyExpr) == 0 && p.link.Untagged(w.Cache) {
				suspects = append(suspects, w.Cache)
				problem = fmt.Errorf("table %q is watched by tags for cache %q, which has no Config.Tags", w.Table, w.Cache)
			}
		}
	}
	return suspects, problem
}

var canonicalUUID = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|%null)$`)

// dropMisspelt invalidates the keys that have been loaded with a UUID in another spelling
// than the trigger's. The database finds their rows, and no write would ever name them.
func (p *process) dropMisspelt(ctx context.Context) {
	_, uuidParts := p.own.snapshot()
	if len(uuidParts) == 0 {
		return
	}
	since := p.spellingChecked
	p.spellingChecked = mono.Now()
	misspelt := map[string]seam.Change{}
	for cache, stored := range p.link.StoredSince(since) {
		isUUID := uuidParts[cache]
		keys := slices.DeleteFunc(stored.Keys, func(key string) bool {
			parts := strings.Split(key, ":")
			for i := range isUUID {
				if len(parts) == len(isUUID) && isUUID[i] && !canonicalUUID.MatchString(parts[i]) {
					return false
				}
			}
			return true
		})
		if len(keys) > 0 || stored.All && p.misspelling[cache] { // All stands for more keys than could be noted.
			misspelt[cache], p.misspelling[cache] = seam.Change{Keys: keys, All: stored.All}, true
			p.status.warnOnce("a cache is read with UUIDs that are not in lower case with hyphens, so those values cannot be kept", slog.String("cache", cache))
		}
	}
	p.sendAll(ctx, misspelt)
}
