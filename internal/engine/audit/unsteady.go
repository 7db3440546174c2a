package audit

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/warning"
)

const (
	// maxUnsteady is the most places that are told apart. More count as the whole value.
	maxUnsteady = 16
	// enoughChecks is how many checks must have seen a result change before the loader is
	// blamed. One may just have met a write.
	enoughChecks = 3
	// forgetAfter is how long those checks count. Rows that were written all the time may
	// have come to rest since.
	forgetAfter = 10 * time.Minute

	unsteadyWarning = "The loader's result%s changes on every call, or nearly, with no invalidation, so the audit cannot tell " +
		"whether it is right. If it comes from a clock, a counter or chance, add that part after the read instead of caching it. " +
		"Otherwise a row is being written again and again without Invalidate."
)

// unsteadyPlaces are those at which the loader disagrees with itself, such as a field that
// holds the time of the load. The rest of the value is still audited.
type unsteadyPlaces struct {
	warnings *warning.List

	mu          sync.Mutex
	recent      map[string]*quickChanges // By place.
	everChanged places                   // Those at which two loads in a row have ever differed.
	named       places                   // Those that a warning has named.
	slowChanges int
}

// quickChanges counts the checks in which two loads in a row have differed at one place.
type quickChanges struct {
	byKey    map[string]int // It has enoughChecks keys at most.
	forgetAt mono.Time
}

// excuse reports whether a difference at the place means nothing for key. One busy row
// says nothing about the others.
func (q *quickChanges) excuse(key string) bool {
	return len(q.byKey) == enoughChecks || q.byKey[key] >= enoughChecks
}

// ignored returns the places at which a difference means nothing for key. A result that is
// one of a few will sometimes be the same for a whole check.
func (u *unsteadyPlaces) ignored(key string) (ignore places) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.forgetOldChanges()
	for place, changes := range u.recent {
		if changes.excuse(key) {
			ignore = append(ignore, place)
		}
	}
	slices.Sort(ignore)
	return ignore
}

// forgetOldChanges needs the lock.
func (u *unsteadyPlaces) forgetOldChanges() {
	now := mono.Now()
	maps.DeleteFunc(u.recent, func(_ string, q *quickChanges) bool { return now >= q.forgetAt })
}

// haveAllChanged reports whether two loads in a row have ever differed at each of the places.
func (u *unsteadyPlaces) haveAllChanged(at places) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(at.outside(u.everChanged)) == 0
}

// noteQuickChange notes where two loads in a row have differed, in one check of key.
func (u *unsteadyPlaces) noteQuickChange(key string, at places) {
	u.mu.Lock()
	u.everChanged = u.everChanged.with(at)
	u.forgetOldChanges()
	for _, place := range u.fit(at) {
		if u.recent[place] == nil {
			u.recent[place] = &quickChanges{byKey: map[string]int{}, forgetAt: mono.Now().Add(forgetAfter)}
		}
		if byKey := u.recent[place].byKey; len(byKey) < enoughChecks {
			byKey[key]++
		}
	}
	u.mu.Unlock()
	u.warn(u.ignored(key))
}

// fit returns at, with the whole value instead of the places for which recent has no room.
// The caller holds the lock.
func (u *unsteadyPlaces) fit(at places) places {
	known := slices.DeleteFunc(slices.Clone(at), func(place string) bool { return u.recent[place] == nil })
	if len(at) == len(known) || len(u.recent)+len(at)-len(known) <= maxUnsteady {
		return at
	}
	if slices.Contains(known, wholeValue) {
		return known
	}
	return append(known, wholeValue)
}

// noteSlowChange notes where loads that were seconds apart have differed, as they do with a
// clock that counts seconds. A busy row does that too, so those places are still audited.
func (u *unsteadyPlaces) noteSlowChange(at places) {
	if len(at) == 0 {
		return
	}
	u.mu.Lock()
	u.slowChanges++
	often := u.slowChanges >= enoughChecks
	u.mu.Unlock()
	if often {
		u.warn(at)
	}
}

// warn names the places that have not been named before.
func (u *unsteadyPlaces) warn(at places) {
	u.mu.Lock()
	before := u.named
	u.named = before.with(at)
	news := u.named.outside(before)
	u.mu.Unlock()
	if len(news) > 0 {
		u.warnings.Add(fmt.Sprintf(unsteadyWarning, news.where()))
	}
}

// with returns p and those of more that are new. It leaves out existence, because a row that
// comes and goes says nothing about the loader.
func (p places) with(more places) places {
	more = slices.DeleteFunc(more.outside(p), func(place string) bool { return place == existence })
	if len(p)+len(more) > maxUnsteady {
		return places{wholeValue}
	}
	return slices.Concat(p, more)
}
