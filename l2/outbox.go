package l2

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// outboxLink implements seam.OutboxLink, where its methods are described.
type outboxLink struct {
	*backend
	namespaces *registry
	stats      func() seam.OutboxStats
	holds      map[*namespace]*outboxHolds
}

func (s *store) OpenOutboxLink(stats func() seam.OutboxStats) seam.OutboxLink {
	l := &outboxLink{backend: s.backend, namespaces: s.namespaces, stats: stats, holds: map[*namespace]*outboxHolds{}}
	l.outboxes.add(&l.stats)
	return l
}

func (l *outboxLink) Close() {
	l.outboxes.remove(&l.stats)
	l.ReleaseAll()
}

func (l *outboxLink) ReleaseAll() {
	for ns, holds := range l.holds {
		ns.holds.remove(holds)
		ns.requestControlRead()
	}
	clear(l.holds)
}

func (l *outboxLink) Send(ctx context.Context, cache string, change seam.Change) (delivered bool, err error) {
	ns, err := l.namespaces.getOrCreate(cache)
	if err != nil {
		return false, err
	}
	return ns.write(ctx, change)
}

// Follow holds a write back before it drops the copies, for the same reason
// that writeCall.write puts it in the journal first.
func (l *outboxLink) Follow(cache string, change seam.Change, position int64) {
	ns, err := l.namespaces.getOrCreate(cache)
	if err != nil {
		return // The store can have no cache of that name.
	}
	if l.holds[ns] == nil {
		l.holds[ns] = new(outboxHolds)
		ns.holds.add(l.holds[ns])
	}
	change = ns.caches.inEverySpelling(change)
	// The hold on a key stands for its addition to the filter too.
	items := slices.DeleteFunc(itemsOf(change), func(item journal.Item) bool { return item.Kind == journal.Add })
	l.holds[ns].Add(items, position, l.cfg.MaxJournal)
	ns.caches.apply(change)
}

func (l *outboxLink) Release(position int64) {
	for ns, holds := range l.holds {
		holds.release(ns, position)
	}
}

func (l *outboxLink) Distrust() {
	for _, ns := range l.namespaces.all() {
		ns.caches.notify(seam.Listener.Distrust)
	}
}

func (l *outboxLink) ReplicaLags() map[string]time.Duration {
	lags := map[string]time.Duration{}
	for _, ns := range l.namespaces.all() {
		for _, c := range ns.caches.all() {
			if c.ReplicaLag > 0 {
				lags[ns.name] = max(lags[ns.name], c.ReplicaLag)
			}
		}
	}
	return lags
}

func (l *outboxLink) Unused(ctx context.Context, cache string) bool {
	if ns := l.namespaces.find(cache); ns != nil && len(ns.caches.all()) > 0 {
		return false
	}
	op, err := l.run(ctx, queryOp(inUseScript, []string{format.NamesOf(l.cfg.Prefix, cache).Control}))
	return err == nil && slices.Equal(op.Replies, []string{""})
}

func (l *outboxLink) Healthy() bool { return l.transport.Healthy() }

func (l *outboxLink) StoreClosed() bool { return l.closed.Load() }

func (l *outboxLink) CatchUp(ctx context.Context) bool {
	return l.transport.CatchUp(ctx).All()
}

func (l *outboxLink) PostProgress(ctx context.Context, relay int64, text string, ttl time.Duration) error {
	_, err := l.run(ctx, changeOp(progressScript, []string{format.RelayKey(l.cfg.Prefix, relay)}, text, ttl.Milliseconds()))
	return err
}

func (l *outboxLink) ReadProgress(ctx context.Context, relay int64) string {
	l.firstContact.wait(ctx)
	if relay == 0 {
		return ""
	}
	op, _ := l.run(ctx, transport.Op{Command: &transport.Command{Verb: transport.Get, Resend: true}, Key: format.RelayKey(l.cfg.Prefix, relay)})
	return op.Reply
}

func (l *outboxLink) run(ctx context.Context, op transport.Op) (transport.Op, error) {
	ops := []transport.Op{op}
	if err := l.transport.Run(ctx, ops); err != nil {
		return transport.Op{}, err
	}
	if ops[0].Err != nil {
		return transport.Op{}, ops[0].Err
	}
	return ops[0], nil
}

// outboxStats sums up the outboxes that run on the store. It returns nil if there are none.
func (b *backend) outboxStats() *seam.OutboxStats {
	outboxes := b.outboxes.all()
	if len(outboxes) == 0 {
		return nil
	}
	sum := &seam.OutboxStats{HasRelay: true}
	for _, stats := range outboxes {
		s := (*stats)()
		sum.HasRelay, sum.Relaying, sum.Following = sum.HasRelay && s.HasRelay, sum.Relaying || s.Relaying, sum.Following || s.Following
		sum.Backlog, sum.Lag = sum.Backlog+s.Backlog, max(sum.Lag, s.Lag)
		sum.Relayed, sum.BadRows = sum.Relayed+s.Relayed, sum.BadRows+s.BadRows
		sum.UnusedCaches, sum.Problem = append(sum.UnusedCaches, s.UnusedCaches...), cmp.Or(sum.Problem, s.Problem)
	}
	return sum
}
