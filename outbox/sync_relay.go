package outbox

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/task"
)

const (
	// relayPatience is how long Sync waits for a relay that says nothing. One that is at work says
	// so after each lifeSignEvery.
	relayPatience = 400 * time.Millisecond
	lifeSignEvery = relayPatience / 4
	// maxAsks is the most requests in one round. A process has one at a time, and repeats it.
	maxAsks = 10_000
	// maxSentRows is the most rows that the relay remembers Sync to have sent. It believes that for
	// sentRowsLast, since a row that it had passed already stays on the list, and IDs may come again.
	maxSentRows  = 4 * pageRows
	sentRowsLast = 5 * time.Second
)

// The kinds of message, which docs/internals/format.md describes.
const (
	messageAsk    = "ask"
	messageDone   = "done"
	messageFailed = "failed"
	messageBusy   = "busy"
)

func message(kind string, relay int64, ask uint64) string {
	return fmt.Sprintf("%s %d %d", kind, relay, ask)
}

// syncPeers is what a syncer knows of Run and of the relay.
type syncPeers struct {
	run  runsView
	term int64 // The ID under which this process is the relay, or last was.
	// sentRows says, by ID, when Sync delivered the rows that the relay has yet to reach in this term.
	sentRows  map[int64]mono.Time
	sentLoose map[string]looseness // The spellings in which they were delivered.

	relay int64 // The relay's ID, by the latest word of Run or of the database. Zero if there is none.
	// silent is a relay that has let a request go unanswered. It is dead, or of a release
	// without Sync. It is still asked, but not waited for until it speaks.
	silent int64

	ask     uint64      // The request that is being waited for,
	reply   string      // and the kind of the relay's most telling message since.
	changed task.Signal // It may be waited for without the lock.
}

// runsView is what Run tells the syncer after each step. It is zero while Run is not running.
type runsView struct {
	running, relaying bool
	relay             int64
	followed          cursor
	epoch             uint64                // See follower. It is zero until Run has read the table.
	loose             map[string]looseness  // It is never changed,
	typed             map[string]typedItems // and nor is this.
}

func (p *process) view() runsView {
	w := p.history.witness
	v := runsView{running: true, relay: p.relayID, epoch: p.follower.epoch, followed: cursor{position: min(p.follower.seen, w.Position), witness: w}}
	var relays map[string]looseness
	if p.relay != nil {
		v.relaying, v.relay, relays = true, p.relay.id, p.relay.loose
	}
	v.loose = loosest(p.inspector.spellings.loose, relays)
	v.typed = maps.Clone(p.inspector.spellings.typed)
	return v
}

func (s *syncer) runsView() runsView {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers.run
}

func (s *syncer) noteRun(v runsView) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.peers
	if v.relay != p.run.relay {
		p.relay, p.sentRows = v.relay, nil
		p.changed.Raise()
	}
	if p.run = v; v.relaying {
		p.term = v.relay
		s.startLocked()
	}
}

// takeRunsCursor returns how far Run has told the caches, once for each of its steps.
func (s *syncer) takeRunsCursor() (c cursor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, s.peers.run.followed = s.peers.run.followed, cursor{}
	return c
}

// noteRelay takes in who holds the lease, and reports whether that is a relay yet to be asked.
func (s *syncer) noteRelay(id int64) (isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isNew, s.peers.relay = id != 0 && id != s.peers.relay, id
	return isNew
}

func (s *syncer) awaitsElection() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers.run.running && s.peers.relay == 0
}

// hear takes a message of any process's syncer, which may be for another outbox.
func (s *syncer) hear(text string) {
	var kind string
	var relay int64
	var ask uint64
	if _, err := fmt.Sscan(text, &kind, &relay, &ask); err != nil || relay == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := &s.peers; {
	case kind == messageAsk:
		if relay == p.term && s.working {
			if r := s.nextLocked(); len(r.asks) < maxAsks {
				r.asks = append(r.asks, ask)
			}
		}
	case relay != p.relay:
	case ask == p.ask && (kind == messageDone || kind == messageFailed):
		p.silent, p.reply = 0, kind
		p.changed.Raise()
	case p.reply == "":
		p.silent, p.reply = 0, messageBusy
	default:
		p.silent = 0
	}
}

// askOutcome is how a request to the relay has ended.
type askOutcome int

const (
	relayDelivered askOutcome = iota
	relayBusy                 // Ask again.
	relayAbsent               // This process has to deliver the rows.
	redisFailed
)

// askRelay has the relay's process make a round. It waits for relayPatience at most.
func (w *syncWorker) askRelay(ctx context.Context) askOutcome {
	relay, ask, isSilent := w.beginAsk()
	switch {
	case relay == 0:
		return relayAbsent
	case !w.link.Broadcast(ctx, message(messageAsk, relay, ask)):
		return redisFailed
	case isSilent:
		return relayAbsent
	}
	waiting, cancel := context.WithTimeout(ctx, relayPatience)
	defer cancel()
	for {
		inTime := w.peers.changed.Wait(waiting, relayPatience)
		if outcome, ended := w.outcomeOfAsk(relay, !inTime); ended {
			return outcome
		}
	}
}

// beginAsk returns no relay if this process is the one. Within a round it keeps one number
// for the request, so an answer counts however late it comes.
func (s *syncer) beginAsk() (relay int64, ask uint64, isSilent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.peers
	if p.run.relaying || p.relay == p.term {
		return 0, 0, false
	}
	if p.reply != messageDone {
		p.reply = ""
	}
	return p.relay, p.ask, p.relay == p.silent
}

// newAsk begins a round, for which no earlier answer will do.
func (s *syncer) newAsk() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peers.ask, s.peers.reply = rand.Uint64()|1, ""
}

func (s *syncer) outcomeOfAsk(relay int64, timedOut bool) (_ askOutcome, ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := &s.peers; {
	case p.reply == messageDone:
		return relayDelivered, true
	case p.reply == messageFailed:
		return relayAbsent, true
	case p.relay != relay || (timedOut && p.reply == messageBusy):
		return relayBusy, true
	case timedOut:
		p.silent = relay
	}
	return relayAbsent, timedOut
}

// answer tells other processes how the round has ended. A process that is no longer the relay
// says that it has failed, so that they look for the one that is. So does one whose lease has run
// out, since it may be reading a former primary.
func (w *syncWorker) answer(ctx context.Context, asks []uint64, delivered bool) {
	if len(asks) == 0 {
		return
	}
	kind := messageFailed
	term, relaying := w.currentTerm()
	if delivered && relaying && w.leaseHolder == term {
		kind = messageDone
	}
	w.link.Broadcast(ctx, mapped(asks, func(ask uint64) string { return message(kind, term, ask) })...)
}

// signalLife keeps other processes waiting through a long round of the relay's, until stop is called.
func (w *syncWorker) signalLife(ctx context.Context) (stop func()) {
	term, relaying := w.currentTerm()
	if !relaying {
		return func() {}
	}
	var signalling sync.WaitGroup
	round, cancel := context.WithCancel(ctx)
	signalling.Go(func() {
		for task.Sleep(round, lifeSignEvery) {
			w.link.Broadcast(round, message(messageBusy, term, 0))
		}
	})
	return func() {
		cancel()
		signalling.Wait()
	}
}

func (s *syncer) currentTerm() (id int64, relaying bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers.term, s.peers.run.relaying
}

// noteSent spares the relay rows that Redis has acknowledged, each of which would cost a second
// load. They went through the relay's own store, which guards them against a failover.
func (s *syncer) noteSent(b batch, loose map[string]looseness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.peers
	if !p.run.relaying || b.state.relay != p.term {
		return
	}
	if p.sentRows == nil || len(p.sentRows)+len(b.rows) > maxSentRows || !maps.Equal(loose, p.sentLoose) {
		p.sentRows, p.sentLoose = map[int64]mono.Time{}, loose
	}
	now := mono.Now()
	for _, r := range b.rows {
		p.sentRows[r.id] = now
	}
}

// unsent returns those of a relay's rows that Sync has not delivered in its term.
func (s *syncer) unsent(by *relay, rows []row) []row {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.peers
	if by.id != p.term || len(p.sentRows) == 0 || !maps.Equal(p.sentLoose, loosest(p.sentLoose, by.loose)) {
		return rows
	}
	now := mono.Now()
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		at, sent := p.sentRows[r.id]
		delete(p.sentRows, r.id)
		return sent && now.Sub(at) < sentRowsLast
	})
}
