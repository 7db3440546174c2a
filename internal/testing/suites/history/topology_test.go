//go:build topology

package history_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

// failoverAllowance lengthens a history, since each failover takes seconds.
const failoverAllowance = 10 * time.Second

func TestRandomHistoryOnSentinel(t *testing.T) {
	checkRandomHistory(t, *chaosFor+failoverAllowance, func(tb testing.TB) harness.Deployment {
		g := redistest.StartSentinel(tb)
		d := linkedTo(g.Servers(), func(dial dialer) redis.UniversalClient {
			opts := g.Options()
			opts.Dialer = dial
			return redis.NewFailoverClient(opts)
		})
		d.SharedFaults = []harness.Fault{
			masterFault("killed", g.Master, (*redistest.Server).Kill, g.Rejoin),
			masterFault("killed ahead of its replicas", g.Master, (*redistest.Server).StopReplication, func(*redistest.Server) { g.Rejoin(g.KillMaster()) }),
			masterFault("frozen", g.Master, (*redistest.Server).Freeze, func(s *redistest.Server) { g.Master(); s.Thaw(); g.Settle() }),
			masterFault("demoted", g.Master, func(*redistest.Server) { g.Failover() }, func(*redistest.Server) {}),
		}
		return d
	})
}

func TestRandomHistoryOnCluster(t *testing.T) {
	checkRandomHistory(t, *chaosFor+failoverAllowance, func(tb testing.TB) harness.Deployment {
		c := redistest.StartCluster(tb)
		d := linkedTo(c.Servers(), func(dial dialer) redis.UniversalClient {
			opts := c.Options()
			opts.Dialer = dial
			return redis.NewClusterClient(opts)
		})
		pick := func() *redistest.Server { masters := c.Masters(); return masters[rand.IntN(len(masters))] }
		slots := []int{c.Slot("tc:{long}:control"), c.Slot("tc:{short}:control")}
		for key := range 40 {
			slots = append(slots, c.Slot(fmt.Sprint("tc:long:", 6*key)))
		}
		d.SharedFaults = []harness.Fault{
			masterFault("killed", pick, func(s *redistest.Server) { c.KillMaster(s) }, c.Rejoin),
			masterFault("killed ahead of its replica", pick, (*redistest.Server).StopReplication, func(s *redistest.Server) { c.KillMaster(s); c.Rejoin(s) }),
			masterFault("frozen", pick, func(s *redistest.Server) { c.FreezeMaster(s) }, func(s *redistest.Server) { s.Thaw(); c.Settle() }),
			masterFault("demoted", pick, func(s *redistest.Server) { c.Failover(s) }, func(*redistest.Server) {}),
			harness.ServerFault("slots moved", func() { c.MoveSlots(pick(), slots...) }, c.Settle),
		}
		return d
	})
}

// masterFault is a fault that ends in a failover.
func masterFault(name string, pick func() *redistest.Server, inject, repair func(*redistest.Server)) harness.Fault {
	return harness.Fault{Name: "master " + name, LosesWrites: true, Inject: func(*harness.Process) func() {
		master := pick()
		inject(master)
		return func() { repair(master) }
	}}
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// linkedTo returns a deployment in which each process has its own link to each
// server. A process fault affects some of its target's links.
func linkedTo(servers []*redistest.Server, connect func(dialer) redis.UniversalClient) harness.Deployment {
	links := map[*harness.Process]map[string]*redistest.Link{}
	d := harness.Deployment{ProcessFaults: []harness.Fault{harness.BypassFault()}}
	d.Start = func(tb testing.TB, db *harness.Database, s harness.Settings) *harness.Process {
		own := map[string]*redistest.Link{}
		for _, server := range servers {
			own[server.Addr()] = redistest.NewLink(tb, server.Addr())
			own[server.Addr()].SetDistance(s.Distance)
		}
		client := connect(func(ctx context.Context, network, addr string) (net.Conn, error) {
			if link := own[addr]; link != nil { // Sentinels are reached directly.
				addr = link.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		})
		tb.Cleanup(func() { _ = client.Close() })
		p := harness.StartProcess(tb, client, db, s)
		links[p] = own
		return p
	}
	for _, f := range harness.LinkFaults() {
		d.ProcessFaults = append(d.ProcessFaults, harness.Fault{Name: f.Name, Inject: func(target *harness.Process) func() {
			var repairs []func()
			for _, link := range links[target] {
				if rand.IntN(3) > 0 {
					repairs = append(repairs, f.Inject(&harness.Process{Link: link}))
				}
			}
			return func() {
				for _, repair := range repairs {
					repair()
				}
			}
		}})
	}
	return d
}
