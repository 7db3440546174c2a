//go:build databases && linux

package commits_test

import (
	"slices"
	"testing"
	"time"
)

// What P12 allows.
const (
	whileAllIsWell   = time.Second
	whileRedisIsDown = 2 * time.Second
	afterUpheaval    = 5 * time.Second // After a migration or a failover of the database.
	changeOfRelay    = 4 * time.Second // This is added.
)

// period has times in nanoseconds since 1970, as has everything in a record.
type period struct{ from, to int64 }

func during(do func()) period {
	from := time.Now().UnixNano()
	do()
	return period{from, time.Now().UnixNano()}
}

// touches reports whether p overlaps any of the faults, or the aftermath that follows each.
func (p period) touches(faults []period, aftermath time.Duration) bool {
	return slices.ContainsFunc(faults, func(f period) bool { return f.from <= p.to && p.from <= f.to+int64(aftermath) })
}

type commit struct{ version, began, ended int64 }

// readLog is what one process was told, and when it was frozen.
type readLog struct {
	reads   []read
	freezes []period
}

type record struct {
	commits                         [rowCount][]commit
	logs                            []*readLog
	outages, relayLosses, upheavals []period
}

// replacedAt returns when the version that r got stopped being the row's, which may be
// after r. It returns false if the row never had that version.
func (rec *record) replacedAt(r read) (at int64, existed bool) {
	at = r.Ended
	for _, c := range slices.Backward(rec.commits[r.ID]) {
		if c.began > r.Ended {
			continue
		}
		if c.version == r.Version {
			return at, true
		}
		at = c.ended
	}
	return at, r.Version == 0
}

// limit returns for how long a value may have been old, if it was so during old.
func (rec *record) limit(old period) (limit time.Duration, when string) {
	limit, when = whileAllIsWell, "with all well"
	if old.touches(rec.outages, whileRedisIsDown) {
		limit, when = whileRedisIsDown, "around an outage of Redis"
	}
	if old.touches(rec.upheavals, afterUpheaval) {
		limit, when = afterUpheaval, "around a migration or a failover"
	}
	if old.touches(rec.relayLosses, changeOfRelay) {
		limit, when = limit+changeOfRelay, "around a change of relay"
	}
	return limit, when
}

func (rec *record) check(t *testing.T) {
	t.Helper()
	count, oldest := map[string]int{}, map[string]time.Duration{}
	for _, log := range rec.logs {
		for _, r := range log.reads {
			replaced, existed := rec.replacedAt(r)
			if !existed {
				t.Fatalf("A read got a version that was never committed: %+v", r)
			}
			// A frozen process cannot reach the database.
			if (period{r.Began, r.Began}).touches(log.freezes, whileRedisIsDown+*slack) {
				continue
			}
			age := time.Duration(r.Began - replaced)
			limit, when := rec.limit(period{min(replaced, r.Began), r.Began})
			count[when]++
			oldest[when] = max(oldest[when], age)
			if age > limit+*slack {
				t.Fatalf("A read %s got a value that had been old for %v, with seed %d: %+v\nThe row's commits: %+v\nOutages: %v\nLosses of the relay: %v",
					when, age, *seed, r, rec.commits[r.ID], rec.outages, rec.relayLosses)
			}
		}
	}
	if len(count) < 4 {
		t.Errorf("The history lacks reads in some condition: %v", count)
	}
	for when, n := range count {
		t.Logf("Of %d reads %s, the oldest answer had been old for %v.", n, when, oldest[when].Round(time.Millisecond))
	}
}
