package l2

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// maxCaches is the most cache names that one store serves in its life.
const maxCaches = 10_000

// registry holds a store's namespaces. None is ever removed, because its
// journal must outlive the caches that wrote to it.
type registry struct {
	backend *backend

	mu     sync.RWMutex
	byName map[string]*namespace
}

func newRegistry(b *backend) *registry {
	return &registry{backend: b, byName: map[string]*namespace{}}
}

func (r *registry) getOrCreate(name string) (*namespace, error) {
	if ns := r.find(name); ns != nil {
		return ns, nil
	}
	if !format.ValidName(name) {
		return nil, fmt.Errorf("l2: cache name is %s, want %s", keys.Quote(name), format.NameRule)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName[name] == nil {
		if len(r.byName) == maxCaches {
			return nil, fmt.Errorf("l2: cache %q would be one more than the %d that a store serves", name, maxCaches)
		}
		name = strings.Clone(name) // The caller may use its memory again.
		r.byName[name] = newNamespace(r.backend, name)
	}
	return r.byName[name], nil
}

// find returns nil if this store has never used the name.
func (r *registry) find(name string) *namespace {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[name]
}

func (r *registry) all() []*namespace {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byName))
}
