//go:build topology

package topology_test

import (
	"context"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// A write on the unheard master would reach the reader only over the cluster bus, which
// no heartbeat waits for. The bus cannot be held up here, so the test looks at the source.
func TestStrictReadUsesNoCopyOnceItsSlotMovesToAnUnheardMaster(t *testing.T) {
	t.Parallel()
	for name, move := range map[string]func(c *redistest.Cluster, to *redistest.Server, key int, read func()){
		"the control key has moved": func(c *redistest.Cluster, to *redistest.Server, _ int, read func()) {
			c.MoveSlots(to, c.Slot(controlKey))
			read()
		},
		"the entry is moving": func(c *redistest.Cluster, to *redistest.Server, key int, read func()) {
			c.ServerFor(entryKey(key)).Do("DEL", entryKey(key)) // Writes of a missing key go to the new master.
			c.MoveSlotSlowly(to, c.Slot(entryKey(key)), read)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := redistest.StartCluster(t)
			unheard := otherMaster(c, controlKey)
			link := redistest.NewLink(t, unheard.Addr())
			p := harness.StartPair(t, func() *redis.ClusterClient {
				opts := c.Options()
				opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
					if addr == unheard.Addr() {
						addr = link.Addr()
					}
					return new(net.Dialer).DialContext(ctx, network, addr)
				}
				return redis.NewClusterClient(opts)
			}, oneSecondTimeout, harness.Strict)
			keys := keysByMaster(t, c, 60)
			key, lost := keys[c.ServerFor(controlKey).Addr()][0], keys[unheard.Addr()][0]
			p.AwaitRows(t, "a load", key, lost)

			link.Cut()
			redistest.Eventually(t, "a breaker to open", func() bool {
				p.AwaitRows(t, "the cut", lost)
				return p.Reader.BreakerOpen()
			})
			p.WantRead(t, lost, tiered.SourceLoader, false)
			p.WantRead(t, key, tiered.SourceL1, false)

			move(c, unheard, key, func() { p.WantRead(t, key, tiered.SourceLoader, false) })
		})
	}
}
