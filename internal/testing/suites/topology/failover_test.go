//go:build topology

package topology_test

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

// oneSecondTimeout lets a store notice a frozen server soon. A healthy server
// rarely misses it, even on a busy machine.
var oneSecondTimeout = l2.Config{Timeout: time.Second}

// failover is a way for a deployment to lose a master.
type failover struct {
	connect func() redis.UniversalClient
	// settle waits for the replicas, and returns the master that is to be lost.
	settle func() *redistest.Server
	// replace returns once another server has taken over.
	replace func(master *redistest.Server)
}

// check makes some writes that reach only the master, replaces that master while
// reads go on, and checks that the writes still take effect.
func (f failover) check(t *testing.T) {
	t.Helper()
	p := harness.StartPair(t, f.connect, oneSecondTimeout, func(s *harness.Settings) { s.Cache.LoadTimeout = time.Minute })
	ctx, busy, written, idle := t.Context(), harness.Sequence(0, 50), harness.Sequence(50, 30), harness.Sequence(100, 90)
	leased, tagged, set := 80, 84, 88
	warm := slices.Concat(busy, written, idle, []int{tagged, set})
	p.AwaitRows(t, "a load", warm...)
	// A load that missed the Timeout is not in Redis, so this one makes sure.
	p.CheckNewProcess(t, f.connect(), warm...)
	finish := p.BeginSlowLoad(t, leased)

	master := f.settle()
	master.StopReplication()
	written = append(written, leased, harness.MissingRow)
	p.Write(t, written...)
	must(t, p.Writer.Set(ctx, set, p.DB.Update(set)))
	p.DB.Update(tagged)
	must(t, p.Writer.InvalidateTags(ctx, harness.TagOf(tagged)))
	must(t, p.Writer.Store.Flush(ctx))

	reads := harness.StartReads(t, []*harness.Process{p.Reader, p.Writer}, 100, harness.Uniform(len(busy)))
	gaps := p.Writer.Stats().L2.FeedGaps
	f.replace(master)
	finish()
	redistest.Eventually(t, "the writer to find the successor", func() bool {
		return p.Writer.Stats().L2.FeedGaps > gaps && p.Writer.Connected()
	})
	must(t, p.Writer.Store.Flush(ctx))
	p.AwaitSharing(t, 90)
	reads.AwaitMore(t, 100)
	if reads.Stop(); reads.Refused.Load() > 0 {
		t.Errorf("%d reads were refused", reads.Refused.Load())
	}

	written = append(written, tagged, set)
	p.AwaitRows(t, "the failover", written...)
	late := p.CheckNewProcess(t, f.connect(), written...)
	before := late.Loads().Total
	if _, err := late.GetMany(ctx, idle); err != nil || late.Loads().Total != before {
		t.Errorf("%d of %d untouched keys were loaded again (error: %v), want a warm cache", late.Loads().Total-before, len(idle), err)
	}
}
