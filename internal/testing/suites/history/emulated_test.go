//go:build topology

package history_test

import (
	"slices"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// TestRandomHistoryOnOtherServers has a relay between the links and the server.
func TestRandomHistoryOnOtherServers(t *testing.T) {
	for name, emulation := range map[string]harness.Emulation{
		"no run_id":   harness.NoRunID(),
		"INFO denied": harness.InfoDenied(),
		"a proxy":     slices.Concat(harness.ShardsBehindOneAddress(), harness.UncountedSubscribers()),
	} {
		t.Run(name, func(t *testing.T) {
			basicFleets.check(t, *chaosFor, func(tb testing.TB) harness.Deployment {
				server := redistest.Start(tb)
				d, relay := harness.SingleServer(server), redistest.NewRelay(tb, server.Addr(), emulation...)
				d.Start = func(tb testing.TB, db *harness.Database, s harness.Settings) *harness.Process {
					link := redistest.NewLink(tb, relay.Addr())
					p := harness.StartProcess(tb, link.Client(), db, s)
					p.Link = link
					return p
				}
				return d
			})
		})
	}
}
