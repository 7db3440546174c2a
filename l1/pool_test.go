package l1

import (
	"reflect"
	"strconv"
	"testing"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/redis/format"
)

// Each promotion adds to the bytes in use. So a write that promoted until there was room
// would move the whole window, and hold the lock for as long as that takes.
func TestOneWritePromotesFewItemsWhenAllHaveBeenRead(t *testing.T) {
	p := &pool{budget: minBudgetForRistretto}
	only := p.newTenant(layoutsFor(reflect.TypeFor[[256]byte]()))
	defer only.close()
	for n := range 60_000 {
		id, before := keys.ID{Hash: format.Hash(strconv.Itoa(n))}, p.main.len
		only.set(id, unsafe.Pointer(&[256]byte{}), 0)
		only.get(id)
		if promoted := p.main.len - before; promoted > 2000 || p.bytes() > p.budget {
			t.Fatalf("write %d promoted %d items, and left %d bytes in use", n, promoted, p.bytes())
		}
	}
	if p.main.len < p.len()/2 {
		t.Errorf("only %d of %d items have reached the main space", p.main.len, p.len())
	}
}

// The first item that has been read starts ristretto, whose sketch takes a fifth of such a pool.
func TestWriteThatFirstFillsAPoolEvictsFewItems(t *testing.T) {
	p := &pool{budget: minBudgetForRistretto}
	only := p.newTenant(layoutsFor(reflect.TypeFor[[64]byte]()))
	defer only.close()
	for n := 0; p.main.len < 5000; n++ {
		id, before := keys.ID{Hash: format.Hash(strconv.Itoa(n))}, p.len()
		only.set(id, unsafe.Pointer(&[64]byte{}), 0)
		only.get(id)
		if evicted := before + 1 - p.len(); evicted > 2000 {
			t.Fatalf("write %d evicted %d of %d items", n, evicted, before)
		}
	}
}

func TestTenantsWhoseHashesCollideNeverGetEachOthersEntries(t *testing.T) {
	p, layouts := &pool{budget: 1 << 20}, layoutsFor(reflect.TypeFor[int]())
	first, second := p.newTenant(layouts), p.newTenant(layouts)
	id := keys.ID{Hash: 7}
	first.set(id, unsafe.Pointer(new(1)), 0)
	if second.get(id) != nil {
		t.Error("the second tenant gets the first one's entry")
	}
	second.set(id, unsafe.Pointer(new(2)), 0)
	if first.get(id) != nil || first.stats().Entries != 0 || second.stats().Entries != 1 {
		t.Errorf("after the entry was replaced, the tenants have %+v and %+v", first.stats(), second.stats())
	}
}
