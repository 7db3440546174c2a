package l2

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/redis/journal"
	"github.com/tiercache/tiercache/internal/redis/transport"
)

// backlog is items of one namespace that are to be sent.
type backlog struct {
	ns    *namespace
	items []journal.Pending
}

// deliver sends items, at most a round trip's worth, and takes those that Redis
// acknowledges out of the journal. It reports whether all were acknowledged.
func (ns *namespace) deliver(ctx context.Context, items []journal.Pending) bool {
	return ns.deliverTogether(ctx, []backlog{{ns, items}})
}

// deliverTogether is deliver for several namespaces in one round trip. A second
// one follows with the announcements that scripts could not make.
func (b *backend) deliverTogether(ctx context.Context, list []backlog) bool {
	var ops []transport.Op
	for _, own := range list {
		ops = own.ns.appendDeliveryOps(ops, own.items)
	}
	if b.transport.Run(ctx, ops) != nil {
		return false
	}
	all := true
	var unannounced []backlog
	for _, own := range list {
		left, ok := own.ns.settleDelivery(own.items, ops[:len(own.items)])
		ops, all = ops[len(own.items):], all && ok
		if len(left) > 0 {
			unannounced = append(unannounced, backlog{own.ns, left})
		}
	}
	return (len(unannounced) == 0 || b.deliverTogether(ctx, unannounced)) && all
}

// appendDeliveryOps appends an op for each item, in order.
func (ns *namespace) appendDeliveryOps(ops []transport.Op, items []journal.Pending) []transport.Op {
	ops = slices.Grow(ops, len(items))
	announcer := announcer{ns: ns}
	for _, p := range items {
		switch {
		case p.Effect != nil:
			ops = append(ops, announcer.op(p))
		case p.Kind == journal.Drop:
			ops = append(ops, transport.Op{Command: ns.commands.drop, Key: ns.entryKey(p.Text), Announce: ns.commands.keyChanged})
		case p.Kind == journal.Add:
			ops = append(ops, ns.addToFilterOp(p.Text))
		default:
			ops = append(ops, ns.changeControlOp(p.Item))
		}
	}
	return ops
}

func (ns *namespace) addToFilterOp(key string) transport.Op {
	return transport.Op{Command: ns.commands.addToFilter, Key: ns.keyNames.Filter, Arg: key}
}

// settleDelivery takes the outcome of the ops for items. It returns the items that
// a script has applied but could not announce, and whether all others were delivered.
func (ns *namespace) settleDelivery(items []journal.Pending, ops []transport.Op) (unannounced []journal.Pending, ok bool) {
	ok = true
	for i, p := range items {
		op := &ops[i]
		switch {
		case p.Effect != nil && op.Incarnation != nil && historyOf(op.Incarnation) != p.Effect.On:
			ns.journal.SetEffect(p, nil)
			ok = false
		case p.Effect == nil && op.Unannounced:
			ns.journal.SetEffect(p, &journal.Effect{On: historyOf(op.Incarnation)})
			ok = false
		case scriptCouldNotPublish(p, op):
			unannounced = append(unannounced, ns.journal.SetEffect(p, effectOfScript(p, op)))
		default:
			ok = ns.acknowledge(p, op) && ok
		}
	}
	return unannounced, ok
}

// acknowledge reports whether op has delivered p. If so, it moves the item from
// the journal to the history of the server that answered. The history comes
// first, so that a failover always finds the item in one of the two.
func (ns *namespace) acknowledge(p journal.Pending, op *transport.Op) bool {
	if op.Err != nil || !ns.recordForFailover(p.Item, op.Incarnation) {
		return false
	}
	if ns.journal.Remove(p) && p.Kind == journal.Clear {
		ns.requestControlRead() // The caches were not listening while the Clear waited.
	}
	return true
}

// recordForFailover notes that a server has acknowledged item. It reports false
// if that server has been replaced meanwhile, so that its word does not count.
func (ns *namespace) recordForFailover(item journal.Item, by *transport.Incarnation) bool {
	return historyOf(by).Record(ns.journal, item)
}

// boundJournal turns an overfull journal into one Clear. It is called only when
// writes have had to stay there, so a large write to a healthy Redis clears nothing.
func (ns *namespace) boundJournal() {
	if ns.journal.Collapse(ns.cfg.MaxJournal, !ns.transport.TakesWrites()) {
		ns.cfg.Logger.Warn("tiercache: journal is full; the cache will be cleared when Redis is back", "cache", ns.name, "limit", ns.cfg.MaxJournal)
	}
}
