package l2

import (
	"slices"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/redis/journal"
)

// outboxHolds is what one outbox holds back in one namespace.
type outboxHolds struct {
	journal.Holds
	// Redis was known at deliveredAt to have the rows up to delivered. Their holds end only
	// when the control key has been read since, so that the mirror has their tags.
	delivered   int64
	deliveredAt mono.Time
}

// release ends the holds that it can, and notes position for a later call.
func (h *outboxHolds) release(ns *namespace, position int64) {
	if h.Empty() {
		return
	}
	view := ns.view.Load()
	mirrorIsNewer := view != nil && view.at > h.deliveredAt
	if !mirrorIsNewer && len(ns.caches.all()) > 0 {
		return
	}
	h.Release(h.delivered)
	h.delivered = position
	h.awaitMirror(ns) // That read also tells the caches that a held Clear has ended.
}

// awaitMirror keeps every hold until the control key has been read again.
func (h *outboxHolds) awaitMirror(ns *namespace) {
	h.deliveredAt = mono.Now()
	ns.requestControlRead()
}

// held reports whether an outbox has a write of item that Redis may lack.
func (ns *namespace) held(item journal.Item) bool {
	return slices.ContainsFunc(ns.holds.all(), func(h *outboxHolds) bool { return h.Covers(item) })
}

func (ns *namespace) anyTagHeld(tags []uint64) bool {
	for _, h := range ns.holds.all() {
		if !h.Empty() && slices.ContainsFunc(tags, func(tag uint64) bool { return h.Covers(tagItem(tag)) }) {
			return true
		}
	}
	return false
}

func (ns *namespace) holdsAnything() bool {
	return slices.ContainsFunc(ns.holds.all(), func(h *outboxHolds) bool { return !h.Empty() })
}
