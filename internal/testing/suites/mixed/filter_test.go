//go:build release

package mixed_test

import (
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// Each release in turn misses a key that the other adds. The filter is large enough to have a log.
func TestKeyAddedDuringAGapIsFoundInALogThatBothReleasesKeep(t *testing.T) {
	const filterBytes = 250_000 // It has more than a byte for each key of its capacity.
	bothWays(t, func(f *fleet, first, second release) {
		f.options.Filter = true
		f.put("1", oldValue)
		var links []*redistest.Link
		for _, r := range []release{first, second} { // The first begins the log.
			link := redistest.NewLink(f, f.server.Addr())
			links, f.options.Addr = append(links, link), link.Addr()
			f.start(r).hadGaps = true
			redistest.Eventually(f, "a log", func() bool { return f.logName() != "" })
		}

		name := f.logName()
		for round := range 4 {
			key, link := strconv.Itoa(100+round), links[round%2]
			r, w := f.processes[round%2], f.processes[1-round%2]
			gaps, sent := r.counts().FeedGaps, f.bytesSent()
			link.CutFeed()
			f.put(key, newValue)
			w.do(protocol.Invalidate, key)
			link.Heal()
			redistest.Eventually(f, "the gap to end", func() bool { return r.counts().FeedGaps > gaps })
			r.do(protocol.WaitReady, "")
			r.want(key, newValue, fromLoader)
			r.want("3", protocol.Absent, fromFilter)

			if now := f.logName(); now != name {
				f.Errorf("round %d: the log %q has replaced %q", round, now, name)
			}
			// The earlier release replaces a log that the current one began, which costs that one a download.
			mayDownload := round == 0 && first == current
			if n := f.bytesSent() - sent; n >= filterBytes && !mayDownload {
				f.Errorf("round %d: Redis sent %d bytes, want %s to read only the log", round, n, r.name)
			}
		}
	})
}

func (f *fleet) logName() any { return f.server.Do("GETRANGE", "tc:{rows}:filter:log", 0, 15) }

func (f *fleet) bytesSent() int {
	n, err := strconv.Atoi(f.server.Info("total_net_output_bytes"))
	harness.Must(f, err)
	return n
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
