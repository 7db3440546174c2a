package keys_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/keys"
)

// identify does the work on a key that a hit needs.
func identify[K comparable](key K) func(*testing.B) {
	return func(b *testing.B) {
		f, err := newTyped[K]()
		if err != nil {
			b.Fatal(err)
		}
		var buf keys.Buffer
		b.ReportAllocs()
		for b.Loop() {
			f.borrow(&key, &buf)
		}
	}
}

func BenchmarkIdentify(b *testing.B) {
	b.Run("int", identify(100_000))
	b.Run("string", identify("alice"))
	b.Run("struct", identify(pairOf(42, "alice")))
	b.Run("uuid", identify(someUUID))
	b.Run("MarshalText", identify(page{After: 42, Team: "red"}))
	b.Run("ambiguous", identify(joined{A: "red", B: "alice"}))
	b.Run("promoted", identify(tenantUUID{42, someUUID}))
	b.Run("forgetful", identify(forgetful{Tenant: 42, Name: "alice"}))
}
