package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// witness is the newest row that a process knows of. A database loses commits only from the
// end, so if it still has that row, it has every earlier commit. Its position is not enough
// to tell, since new rows soon get the same ones.
type witness struct {
	Position  int64
	WrittenAt int64 // Zero if it is not known.
}

// isLostIn reports whether s, which was read with w, lacks the row.
func (w witness) isLostIn(s state) bool {
	deleted := s.witnessed == 0 && w.Position <= s.settled
	return s.last < w.Position || (w.WrittenAt != 0 && s.witnessed != w.WrittenAt && !deleted)
}

// history notices that the database has lost commits, as it may in a failover, a crash or a
// restore. No row says which values were loaded from those.
type history struct {
	witness
	servers []int64 // The latest few that have answered. Several may take turns behind one address.
	// vouched is the time up to which the witness stands for every commit. A later one may have
	// been loaded into a cache, and then lost, before any process saw its row.
	vouched  mono.Time
	lastRead mono.Time
}

// verdict is what has become of the commits that a process knew of.
type verdict int

const (
	intact   verdict = iota
	doubtful         // They are there, but another server has answered, which may lack later ones.
	lost
)

// judge takes in a state whose reading began at that time. It also returns what h was before.
func (h *history) judge(s state, at mono.Time) (v verdict, former history) {
	const remembered = 8
	former = *h
	if !slices.Contains(h.servers, s.server) {
		if len(h.servers) > 0 {
			v = doubtful
		}
		h.servers = append(h.servers[max(len(h.servers)-remembered, 0):], s.server)
	}
	if h.isLostIn(s) {
		v = lost
	}
	if v == lost || s.last != h.Position || s.lastWrittenAt != 0 {
		h.witness = witness{s.last, s.lastWrittenAt}
	}
	// The rows that were committed before the last reading have been numbered since.
	h.vouched, h.lastRead = h.lastRead, at
	if v != intact || len(former.servers) == 0 {
		h.vouched = at
	}
	return v, former
}

// hear takes the witness of a relay, whose progress may be as old as that lasts.
func (h *history) hear(w witness) {
	if w.Position >= h.Position {
		at := max(h.vouched, mono.Now().Add(-progressTTL-2*relayPause))
		h.witness, h.vouched, h.lastRead = w, at, at
	}
}

// readState reads the state, and first of all ends the values that may come from lost commits.
func (p *process) readState(ctx context.Context) (state, verdict, error) {
	p.table.scanner.pollEvery, p.table.scanner.leastRest = stepPause, p.timing.SweepRest
	if p.relay != nil {
		p.table.scanner.pollEvery = relayPause
	}
	at := mono.Now()
	s, err := p.table.readState(ctx, p.history.witness)
	p.hidden = errors.Is(err, errHidden) || (p.hidden && err != nil)
	if err != nil {
		return s, intact, err
	}
	v, former := p.history.judge(s, at)
	switch v {
	case intact:
		return s, v, nil
	case doubtful:
		p.status.logger.Info("tiercache: the outbox's database has restarted or failed over, so what was loaded just before is invalidated")
		if from := p.link.RedisTime(former.vouched); p.relay != nil && from != 0 {
			_ = p.link.Doubt(ctx, p.everyCache(), from) // The next relay does so too, but may take seconds to begin.
		}
		p.link.Distrust()
		p.follower.rewind(min(p.follower.seen, former.Position))
	case lost:
		p.clearEverything(ctx, "its database has lost commits")
		p.link.ReleaseAll()
		p.follower.rewind(s.last)
	}
	p.table.scanner = scanner{}
	return s, v, nil
}

// endDoubted ends what any process has loaded just before the database changed its server. That
// process may have died since, or may run no outbox, and so cannot do that for itself.
func (r *relay) endDoubted(ctx context.Context, _ *state) (more bool, err error) {
	if r.doubtFrom == 0 || !r.inspector.passed {
		return false, nil
	}
	if err := r.link.Doubt(ctx, r.everyCache(), r.doubtFrom); err != nil {
		return false, fmt.Errorf("%w: %w", errUndelivered, err)
	}
	r.doubtFrom = 0
	return false, nil
}
