package value_test

import (
	"math/big"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/tiercache/tiercache/internal/testing/heaptest"
)

type order struct {
	Placed time.Time
	Total  *big.Int
	Lines  []line
	notes  map[string]any
}

type line struct {
	Item  string
	Codes [2]*string
	Order *order
}

func xs(n int) string { return strings.Repeat("x", n) }

func newOrder() *order {
	o := &order{Placed: time.Now(), Total: new(big.Int).Lsh(big.NewInt(1), 500), notes: map[string]any{xs(20): xs(300)}}
	for range 8 {
		o.Lines = append(o.Lines, line{Item: xs(40), Codes: [2]*string{new(xs(32))}})
	}
	return o
}

// checkEstimate compares the estimate for a value with what many of them take.
func checkEstimate[T any](t *testing.T, name string, build func() T) {
	t.Helper()
	build() // It may set up something that is shared.
	values := make([]T, 500)
	before := heaptest.Live()
	for i := range values {
		values[i] = build()
	}
	measured := (heaptest.Live() - before) / int64(len(values))
	if got := sizeOf(&values[0]); got < measured*3/4 || got > measured*3/2 {
		t.Errorf("%s: estimated %d bytes, measured %d", name, got, measured)
	}
	runtime.KeepAlive(values)
}

func TestEstimateIsCloseToTheHeap(t *testing.T) {
	checkEstimate(t, "string", func() string { return xs(1000) })
	checkEstimate(t, "spare capacity", func() []int { return make([]int, 1, 500) })
	checkEstimate(t, "struct", newOrder)
	for _, size := range []int{1, 9, 100} {
		checkEstimate(t, "map of "+strconv.Itoa(size), func() map[string]int {
			m := map[string]int{}
			for i := range size {
				m[xs(16+i)] = i
			}
			return m
		})
	}
	checkEstimate(t, "set of numbers", func() map[int64]bool {
		m := map[int64]bool{}
		for i := range int64(100) {
			m[i] = true
		}
		return m
	})
	checkEstimate(t, "map of a large struct", func() map[int][512]byte { return map[int][512]byte{1: {}} })
	for _, zone := range []string{"Z", "+02:00", "+05:30"} {
		checkEstimate(t, "times at "+zone, func() []time.Time {
			times := make([]time.Time, 20)
			for i := range times {
				times[i], _ = time.Parse(time.RFC3339, "2026-01-02T03:04:05"+zone)
			}
			return times
		})
	}
	checkEstimate(t, "zone that is loaded for each value", func() *time.Location { return loadZone(t) })
	checkEstimate(t, "just over a size class", func() []byte { return make([]byte, 32<<10+1) })
}

func TestCycleIsCountedOnlyAFewTimes(t *testing.T) {
	o := newOrder()
	tree := sizeOf(&o)
	for i := range o.Lines {
		o.Lines[i].Order = o
	}
	if got := sizeOf(&o); got < tree || got > 5*tree {
		t.Errorf("estimated %d bytes with cycles, and %d without", got, tree)
	}
}

func TestValueThatRefersToNothingOfItsOwnIsFree(t *testing.T) {
	if got := sizeOf(&order{Placed: time.Now()}); got != 0 {
		t.Errorf("estimated %d bytes, want 0", got)
	}
}

func loadZone(t *testing.T) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestZoneThatValuesShareIsCountedOnce(t *testing.T) {
	now := time.Now().In(loadZone(t))
	if first, second := sizeOf(&now), sizeOf(&now); first == 0 || second != 0 {
		t.Errorf("estimated %d bytes and then %d, want some and then none", first, second)
	}
}

func sizeOf[V any](v *V) int64 { return planFor[V]().Size(v) }

func TestEstimateOfADecodedValueIsCloseToTheHeap(t *testing.T) {
	checkEstimate(t, "struct", func() *order { return roundTrip(t, newOrder()) })
	checkEstimate(t, "short strings", func() []string { return roundTrip(t, strings.Split(xs(500), "")) })
	checkEstimate(t, "a string among numbers", func() any { return roundTrip[any](t, []any{"x", make([]float64, 700)}) })
}
