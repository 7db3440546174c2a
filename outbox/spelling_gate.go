package outbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/collation"
)

// maxGateWait is for a relay that never learns the spellings, as one of an earlier release.
const maxGateWait = 5 * time.Second

// spellingGate holds Sync back after an Install that has found a loose collation. Until Run and the
// relay have looked at the catalog too, a row would not reach its key's other spellings.
type spellingGate struct {
	opened chan struct{}
	open   func()
}

// closeGateIfLoose is called with what Install has found.
func (o *ownWatches) closeGateIfLoose(s schema, sets []triggerSet, layouts []layout) {
	for i, t := range sets {
		if slices.ContainsFunc(t.collect(Watch.itemColumns), func(name string) bool {
			c, _ := s.findColumn(layouts[i], name)
			return c.collation != collation.Exact
		}) {
			opened := make(chan struct{})
			if former := o.gate.Swap(&spellingGate{opened, sync.OnceFunc(func() { close(opened) })}); former != nil {
				former.open() // Its callers go on to the new one.
			}
			return
		}
	}
}

func (o *ownWatches) openGate(gate *spellingGate) {
	o.gate.CompareAndSwap(gate, nil)
	gate.open()
}

func (o *Outbox) awaitSpellings(ctx context.Context) error {
	for gate := o.own.gate.Load(); gate != nil && o.running.Load() && ctx.Err() == nil; gate = o.own.gate.Load() {
		select {
		case <-gate.opened:
		case <-ctx.Done():
		case <-time.After(maxGateWait):
			o.own.openGate(gate)
		}
	}
	return ctx.Err()
}

// tendGate opens the gate after a pass that began behind it, once the relay knows as much.
func (p *process) tendGate(ctx context.Context) {
	switch gate := p.own.gate.Load(); {
	case gate == nil:
	case gate != p.gate:
		p.gate = gate
		p.inspector.lookAgain()
	case p.inspector.passed && p.relayKnowsSpellings(ctx):
		p.syncer.noteRun(p.view())
		p.own.openGate(gate)
	}
}

// relayKnowsSpellings holds without Redis too, since Sync then applies the rows itself.
func (p *process) relayKnowsSpellings(ctx context.Context) bool {
	var known map[string]looseness
	switch {
	case p.relay != nil:
		known = p.relay.loose
	case !p.link.Healthy():
		return true
	default:
		h, _ := p.readHandover(ctx, handoverNote(p.lineage))
		known = h.Loose
	}
	for cache, l := range p.inspector.spellings.loose {
		if l.with(known[cache]) != known[cache] {
			return false
		}
	}
	return true
}
