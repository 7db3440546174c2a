package l2

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// Reading a control key runs a long script, and a process may have a thousand caches that
// nobody uses. Their keys get only a glance, which shows whether the last read still holds.

const (
	// idleReadEvery is how often an idle cache's key is read all the same. That renews it.
	idleReadEvery = time.Minute
	// glancesPerTrip keeps one script from holding up Redis for long.
	glancesPerTrip = 250
)

var glanceCommand = &transport.Command{
	Verb: transport.Eval, Script: glanceScript, Resend: true, Decode: transport.OneReplyEach,
	Args: func([]*transport.Op, *transport.Incarnation) []any { return nil },
}

// glanceReply returns what glance.lua says of a control key that has not changed since a read.
func glanceReply(latest int64, doubts string) string {
	return "1 " + strconv.FormatInt(latest, 10) + " " + doubts
}

// noteUse says that the cache is not idle.
func (c *controlState) noteUse() {
	if !c.used.Load() { // Readers on all cores come here.
		c.used.Store(true)
	}
}

// isIdle reports whether a glance may stand in for a read.
func (ns *namespace) isIdle(read controlRead) bool {
	v, c := ns.view.Load(), &ns.control
	return !c.used.Load() && !c.hasFilter.Load() && !c.readWanted.Load() &&
		ns.mirrorIsExact() && v.epoch == read.epoch && slices.Equal(v.incarnations, read.incarnations) &&
		v.latest == ns.mirror.latest.Load() && read.at.Sub(v.readInFullAt) < idleReadEvery
}

// glanceAtIdle renews the views of the idle namespaces whose keys have not changed, and returns the others.
func (s controlSync) glanceAtIdle(ctx context.Context, namespaces []*namespace) (toRead []*namespace) {
	for chunk := range slices.Chunk(namespaces, glancesPerTrip) {
		read := s.beginRead()
		var idle []*namespace
		var ops []transport.Op
		for _, ns := range chunk {
			if len(ns.caches.all()) > 0 && ns.isIdle(read) {
				idle, ops = append(idle, ns), append(ops, transport.Op{Command: glanceCommand, Key: ns.keyNames.Control})
			} else {
				toRead = append(toRead, ns)
			}
		}
		if s.transport.Run(ctx, ops) != nil { // The store is closing.
			return nil
		}
		for i, ns := range idle {
			if !ns.renewView(&ops[i], read.at) {
				toRead = append(toRead, ns)
			}
		}
	}
	return toRead
}

// renewView reports whether a glance has confirmed the view.
func (ns *namespace) renewView(op *transport.Op, at mono.Time) bool {
	v := *ns.view.Load()
	if op.Err != nil || op.Node != v.node || !slices.Contains(v.incarnations, op.Incarnation) || op.Reply != v.glanceReply {
		return false
	}
	v.at = at
	ns.view.Store(&v)
	ns.caches.notify(seam.Listener.ControlRead)
	return true
}
