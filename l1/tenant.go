package l1

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
)

// tenant is one store's use of a pool. It never changes.
type tenant struct {
	pool *pool
	// number is in each of its items. Every cache hashes its keys with a seed of its own, but two
	// hashes can still be equal, and the entries differ in type.
	number  uint32
	layouts *layouts
	account *account
}

// account is what a tenant has in its pool. The pool's lock guards it.
type account struct {
	bytes     int64
	entries   int
	evictions uint64
	closed    bool
}

// newTenant takes the lowest free number. No process has the memory for ownerMask open caches.
func (p *pool) newTenant(l *layouts) tenant {
	p.mu.Lock()
	defer p.mu.Unlock()
	number := slices.Index(p.tenants, nil)
	if number < 0 {
		number, p.tenants = len(p.tenants), append(p.tenants, nil)
	}
	p.tenants[number] = new(account)
	return tenant{pool: p, number: uint32(number), layouts: l, account: p.tenants[number]}
}

func (t *tenant) get(id keys.ID) unsafe.Pointer {
	it := t.pool.index.find(id.Hash)
	if it == nil || it.id.Data != id.Data {
		return nil
	}
	// One comparison passes a hot item of this tenant's that is in the window or in the main space.
	if it.state.Load()&^inMain != t.number|maxReads<<readsShift {
		if it.owner() != t.number {
			return nil
		}
		it.countRead()
	}
	return it.entry()
}

func (t *tenant) set(id keys.ID, entry unsafe.Pointer, extra int64) {
	it, cost := t.layouts.newItem(id, entry)
	cost += extra + indexBytes + evictedBytes
	it.cost = uint32(cost)
	it.state.Store(t.number)

	p := t.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.account.closed || cost > min(p.budget, math.MaxUint32) {
		p.remove(p.index.find(id.Hash))
		return
	}
	p.put(it)
}

func (t *tenant) delete(id keys.ID) {
	p, hash := t.pool, id.Hash
	if p.index.find(hash) == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(p.index.find(hash))
}

// stats charges the tenant for the pool's own memory in proportion to its items.
func (t *tenant) stats() Stats {
	p, a := t.pool, t.account
	p.mu.Lock()
	defer p.mu.Unlock()
	bytes := min(p.bytes()+p.idleBytes(), p.budget)
	if items := p.window.bytes + p.main.bytes; a.bytes < items {
		bytes = int64(float64(bytes) * float64(a.bytes) / float64(items))
	}
	return Stats{Bytes: bytes, Entries: a.entries, Evictions: a.evictions}
}

// close removes the tenant's items. If those were all, the pool keeps no memory and no goroutine.
func (t *tenant) close() {
	p, a := t.pool, t.account
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case a.closed:
		return
	case a.entries == p.len():
		if p.policy != nil {
			p.policy.close()
		}
		p.index.clear()
		p.window, p.main, p.evicted, p.policy = queue{}, queue{}, evictedKeys{}, nil
	default:
		for _, it := range []*item{p.window.oldest, p.main.oldest} {
			for it != nil && a.entries > 0 {
				next := it.newer
				if it.owner() == t.number {
					p.remove(it)
				}
				it = next
			}
		}
	}
	a.bytes, a.entries, a.closed, p.tenants[t.number] = 0, 0, true, nil
}
