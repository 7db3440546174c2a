package l1_test

import (
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l1"
)

func sharing(t *testing.T, maxBytes int64, count int) (stores []store) {
	t.Helper()
	memory, err := l1.NewMemory(maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	for range count {
		stores = append(stores, newStore(t, l1.Config{Memory: memory}))
	}
	return stores
}

// The larger limit has ristretto, and the smaller has not.
func TestBusyStoreGetsTheMemoryOfIdleOnes(t *testing.T) {
	for _, limit := range []int64{2 << 20, 20 << 20} {
		stores, value := sharing(t, limit, 3), strings.Repeat("v", 4000)
		count := int(limit) / len(value) * 6 / 10
		for turn, busy := range stores {
			hits := 0
			for pass := 0; pass < 300 && hits < count*9/10; pass++ { // Ristretto forgets old reads gradually, and at random.
				hits = 0
				for n := range count {
					if busy.read(turn*count+n, value) {
						hits++
					}
				}
			}
			var total int64
			for _, s := range stores {
				total += s.Stats().Bytes
			}
			if own := busy.Stats(); hits < count*9/10 || own.Bytes < limit/2 || own.MaxBytes != limit || total > limit {
				t.Errorf("limit %d, store %d: %d hits of %d, with %+v, and %d bytes in all", limit, turn, hits, count, own, total)
			}
		}
	}
}

// Their keys have the same hashes, so they keep replacing each other's entries.
func TestStoresThatShareMemoryKeepTheirKeysApart(t *testing.T) {
	var running sync.WaitGroup
	for i, s := range sharing(t, 8<<10, 4) {
		running.Go(func() { s.churn(t, i, 5000, func(n int) keys.ID { return id(n % 100) }, true) })
	}
	running.Wait()
}

func TestClosingAStoreFreesOnlyItsOwnEntries(t *testing.T) {
	stores, value := sharing(t, 20<<20, 2), strings.Repeat("v", 4000)
	for n := range 4000 {
		for i, s := range stores {
			s.read(2*n+i, value)
			s.read(2*n+i, value)
		}
	}
	kept := stores[1].Stats().Entries
	stores[0].Close()
	stores[0].set(id(0), value)
	held := 0
	for n := range 4000 {
		if stores[0].get(id(2*n)) != missing {
			t.Fatalf("the closed store still has key %d", n)
		}
		if stores[1].get(id(2*n+1)) == value {
			held++
		}
	}
	if closed := stores[0].Stats(); held != kept || kept == 0 || closed.Bytes != 0 || closed.Entries != 0 {
		t.Errorf("the open store has %d of its %d entries, and the closed one %+v", held, kept, closed)
	}
	for n := range 8000 {
		stores[1].read(2*n+1, value)
	}
	if after := stores[1].Stats(); after.Entries < kept*3/2 {
		t.Errorf("the open store has grown from %d entries to only %d", kept, after.Entries)
	}
}

func TestMemoryIsRefusedIfItIsUnclear(t *testing.T) {
	if _, err := l1.NewMemory(0); err == nil {
		t.Error("NewMemory takes a limit of zero")
	}
	memory, _ := l1.NewMemory(1 << 20)
	for want, cfg := range map[string]l1.Config{"both set": {Memory: memory, MaxBytes: 1}, "NewMemory": {Memory: new(l1.Memory)}} {
		if _, err := l1.NewStore(cfg, reflect.TypeFor[string]()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
}
