//go:build release

package mixed_test

import (
	"slices"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/internal/testing/suites/mixed/driver/protocol"
)

// The earlier release knows nothing of inputs, and leaves ReplicaLag to the writer. The upgrade
// step is to invalidate by hand until its last process has stopped, then to Clear each cache that
// is derived or has a ReplicaLag, and only then to remove the tags.

const page1, page2 = protocol.Page + "1", protocol.Page + "2"

func (f *fleet) startSite(r release, kind string) *process {
	f.Helper()
	f.options.Kind = kind
	p := f.start(r)
	p.do(protocol.WaitReady, protocol.Page)
	return p
}

// invalidateByHand invalidates a row, and then its page by the given operation.
func (p *process) invalidateByHand(op protocol.Op, key string) {
	p.t.Helper()
	p.do(protocol.Invalidate, key)
	p.call(protocol.Request{Op: op, Key: protocol.Page + key, Tags: []string{key}})
}

// wantValue is want for an answer from any source.
func (p *process) wantValue(key, value string) {
	p.t.Helper()
	if got := p.do(protocol.Lookup, key); got.Value != value || got.Stale {
		p.t.Errorf("%s: Lookup(%s) = %+v, want %s, fresh", p.name, key, got, value)
	}
}

func TestPagesOfTheEarlierReleaseDoNotOutlastTheUpgradeStep(t *testing.T) {
	f := newFleet(t)
	f.put("1", oldValue)
	old := f.startSite(earlier, "pages with tags")
	old.want(page1, oldValue, fromLoader)
	old.want(page2, protocol.Absent, fromLoader)

	// Only the Clear can end these copies, since they list no inputs.
	running := f.startSite(current, "pages with tags")
	running.want(page1, oldValue, fromRedis)
	running.want(page2, protocol.Absent, fromRedis)
	f.startSite(current, "pages with tags").do(protocol.Clear, protocol.Page)

	writer := f.startSite(current, "pages")
	for _, value := range []string{newValue, `"newer"`} {
		for _, key := range []string{"1", "2"} {
			f.put(key, value)
			writer.do(protocol.Invalidate, key)
			f.startSite(current, "pages").wantValue(protocol.Page+key, value)
			writer.wantValue(protocol.Page+key, value)
			running.await(protocol.Page+key, value)
		}
	}
}

func TestOldRowFromAReplicaDoesNotOutlastTheUpgradeStep(t *testing.T) {
	const kind = "pages over a replica"
	f := newFleet(t)
	f.put("1", oldValue)
	old, running := f.startSite(earlier, kind), f.startSite(current, kind)
	running.do(protocol.Invalidate, "1") // The replica does not have this write yet, and nobody will repeat it.
	old.want(page1, oldValue, fromLoader)
	f.put("1", newValue)
	time.Sleep(protocol.ReplicaLag)
	running.want("1", oldValue, fromRedis)
	running.want(page1, oldValue, fromRedis)

	running.do(protocol.Clear, "")
	running.do(protocol.Clear, protocol.Page)
	for _, p := range []*process{running, f.startSite(current, kind)} {
		p.wantValue(page1, newValue)
		p.wantValue("1", newValue)
	}
}

func TestEarlierReleaseServesNoPageThatItCannotCheck(t *testing.T) {
	f := newFleet(t)
	f.put("1", oldValue)
	p := f.startSite(current, "pages with tags")
	p.want(page1, oldValue, fromLoader)
	p.want(page2, protocol.Absent, fromLoader)
	other := f.startSite(current, "pages with tags")
	other.want(page1, oldValue, fromRedis)
	other.want(page2, protocol.Absent, fromRedis)

	for _, key := range []string{"1", "2"} {
		f.put(key, newValue)
		p.do(protocol.Invalidate, key) // The page stays in Redis.
		f.startSite(earlier, "pages with tags").want(protocol.Page+key, newValue, fromLoader)
	}
}

// eachWayByHand runs test for each release as the writer, and each way to invalidate a page.
func eachWayByHand(t *testing.T, test func(f *fleet, writer, reader release, op protocol.Op)) {
	t.Helper()
	for _, op := range []protocol.Op{protocol.Invalidate, protocol.InvalidateTags} {
		t.Run(string(op), func(t *testing.T) {
			bothWays(t, func(f *fleet, writer, reader release) { test(f, writer, reader, op) })
		})
	}
}

// wantEverywhere checks the first page in a new process of each release, and then in those that are running.
func (f *fleet) wantEverywhere(value string) {
	f.Helper()
	running := slices.Clone(f.processes)
	for _, r := range []release{earlier, current} {
		f.startSite(r, "pages with tags").wantValue(page1, value)
	}
	for _, p := range running {
		p.await(page1, value)
	}
}

func TestInvalidationByHandReachesThePagesOfBothReleases(t *testing.T) {
	eachWayByHand(t, func(f *fleet, writer, reader release, op protocol.Op) {
		w, r := f.startSite(writer, "pages with tags"), f.startSite(reader, "pages with tags")
		if op == protocol.Invalidate { // In the earlier release, an absence has no tags.
			r.wantValue(page1, protocol.Absent)
			w.wantValue(page1, protocol.Absent)
		}
		for _, value := range []string{oldValue, newValue} {
			f.put("1", value)
			w.invalidateByHand(op, "1")
			w.wantValue(page1, value)
			f.wantEverywhere(value)
		}
	})
}

func TestInvalidationByHandWinsOverASlowBuildOfTheOtherRelease(t *testing.T) {
	eachWayByHand(t, func(f *fleet, writer, reader release, op protocol.Op) {
		f.put("1", oldValue)
		w, r := f.startSite(writer, "pages with tags"), f.startSite(reader, "pages with tags")
		r.do(protocol.HoldLoads, protocol.Page)
		r.do(protocol.BeginLookup, page1)
		redistest.Eventually(f, "the build to have read its row", func() bool {
			return r.call(protocol.Request{Op: protocol.GetCounts, Key: protocol.Page}).Counts.Loads > 0
		})
		f.put("1", newValue)
		w.invalidateByHand(op, "1")
		r.do(protocol.ResumeLoads, protocol.Page)
		r.do(protocol.EndLookup, protocol.Page)
		f.wantEverywhere(newValue)
	})
}

// The current release does not wait for its feed before it builds, so it stores an old page
// after both invalidations. Neither release may serve that.
func TestPageBuiltFromAnOldCopyIsServedByNeitherRelease(t *testing.T) {
	for _, reader := range []release{earlier, current} {
		t.Run(reader.name, func(t *testing.T) {
			f := newFleet(t)
			f.put("1", oldValue)
			w, link := f.startSite(earlier, "pages with tags"), redistest.NewLink(t, f.server.Addr())
			f.options.Addr = link.Addr()
			behind := f.startSite(current, "pages with tags")
			f.options.Addr = ""
			behind.want("1", oldValue, fromLoader)

			link.HoldFeed()
			f.put("1", newValue)
			w.invalidateByHand(protocol.Invalidate, "1")
			behind.want(page1, oldValue, fromLoader)
			if f.server.Do("exists", "tc:pages:1") != int64(1) {
				t.Fatal("the old page did not reach Redis")
			}
			link.Heal()
			f.startSite(reader, "pages with tags").want(page1, newValue, fromLoader)
			f.wantEverywhere(newValue)
		})
	}
}
