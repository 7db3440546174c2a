package l2

import (
	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/format"
	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// events passes what the transport reports to the namespaces and the failover
// log. It implements transport.Events.
type events struct {
	*backend
	namespaces *registry
}

// Message applies a message from the feed.
func (e events) Message(payload string) {
	m, err := format.ParseMessage(payload)
	if err != nil {
		// It may be an invalidation from a later release, so it counts as one
		// that was missed.
		e.problems.note("", err)
		e.transport.ReportGap()
		for _, ns := range e.namespaces.all() {
			ns.requestControlRead()
		}
		return
	}
	if m.Cache == format.NoCache {
		e.hearBroadcast(m.Keys)
		return
	}
	ns := e.namespaces.find(m.Cache)
	if ns == nil {
		return
	}
	switch m.Topic {
	case format.TopicKeys:
		// This store's own caches were told when the write began. Telling them
		// again would drop the value that a Set has just put in L1.
		if m.Origin != e.origin {
			ns.caches.apply(seam.Change{Keys: m.Keys})
		}
	case format.TopicAdded:
		ns.caches.notify(func(l seam.Listener) { l.AddToFilter(m.Added) })
	case format.TopicGeneration:
		ns.mirror.merge(m.Generations, ns.caches.apply)
		// Without tags, it tells of a Clear, a restart or a failover, each of
		// which removes the shared filter.
		if len(m.Generations.Tags) == 0 {
			ns.requestControlRead()
		}
	case format.TopicFilter:
		if m.Origin != e.origin {
			ns.filterNews.Store(new(mono.Now()))
		}
		ns.requestControlRead()
	}
}

// EpochBegan has every cache check its copies against Redis again.
func (e events) EpochBegan() {
	for _, ns := range e.namespaces.all() {
		ns.mirror.confirm(ns.mirror.latest.Load()) // The server may have changed.
		ns.caches.notify(seam.Listener.Distrust)
	}
}

// MayHaveRecovered has controlSync and redelivery try again now. Reading the control keys also
// calls Listener.ControlRead, which is how a cache learns that it is listening.
func (e events) MayHaveRecovered() {
	e.syncNow.Raise()
	e.deliverNow.Raise()
}

// AllNodesTried releases the calls that wait for a first contact.
func (e events) AllNodesTried() {
	e.firstContact.markDone()
	e.MayHaveRecovered()
}

// NewHistory gives each incarnation the history that historyOf returns.
func (events) NewHistory() transport.History { return new(journal.History) }

func historyOf(inc *transport.Incarnation) *journal.History { return inc.History.(*journal.History) }

// IncarnationChanged keeps what the former master acknowledged. If the new one
// may be a promoted replica, it puts what that may lack back in the journals.
func (e events) IncarnationChanged(ended, next *transport.Incarnation) {
	if ended != nil {
		e.failovers.Keep(historyOf(ended))
	}
	if next != nil {
		if stream, offset, ok := next.ForkFrom(ended); ok {
			e.failovers.Replay(journal.Promotion{Stream: stream, ForkOffset: offset})
		}
	}
	e.failovers.ReplayIfFull()
}

// Problem logs err, and shows it in the statistics.
func (e events) Problem(node string, err error) { e.problems.note(node, err) }
