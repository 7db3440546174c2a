package mono_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

func TestArithmeticSaturates(t *testing.T) {
	nearest := func(n *big.Int) int64 {
		switch {
		case n.IsInt64():
			return n.Int64()
		case n.Sign() > 0:
			return math.MaxInt64
		default:
			return math.MinInt64
		}
	}
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -1, 0, 1, math.MaxInt64 - 1, math.MaxInt64}
	for _, a := range edges {
		for _, b := range edges {
			x, y := big.NewInt(a), big.NewInt(b)
			if got, want := mono.Time(a).Add(time.Duration(b)), nearest(new(big.Int).Add(x, y)); int64(got) != want {
				t.Errorf("%d + %d = %d, want %d", a, b, got, want)
			}
			if got, want := mono.Time(a).Sub(mono.Time(b)), nearest(new(big.Int).Sub(x, y)); int64(got) != want {
				t.Errorf("%d - %d = %d, want %d", a, b, got, want)
			}
		}
	}
}
