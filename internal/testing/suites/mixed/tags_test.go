//go:build release

package mixed_test

import (
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// tableSize is how many tags the table keeps. Older ones go to the archive.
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

func TestStormOfOneReleaseEvictsNothingOfTheOther(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue, "red")
		w, r := f.start(writer), f.start(reader)
		r.want("1", oldValue, fromLoader)
		w.invalidateTags(unrelatedTags("storm", tableSize+2000)...)
		r.do(protocol.Invalidate, "2")
		f.start(reader).want("1", oldValue, fromRedis)
		f.start(writer).want("1", oldValue, fromRedis)
	})
}

// One release trims a single tag of the rows' generation, and the other trims the rest.
func TestReleasesTakeTurnsAtOneArchive(t *testing.T) {
	const untouched = "1000"
	// With few, the second trim takes only tags of the generation at which tagfloor stands already.
	for _, trimmed := range []int{99, 1000} {
		bothWays(t, func(f *fleet, writer, reader release) {
			f.put(untouched, oldValue, "blue")
			first, second := f.start(writer), f.start(reader)
			first.want(untouched, oldValue, fromLoader)
			tags := unrelatedTags("row", 100)
			for key, tag := range tags[:20] {
				f.put(strconv.Itoa(key), oldValue, tag)
				first.want(strconv.Itoa(key), oldValue, fromLoader)
				f.put(strconv.Itoa(key), newValue, tag)
			}
			first.invalidateTags(tags...)
			first.invalidateTags(unrelatedTags("first", tableSize-len(tags)+1)...)
			second.invalidateTags(unrelatedTags("second", trimmed)...)

			late := []*process{f.start(writer), f.start(reader)}
			for key := range 20 {
				if key == 10 {
					first.invalidateTags(unrelatedTags("third", 1000)...) // The archive is written again.
				}
				late[key%2].want(strconv.Itoa(key), newValue, fromLoader)
			}
			for _, p := range late {
				p.want(untouched, oldValue, fromRedis) // Only the archive can vouch for it.
			}
		})
	}
}

// The readers' feeds have no gap, so only the control key tells them to list the tags.
func TestTagWhoseMessageWasRefusedReachesBothReleases(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.put("1", oldValue, "red")
		f.put("2", oldValue, "green")
		same, other := f.start(writer), f.start(reader)
		f.server.Do("ACL", "SETUSER", "mute", "on", ">mute", "~*", "&*", "+@all")
		f.options.User = "mute"
		w := f.start(writer)
		w.hadGaps = true
		f.server.Do("ACL", "SETUSER", "mute", "-publish")

		for _, c := range []struct {
			key, tag  string
			writtenOn bool // The other release changes the control key before the readers see it.
		}{{"1", "red", false}, {"2", "green", true}} {
			other.invalidateTags("before")
			same.await(c.key, oldValue)
			other.await(c.key, oldValue)
			f.put(c.key, newValue, c.tag)
			w.invalidateTags(c.tag)
			if c.writtenOn {
				other.invalidateTags("after")
			}
			same.await(c.key, newValue)
			other.await(c.key, newValue)
		}
	})
}
