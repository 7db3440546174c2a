package l2

import (
	"cmp"
	"slices"

	"github.com/tiercache/tiercache/internal/base/seam"
)

func (r *remote) Stats() seam.RemoteStats {
	ns, t := r.ns, r.ns.transport
	journal := ns.journal.Stats()
	stats := seam.RemoteStats{
		StoreID:          ns.storeID,
		Bypassed:         t.Bypassed(),
		Problem:          ns.problems.current(),
		Gaps:             t.Gaps(),
		Latency:          t.Latency(),
		BatchSizes:       t.BatchSizes(),
		Outbox:           ns.outboxStats(),
		JournalDepth:     journal.Depth,
		JournalAge:       journal.Age,
		JournalOverflows: journal.Overflows,
		Oversized:        ns.oversized.Load(),

		ForgottenTagMisses: ns.control.forgottenTagMisses.Load(),
	}
	for _, n := range t.Nodes() {
		stats.Nodes = append(stats.Nodes, seam.NodeStats{
			Addr: n.Addr(), Breaker: n.BreakerStats(), FeedUp: n.FeedUp(), ReadOnly: n.ReadOnly(), Failures: n.Failures(),
		})
		stats.Limitations = append(stats.Limitations, n.Limitations()...)
	}
	slices.Sort(stats.Limitations)
	stats.Limitations = slices.Compact(stats.Limitations)
	return stats
}

// outboxStats sums up the outboxes that run on the store. It returns nil if there are none.
func (b *backend) outboxStats() *seam.OutboxStats {
	outboxes := b.outboxes.all()
	if len(outboxes) == 0 {
		return nil
	}
	sum := &seam.OutboxStats{HasRelay: true}
	for _, link := range outboxes {
		s := link.stats()
		sum.HasRelay, sum.Relaying, sum.Following = sum.HasRelay && s.HasRelay, sum.Relaying || s.Relaying, sum.Following || s.Following
		sum.Backlog, sum.Lag = sum.Backlog+s.Backlog, max(sum.Lag, s.Lag)
		sum.Relayed, sum.BadRows = sum.Relayed+s.Relayed, sum.BadRows+s.BadRows
		sum.UnusedCaches, sum.Problem = append(sum.UnusedCaches, s.UnusedCaches...), cmp.Or(sum.Problem, s.Problem)
		sum.Changes, sum.MissingTriggers = sum.Changes+s.Changes, append(sum.MissingTriggers, s.MissingTriggers...)
		if s.LastChange.After(sum.LastChange) {
			sum.LastChange = s.LastChange
		}
	}
	return sum
}
