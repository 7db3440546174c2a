package value_test

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/value"
)

type invoice struct {
	ID, Customer, Total int64
	Status, Currency    string
	Placed              time.Time
	Items               []item
}

type item struct {
	SKU, Title      string
	Quantity, Price int64
}

func allocations[V any](v V) float64 {
	p := planFor[V]()
	return testing.AllocsPerRun(100, func() { _ = value.Copy(p, &v) })
}

func TestCopyAllocatesOnlyItsParts(t *testing.T) {
	for name, test := range map[string]struct{ got, want float64 }{
		"a flat struct": {allocations(item{SKU: "a"}), 0},
		"a nil slice":   {allocations(invoice{}), 0},
		"a slice":       {allocations(invoice{Items: make([]item, 3)}), 1},
		"a pointer":     {allocations(&invoice{Items: make([]item, 3)}), 2},
		"interfaces":    {allocations([]any{1000, "a", noon}), 1},
	} {
		if test.got != test.want {
			t.Errorf("%s: %v allocations, want %v", name, test.got, test.want)
		}
	}
}

var sink invoice

func BenchmarkCopy(b *testing.B) {
	v, p := invoice{Items: make([]item, 3)}, planFor[invoice]()
	b.Run("plan", func(b *testing.B) {
		for b.Loop() {
			sink = value.Copy(p, &v)
		}
	})
	b.Run("by hand", func(b *testing.B) {
		for b.Loop() {
			sink = v
			sink.Items = append([]item(nil), v.Items...)
		}
	})
}
