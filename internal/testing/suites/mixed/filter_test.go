//go:build release

package mixed_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// The first release does not log its additions, so a log must not pass for whole after one.
func TestKeyAddedDuringAGapIsFoundByTheOtherRelease(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.options.Filter = true
		f.put("1", oldValue)
		w := f.start(writer)
		link := redistest.NewLink(f, f.server.Addr())
		f.options.Addr = link.Addr()
		r := f.start(reader)
		r.hadGaps = true

		link.CutFeed()
		f.put("2", newValue)
		w.do(protocol.Invalidate, "2")
		link.Heal()
		redistest.Eventually(f, "the gap to end", func() bool { return r.counts().FeedGaps > 0 })
		r.do(protocol.WaitReady, "")
		r.want("2", newValue, fromLoader)
		r.want("3", protocol.Absent, fromFilter)
	})
}

func TestFilterThatRedisHasLostIsRebuiltForBothReleases(t *testing.T) {
	bothWays(t, func(f *fleet, writer, reader release) {
		f.options.Filter = true
		f.put("1", oldValue)
		w, r := f.start(writer), f.start(reader)
		for _, key := range []string{"2", "3"} {
			f.server.Do("EVAL", "return redis.call('DEL', unpack(redis.call('KEYS', '*:filter')))", 0)
			f.put(key, newValue)
			w.do(protocol.Invalidate, key)
			r.await(key, newValue)
			late := f.start(reader)
			late.want(key, newValue, fromRedis)
			late.want("4", protocol.Absent, fromFilter)
		}
	})
}
