package budgettest

import (
	"slices"
	"testing"
	"time"
)

// CheckCeiling fails the test if a fleet has passed its ceiling by more than a tenth. starts has
// when each load began, in order, and peak is the most that ran at once.
func CheckCeiling(tb testing.TB, starts []time.Time, peak int, perSecond float64, atOnce int) {
	tb.Helper()
	most := 0
	for i, at := range starts {
		first, _ := slices.BinarySearchFunc(starts, at.Add(-time.Second), time.Time.Compare)
		most = max(most, i+1-first)
	}
	tb.Logf("At most %d loads started in a second, and %d ran at once.", most, peak)
	if float64(most) > 1.1*perSecond || float64(peak) > 1.1*float64(atOnce) {
		tb.Errorf("That is over the ceiling of %v in a second and %d at once.", perSecond, atOnce)
	}
}
