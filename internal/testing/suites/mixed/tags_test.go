//go:build release

package mixed_test

import (
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// tableSize is how many tags the first release keeps and lists.
const tableSize = 10_000

func (p *process) invalidateTags(tags ...string) {
	p.t.Helper()
	p.call(protocol.Request{Op: protocol.InvalidateTags, Tags: tags})
}

// unrelatedTags returns n tags that no row has.
func unrelatedTags(prefix string, n int) []string {
	tags := make([]string, n)
	for i := range tags {
		tags[i] = prefix + strconv.Itoa(i)
	}
	return tags
}

func TestTagOutlastsAStormInBothReleases(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		keys := []string{"1", "2", "3", "4"}
		w, r := f.start(writer), f.start(reader)
		for _, key := range keys {
			f.put(key, oldValue, "red")
			r.want(key, oldValue, fromLoader)
			f.put(key, newValue, "red")
		}
		w.invalidateTags("red")
		w.invalidateTags(unrelatedTags("storm", tableSize+2000)...)

		r.await("1", newValue)
		w.want("2", newValue, fromLoader)
		f.start(reader).want("3", newValue, fromLoader)
		f.start(writer).want("4", newValue, fromLoader)
		if size := f.server.Do("ZCARD", "tc:{rows}:tags"); size != int64(tableSize) {
			f.Errorf("the table has %d tags, want %d", size, tableSize)
		}
	})
}

func TestStormEvictsNothingBesideAnEarlierReleaseThatWritesNoTags(t *testing.T) {
	f := newFleet(t)
	f.put("1", oldValue, "red")
	old, w := f.start(earlier), f.start(current)
	old.want("1", oldValue, fromLoader)
	w.invalidateTags(unrelatedTags("storm", tableSize+2000)...)
	old.do(protocol.Invalidate, "2")
	f.start(earlier)
	f.start(current).want("1", oldValue, fromRedis)
}

// The earlier release drops tags from the table without archiving them.
func TestTagThatTheEarlierReleaseDropsStillCounts(t *testing.T) {
	// With few, it drops only tags of the generation at which tagfloor stands already.
	for _, dropped := range []int{99, 1000} {
		f := newFleet(t)
		old, w := f.start(earlier), f.start(current)
		tags := unrelatedTags("row", 100)
		for key, tag := range tags[:20] {
			f.put(strconv.Itoa(key), oldValue, tag)
			w.want(strconv.Itoa(key), oldValue, fromLoader)
			f.put(strconv.Itoa(key), newValue, tag)
		}
		w.invalidateTags(tags...)
		w.invalidateTags(unrelatedTags("first", tableSize-len(tags)+1)...)
		old.invalidateTags(unrelatedTags("second", dropped)...)

		late := f.start(current)
		for key := range 20 {
			if key == 10 {
				w.invalidateTags(unrelatedTags("third", 1000)...) // The archive is written again.
			}
			late.want(strconv.Itoa(key), newValue, fromLoader)
		}
	}
}
