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
	p := &pool{budget: minBudgetForRistretto, layouts: layoutsFor(reflect.TypeFor[[256]byte]())}
	defer p.close()
	for n := range 60_000 {
		id, before := keys.ID{Hash: format.Hash(strconv.Itoa(n))}, p.main.len
		p.set(id, unsafe.Pointer(&[256]byte{}), 0)
		p.get(id)
		if promoted := p.main.len - before; promoted > 2000 || p.bytes() > p.budget {
			t.Fatalf("write %d promoted %d items, and left %d bytes in use", n, promoted, p.bytes())
		}
	}
	if p.main.len < p.len()/2 {
		t.Errorf("only %d of %d items have reached the main space", p.main.len, p.len())
	}
}
