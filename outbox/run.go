package outbox

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/l2"
)

const (
	// stepPause is the time between the steps of a process that is not the relay. A follower
	// with nothing to do sends one query in each, beside those that inspect the triggers.
	stepPause = 600 * time.Millisecond
	// restAfterResigning gives the other processes the first chance to take over.
	restAfterResigning = 2 * stepPause
)

var errOtherRedis = errors.New("the relay delivers to another Redis, or under another Prefix; give each its own Config.Table")

// Run keeps this process's caches up to date with the outbox, and relays its rows to Redis
// whenever no other process does. Every process that has one of the caches should call it.
// It also counts the store's limiters in the database, so that they can share their budgets without Redis.
//
// It rides out failures of Redis and of the database, which [Outbox.Stats] and the log
// report. It returns nil when ctx ends, or l2.ErrClosed when the store is closed.
func (o *Outbox) Run(ctx context.Context) error {
	if o.store == nil {
		return errors.New("outbox: Run needs a store, and New was given none")
	}
	if o.running.Swap(true) {
		return errors.New("outbox: Run is running already")
	}
	defer o.running.Store(false)

	link := seam.Reveal(o.store).OpenOutboxLink(func() seam.OutboxStats { return seam.OutboxStats(o.Stats()) })
	defer link.Close()
	defer o.countMembers(ctx)()
	now := mono.Now()
	p := &process{Outbox: o, link: link, timing: *seam.Reveal(o), restUntil: now, gate: o.own.gate.Load(), repairer: repairer{nextRepair: now, nextFinish: now}}
	p.clearedFor = map[string]witness{}
	p.inspector = inspector{findings: map[string]finding{}, spellings: newSpellings(), nextPass: now}
	p.follower = follower{link: link, spellings: p.inspector.spellings}
	defer p.repairer.wait()
	defer p.stop(ctx)
	defer o.syncer.noteRun(runsView{})

	for !link.StoreClosed() {
		began, known := mono.Now(), p.history
		pause, err := p.step(ctx)
		if ctx.Err() != nil {
			return nil
		}
		o.syncer.noteRun(p.view())
		o.status.notePosition(known, p.history)
		o.status.setProblem(errors.Join(err, p.guardCaches(ctx)))
		p.tendRepairs(ctx)
		p.tendGate(ctx)
		if !task.Sleep(ctx, pause-mono.Now().Sub(began)) {
			return nil
		}
	}
	return l2.ErrClosed
}

// process is one call of Run. At each step it has one of three roles: it is the relay, it
// listens to the relay through Redis, or it follows the table.
type process struct {
	*Outbox
	link      seam.OutboxLink
	timing    seam.OutboxTiming
	table     *table // Nil until the database has been reached.
	history   history
	inspector inspector
	repairer  repairer
	follower  follower
	lag       lagGauge
	gate      *spellingGate // The latest pass began after this one was closed.

	relay     *relay    // Nil unless this process is the relay.
	restUntil mono.Time // It does not become the relay before then.

	lineage    int64              // The ID of the latest relay, whether or not it holds the lease.
	fed        []string           // The caches that the outbox is known to have had rows for, sorted.
	hidden     bool               // The database shows this process no rows.
	clearedFor map[string]witness // The latest loss of each kind that it found before a term.

	// relayID is the relay that held the lease when the state was last read, or zero. A former
	// relay is not listened to, since a Redis that had stalled may store its progress late.
	relayID int64
	// unheardSteps counts the steps in a row in which that relay and Redis were both
	// well, and Redis lacked the relay's progress.
	unheardSteps int
}

// guardCaches keeps the values that no row may reach from passing for fresh. It returns why.
func (p *process) guardCaches(ctx context.Context) error {
	suspects, problem := p.inspector.verdict()
	untagged, tagProblem := p.checkTags()
	if p.hidden {
		suspects = p.link.Caches()
	}
	p.link.Suspend(append(suspects, untagged...))
	p.status.update(func(stats *Stats) { stats.MissingTriggers = p.inspector.unwatched() })
	p.dropMisspelt(ctx)
	return errors.Join(problem, tagProblem)
}

// step returns how long after its start the next one is due.
func (p *process) step(ctx context.Context) (time.Duration, error) {
	if p.table == nil {
		t, err := p.openTable(ctx, true)
		if err != nil {
			return p.timing.StepPause, err
		}
		p.table, p.follower.table = t, t
	}
	p.follower.closeGap(ctx)
	if p.relay != nil {
		return p.stepAsRelay(ctx)
	}
	if heard, err := p.listen(ctx); heard {
		return p.timing.StepPause, err
	}
	s, _, err := p.readState(ctx)
	if err != nil {
		p.status.update(func(stats *Stats) { stats.HasRelay, stats.Following = false, false })
		return p.timing.StepPause, err
	}
	if s.quirk == quirkFailsWriters {
		p.status.warnOnce("the outbox's connections are SERIALIZABLE, so its reads can make writers' transactions fail",
			slog.String("advice", "give it a *sql.DB whose default_transaction_isolation is read committed"))
	}
	p.lineage = s.relay
	p.follower.notice(ctx, s)
	if holder := s.leaseHolder(); holder != p.relayID {
		p.relayID, p.unheardSteps = holder, 0
		if heard, err := p.listen(ctx); heard {
			return p.timing.StepPause, err
		}
	}
	var leaseErr error
	if !s.hasRelay() && p.link.Healthy() && mono.Now() >= p.restUntil {
		if leaseErr = p.becomeRelay(ctx, s); p.relay != nil {
			return 0, nil
		}
	}
	pause, err := p.stepAsFollower(ctx, s)
	return pause, errors.Join(leaseErr, err)
}

// listen reports whether a relay is at work, and this process hears what it delivers.
func (p *process) listen(ctx context.Context) (heard bool, err error) {
	text, _ := p.link.ReadNote(ctx, p.relayID)
	relay, ok := parseProgress(text)
	if !ok || !p.follower.hear(ctx, relay.delivered) {
		return false, nil
	}
	p.unheardSteps, p.hidden = 0, false
	p.history.hear(relay.witness)
	p.status.update(func(stats *Stats) {
		stats.HasRelay, stats.Following, stats.Backlog, stats.Lag = true, false, relay.backlog, relay.lag
	})
	if p.inspector.needsOwnLook(relay) {
		return true, p.inspect(ctx, inspectEvery)
	}
	p.inspector.forget()
	return true, nil
}

func (p *process) stepAsFollower(ctx context.Context, s state) (time.Duration, error) {
	more, followErr := p.follower.follow(ctx, &s)
	lag, lagErr := p.lag.read(ctx, p.table, s)
	p.status.update(func(stats *Stats) {
		stats.HasRelay, stats.Following, stats.Backlog, stats.Lag = s.hasRelay(), true, s.backlog(), lag
	})
	every := followersInspectEvery
	if p.inspector.troubled() {
		every = inspectEvery
	}
	if err := errors.Join(followErr, lagErr, p.inspect(ctx, every)); err != nil {
		return p.timing.StepPause, err
	}
	if more {
		return 0, nil
	}
	if p.unheardSteps++; !s.hasRelay() || !p.link.Healthy() {
		p.unheardSteps = 0
	}
	// A relay renews its lease only after it has posted its progress.
	if time.Duration(p.unheardSteps)*p.timing.StepPause > 2*leaseTime {
		return p.timing.StepPause, errOtherRedis
	}
	return p.timing.StepPause, nil
}

// becomeRelay sets p.relay, unless another process is quicker.
func (p *process) becomeRelay(ctx context.Context, s state) error {
	id := nextRelayID(s.relay)
	h, err := p.inherit(ctx, id)
	if err == nil && s.gap {
		err = p.clearBeforeTerm(ctx, "rows were deleted before any relay had delivered them", witness{Position: s.settled})
	}
	if err != nil {
		return err
	}
	taken, err := p.table.takeLease(ctx, s, id)
	if taken {
		p.relay, p.lineage = newRelay(p, id, s, h), id
		p.inspector.lookAgain()
		p.status.logger.Info("tiercache: this process is now the outbox's relay")
		p.status.update(func(stats *Stats) { stats.HasRelay, stats.Relaying, stats.Following = true, true, false })
	}
	return err
}

func (p *process) stepAsRelay(ctx context.Context) (time.Duration, error) {
	more, err := p.relay.round(ctx)
	if err == nil {
		err = p.inspect(ctx, inspectEvery)
	}
	switch {
	case ctx.Err() != nil:
		return 0, nil
	case errors.Is(err, errDeposed), errors.Is(err, errUndelivered), errors.Is(err, errOtherServer), errors.Is(err, errPruned):
		p.status.logger.Info("tiercache: this process is no longer the outbox's relay", "cause", err)
		p.restUntil = mono.Now().Add(restAfterResigning)
		p.stop(ctx)
		return 0, nil
	case err != nil:
		p.status.update(func(stats *Stats) { stats.HasRelay, stats.Relaying = false, false }) // Its lease may run out.
		return p.timing.StepPause, err
	}
	p.status.update(func(stats *Stats) { stats.HasRelay, stats.Relaying = true, true })
	if more {
		return 0, nil
	}
	return relayPause, nil
}

// stop gives up this process's role.
func (p *process) stop(ctx context.Context) {
	if p.relay != nil {
		p.relay.resign(ctx)
		p.relay = nil
	}
	p.status.update(func(stats *Stats) {
		stats.HasRelay, stats.Relaying, stats.Following, stats.UnusedCaches = false, false, false, nil
	})
}
