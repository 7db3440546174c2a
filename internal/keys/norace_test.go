//go:build !race

package keys_test

import (
	"net/netip"
	"reflect"
	"testing"
	"unsafe"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/testing/pgtype"
	"github.com/tiercache/tiercache/l1"
)

func wantFreeHit[K comparable](t *testing.T, key K) {
	t.Helper()
	f := newFormat[K](t)
	store, err := l1.NewStore(l1.Config{}, reflect.TypeFor[uint64]())
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	id, _ := f.ID(key)
	store.Set(id, unsafe.Pointer(new(f.variant(key))), 0, false)
	if n := testing.AllocsPerRun(100, func() {
		var buf keys.Buffer
		key := key
		id, _ := f.borrow(&key, &buf)
		if variant := (*uint64)(store.Get(id.ID)); variant == nil || *variant != id.Variant {
			t.Fatalf("%T missed", key)
		}
	}); n != 0 {
		t.Errorf("a hit on %T makes %v allocations, want none", key, n)
	}
}

func TestAHitAllocatesNothing(t *testing.T) {
	wantFreeHit(t, "order")
	wantFreeHit(t, int32(-100_000))
	wantFreeHit(t, pairOf(100_000, "a:b"))
	wantFreeHit(t, [2]string{"a", "b"})
	wantFreeHit(t, [32]byte{1})
	wantFreeHit(t, someUUID)
	wantFreeHit(t, pairOf(someUUID, noon))
	wantFreeHit(t, netip.MustParseAddr("2001:db8::1"))
	wantFreeHit(t, pgtype.UUID{Bytes: someUUID, Valid: true})
	wantFreeHit(t, pgtype.Text{String: "a", Valid: true})
	wantFreeHit(t, pgtype.Text{})
}

func wantAllocations[K comparable](t *testing.T, key K, forID, forOwn float64) {
	t.Helper()
	f := newFormat[K](t)
	if n := testing.AllocsPerRun(100, func() { _, _ = f.Format.ID(&key) }); n != forID {
		t.Errorf("ID of %T makes %v allocations, want %v", key, n, forID)
	}
	if n := testing.AllocsPerRun(100, func() { f.Clone(&key) }); n != forOwn+1 {
		t.Errorf("Clone of %T makes %v allocations, want %v besides the key itself", key, n, forOwn)
	}
}

func TestAMissAllocatesOnlyWhatItKeeps(t *testing.T) {
	wantAllocations(t, 100_000, 0, 0)
	wantAllocations(t, "order", 0, 1)
	wantAllocations(t, someUUID, 1, 0)
	wantAllocations(t, pairOf("team", "order"), 1, 1)
}
