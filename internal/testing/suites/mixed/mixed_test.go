//go:build release

package mixed_test

import (
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// These are values of the default kind, as JSON.
const (
	oldValue = `"old"`
	newValue = `"new"`
)

// These are the sources of an answer. The filter's answers have none.
const (
	fromL1     = "l1"
	fromRedis  = "l2"
	fromLoader = "loader"
	fromFilter = "none"
)

// Each kind in driver/kinds.go whose entries both releases can read has a case here.
var entryCases = []struct{ kind, key, value, missingKey string }{
	{"int to string", "-42", `"paid"`, "7"},
	{"string to bytes", "naïve {key}: 1", `"AP8K"`, "other"},
	{"text to struct, own codec", "2:red", `{"Status":"paid","Cents":350}`, "3:red"},
}

func TestValuesAndAbsencesAreShared(t *testing.T) {
	for _, c := range entryCases {
		t.Run(c.kind, func(t *testing.T) {
			bothWays(t, func(f *fleet, writer, reader release) {
				f.options.Kind = c.kind
				f.put(c.key, c.value, "a tag")
				w, r := f.start(writer), f.start(reader)

				w.want(c.key, c.value, fromLoader)
				r.want(c.key, c.value, fromRedis)
				w.want(c.missingKey, protocol.Absent, fromLoader)
				r.want(c.missingKey, protocol.Absent, fromRedis)

				// The feed names a key of this kind in a way that both understand.
				f.put(c.missingKey, c.value)
				w.do(protocol.Invalidate, c.missingKey)
				r.await(c.missingKey, c.value)
			})
		})
	}
}

func TestWritesOfAKeyReachTheOtherRelease(t *testing.T) {
	for op, sourceAfterwards := range map[protocol.Op]string{
		protocol.Invalidate: fromLoader, protocol.StoreInvalidate: fromLoader, protocol.Set: fromRedis,
	} {
		t.Run(string(op), func(t *testing.T) {
			bothWays(t, func(f *fleet, writer, reader release) {
				f.put("1", oldValue)
				f.put("2", oldValue)
				w, r := f.start(writer), f.start(reader)
				r.want("1", oldValue, fromLoader)
				r.want("2", oldValue, fromLoader)
				r.want("3", protocol.Absent, fromLoader)

				for _, key := range []string{"1", "3"} {
					f.put(key, newValue)
					w.do(op, key)
					f.start(reader).want(key, newValue, sourceAfterwards) // The old entry has left Redis.
					r.await(key, newValue)                                // The old copy has left L1.
				}
				r.want("2", oldValue, fromL1)
			})
		})
	}
}

func TestTagInvalidationsReachTheOtherRelease(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue, "red", "large")
		f.put("2", oldValue, "red")
		f.put("3", oldValue, "blue", "large")
		w, r := f.start(writer), f.start(reader)
		r.want("1", oldValue, fromLoader)
		w.want("2", oldValue, fromLoader)
		r.want("3", oldValue, fromLoader)

		f.put("1", newValue, "red", "large")
		f.put("2", newValue, "red")
		w.call(protocol.Request{Op: protocol.InvalidateTags, Tags: []string{"red"}})

		// A running process learns of the tag from the feed.
		r.await("1", newValue)
		r.want("3", oldValue, fromL1)
		// A new one learns of it from the tag table in Redis.
		late := f.start(reader)
		late.want("2", newValue, fromLoader)
		late.want("3", oldValue, fromRedis)
		// What was loaded after the invalidation is shared again.
		w.want("2", newValue, fromRedis)
	})
}

func TestClearReachesTheOtherRelease(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue)
		f.put("2", oldValue)
		w, r := f.start(writer), f.start(reader)
		r.want("1", oldValue, fromLoader)
		r.want("2", oldValue, fromLoader)

		f.put("1", newValue)
		f.put("2", newValue)
		w.do(protocol.Clear, "")

		// A running process learns of it from the feed, and a new one from the control key.
		r.await("1", newValue)
		f.start(reader).want("2", newValue, fromLoader)
		// What was loaded after the Clear is shared again.
		w.want("2", newValue, fromRedis)
	})
}

func TestBothReleasesShareOneLoad(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue)
		holder, waiter := f.start(writer), f.start(reader)
		finish := holder.beginSlowLoad("1")
		waiter.do(protocol.BeginLookup, "1")
		redistest.Eventually(f, "the second process to wait or to load", func() bool {
			counts := waiter.counts()
			return counts.LeaseWaits > 0 || counts.Loads > 0
		})

		if first, second := finish(), waiter.do(protocol.EndLookup, ""); first.Value != oldValue || second.Value != oldValue {
			f.Errorf("the answers are %+v and %+v, want %s from both", first, second, oldValue)
		}
		if loads := holder.counts().Loads + waiter.counts().Loads; loads != 1 {
			f.Errorf("%d loads, want 1", loads)
		}
	})
}

func TestInvalidationRevokesTheOtherReleasesLease(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue)
		w, r := f.start(writer), f.start(reader)
		finish := r.beginSlowLoad("1")

		f.put("1", newValue)
		w.do(protocol.Invalidate, "1")
		w.want("1", newValue, fromLoader) // It does not wait for the slow load.
		finish()

		f.start(writer).want("1", newValue, fromRedis)
		r.await("1", newValue)
	})
}

func TestFilterIsShared(t *testing.T) {
	const rows, inserted, unknown = 50, "1000", "2000"
	bothWays(t, func(f *fleet, writer, reader release) {
		f.options.Filter = true
		for key := range rows {
			f.put(strconv.Itoa(key), oldValue)
		}
		w := f.start(writer) // It builds the filter.
		r := f.start(reader)
		for key := range rows {
			r.want(strconv.Itoa(key), oldValue, fromLoader)
		}
		r.want(inserted, protocol.Absent, fromFilter)

		f.put(inserted, newValue)
		w.do(protocol.Invalidate, inserted)
		// A new process finds the key in the bitmap in Redis, and a running one
		// learns of it from the feed.
		late := f.start(reader)
		late.want(inserted, newValue, fromLoader)
		r.await(inserted, newValue)

		for _, p := range []*process{r, late} {
			p.want(unknown, protocol.Absent, fromFilter)
			if scans := p.counts().Scans; scans != 0 {
				f.Errorf("%s scanned the keys %d times, want it to use the other release's filter", p.name, scans)
			}
		}
	})
}
