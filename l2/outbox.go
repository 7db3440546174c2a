package l2

import (
	"cmp"
	"context"
	"slices"
	"strings"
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
	suspended  map[string]*outboxHolds // Each holds a Clear, which no position releases.
}

func (s *store) OpenOutboxLink(stats func() seam.OutboxStats) seam.OutboxLink {
	l := &outboxLink{backend: s.backend, namespaces: s.namespaces, stats: stats, holds: map[*namespace]*outboxHolds{}}
	l.suspended = map[string]*outboxHolds{}
	l.outboxes.add(l)
	return l
}

func (l *outboxLink) Close() {
	l.outboxes.remove(l)
	l.Suspend(nil)
	l.ReleaseAll()
}

func (l *outboxLink) ReleaseAll() {
	for ns, holds := range l.holds {
		ns.holds.remove(holds)
		ns.requestControlRead()
	}
	clear(l.holds)
}

func (l *outboxLink) Send(ctx context.Context, cache string, change seam.Change) error {
	return l.namespaces.write(ctx, cache, change)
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

func (l *outboxLink) Suspend(caches []string) {
	for cache, holds := range l.suspended {
		if !slices.Contains(caches, cache) {
			// Any Release covers position 0, so this hold ends once the mirror has the relay's Clear.
			ns := l.namespaces.find(cache)
			l.Follow(cache, seam.Change{All: true}, 0)
			l.holds[ns].awaitMirror(ns)
			ns.holds.remove(holds)
			delete(l.suspended, cache)
		}
	}
	for _, cache := range caches {
		ns := l.namespaces.find(cache)
		if ns == nil {
			continue
		}
		if l.suspended[cache] == nil {
			l.suspended[cache] = new(outboxHolds)
			l.suspended[cache].Add([]journal.Item{journal.ClearItem}, 0, 1)
			ns.holds.add(l.suspended[cache])
		}
		ns.caches.notify(seam.Listener.Distrust)
	}
}

func (l *outboxLink) Classify(cache string, classes seam.Classes, anyKey bool) {
	if ns, err := l.namespaces.getOrCreate(cache); err == nil {
		ns.classes.Store(&classes)
		if anyKey || slices.ContainsFunc(ns.caches.all(), func(c *attachedCache) bool { return c.FreeText }) {
			ns.caches.notify(seam.Listener.Distrust)
		}
	}
}

func (l *outboxLink) Caches() (names []string) {
	for _, ns := range l.namespaces.all() {
		if len(ns.caches.all()) > 0 {
			names = append(names, ns.name)
		}
	}
	return names
}

func (l *outboxLink) Untagged(cache string) bool {
	ns := l.namespaces.find(cache)
	return ns != nil && slices.ContainsFunc(ns.caches.all(), func(c *attachedCache) bool { return !c.Tagged })
}

// Masters uses this process's own name for a server that gives none.
func (l *outboxLink) Masters() string {
	var names []string
	for _, n := range l.transport.Nodes() {
		server := n.Incarnation()
		if server == nil {
			return ""
		}
		names = append(names, cmp.Or(server.Info().RunID, server.ID)+server.Info().Stream)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func (l *outboxLink) Unused(ctx context.Context, cache string) bool {
	if ns := l.namespaces.find(cache); ns != nil && len(ns.caches.all()) > 0 {
		return false
	}
	op, err := l.transport.RunOne(ctx, queryOp(inUseScript, []string{format.NamesOf(l.cfg.Prefix, cache).Control}))
	return err == nil && slices.Equal(op.Replies, []string{""})
}

func (l *outboxLink) Healthy() bool { return l.transport.Healthy() }

func (l *outboxLink) Epoch() uint64 { return l.transport.Epoch() }

func (l *outboxLink) StoreClosed() bool { return l.closed.Load() }

func (l *outboxLink) CatchUp(ctx context.Context) bool {
	return l.transport.CatchUp(ctx).All()
}

func (l *outboxLink) PostNote(ctx context.Context, id int64, text string, ttl time.Duration) error {
	_, err := l.transport.RunOne(ctx, changeOp(progressScript, []string{format.RelayKey(l.cfg.Prefix, id)}, text, ttl.Milliseconds()))
	return err
}

func (l *outboxLink) ReadNote(ctx context.Context, id int64) (string, error) {
	l.firstContact.wait(ctx)
	if id == 0 {
		return "", nil
	}
	op, err := l.transport.RunOne(ctx, transport.Op{Command: &transport.Command{Verb: transport.Get, Resend: true}, Key: format.RelayKey(l.cfg.Prefix, id)})
	return op.Reply, err
}
