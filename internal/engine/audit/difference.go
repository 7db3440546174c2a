package audit

import (
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/internal/base/seam"
)

// Difference is the verdict on one answer while nothing is being written. It says how cached
// differs from what load gives, or returns nothing. It overlooks the places at which the loads
// differ from each other. Unlike the audit, it minds the order of a list if they all agree on that.
func Difference(cached Answer, load func() (Answer, error)) (string, error) {
	first, err := load()
	if err != nil || identical(&cached, &first) {
		return "", err
	}
	suspect, allIdentical := compare(&cached, &first), true
	for range confirmations {
		next, err := load()
		if err != nil {
			return "", err
		}
		unsteady := compare(&first, &next)
		if unsteady.cover(wholeValue) || unsteady.cover(existence) {
			return "", fmt.Errorf("%w: the loader gives another result each time", seam.ErrNotComparable)
		}
		suspect, allIdentical = suspect.outside(unsteady), allIdentical && identical(&first, &next)
		if len(suspect) == 0 && !allIdentical {
			return "", nil
		}
	}
	if len(suspect) == 0 {
		return "the value differs in the order of a list, a time's zone, or nil against empty", nil
	}
	return suspect.describe(cached.Absent), nil
}

func identical(a, b *Answer) bool {
	return a.Absent == b.Absent && (a.Absent || reflect.DeepEqual(a.Value, b.Value))
}
