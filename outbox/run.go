package outbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/base/task"
	"github.com/tiercache/tiercache/l2"
)

const (
	// stepPause is the time between the steps of a process that is not the relay. A follower
	// with nothing to do sends one query in each.
	stepPause = 600 * time.Millisecond
	// restAfterResigning gives the other processes the first chance to take over.
	restAfterResigning = 2 * stepPause
)

var errOtherRedis = errors.New("the relay delivers to another Redis, or under another Prefix; give each its own Config.Table")

// Run keeps this process's caches up to date with the outbox, and relays its rows to Redis
// whenever no other process does. Every process that has one of the caches should call it.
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
	p := &process{Outbox: o, link: link, timing: *seam.Reveal(o), restUntil: mono.Now()}
	p.follower = follower{table: o.table, link: link, replicaLags: p.replicaLags}
	defer p.stop(ctx)

	for !link.StoreClosed() {
		began := mono.Now()
		pause, err := p.step(ctx)
		if ctx.Err() != nil {
			return nil
		}
		o.status.setProblem(err)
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
	link     seam.OutboxLink
	timing   seam.OutboxTiming
	follower follower
	lag      lagGauge

	relay     *relay    // Nil unless this process is the relay.
	restUntil mono.Time // It does not become the relay before then.

	// relayID is the relay that held the lease when the state was last read, or zero. A former
	// relay is not listened to, since a Redis that had stalled may store its progress late.
	relayID int64
	// unheardSteps counts the steps in a row in which that relay and Redis were both
	// well, and Redis lacked the relay's progress.
	unheardSteps int
}

func (p *process) replicaLags() replicaLags {
	return replicaLags{p.cfg.ReplicaLag, p.link.ReplicaLags()}
}

// step returns how long after its start the next one is due.
func (p *process) step(ctx context.Context) (time.Duration, error) {
	if p.relay != nil {
		return p.stepAsRelay(ctx)
	}
	if p.listen(ctx) {
		return p.timing.StepPause, nil
	}
	s, err := p.table.readState(ctx)
	if err != nil {
		p.status.update(func(stats *Stats) { stats.HasRelay, stats.Following = false, false })
		return p.timing.StepPause, err
	}
	if s.failsWriters {
		p.status.warnOfIsolation()
	}
	p.follower.notice(s)
	if holder := s.leaseHolder(); holder != p.relayID {
		p.relayID, p.unheardSteps = holder, 0
		if s.hasRelay() && p.listen(ctx) {
			return p.timing.StepPause, nil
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
func (p *process) listen(ctx context.Context) bool {
	relay, ok := parseProgress(p.link.ReadProgress(ctx, p.relayID))
	if !ok || !p.follower.hear(ctx, relay.delivered) {
		return false
	}
	p.unheardSteps = 0
	p.status.update(func(stats *Stats) {
		stats.HasRelay, stats.Following, stats.Backlog, stats.Lag = true, false, relay.backlog, relay.lag
	})
	return true
}

func (p *process) stepAsFollower(ctx context.Context, s state) (time.Duration, error) {
	more, followErr := p.follower.follow(ctx, &s)
	lag, lagErr := p.lag.read(ctx, p.table, s)
	p.status.update(func(stats *Stats) {
		stats.HasRelay, stats.Following, stats.Backlog, stats.Lag = s.hasRelay(), true, s.backlog(), lag
	})
	if err := errors.Join(followErr, lagErr); err != nil {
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
	id := rand.Int64()
	taken, err := p.table.takeLease(ctx, s, id)
	if taken {
		p.relay = newRelay(p, id, s)
		p.status.logger.Info("tiercache: this process is now the outbox's relay")
		p.status.update(func(stats *Stats) { stats.HasRelay, stats.Relaying, stats.Following = true, true, false })
	}
	return err
}

func (p *process) stepAsRelay(ctx context.Context) (time.Duration, error) {
	more, err := p.relay.round(ctx)
	switch {
	case ctx.Err() != nil:
		return 0, nil
	case errors.Is(err, errDeposed), errors.Is(err, errUndelivered):
		p.status.logger.Info("tiercache: this process is no longer the outbox's relay", "cause", err)
		p.restUntil = mono.Now().Add(restAfterResigning)
		p.stop(ctx)
		return 0, nil
	case err != nil:
		p.status.update(func(stats *Stats) { stats.HasRelay = false })
		return p.timing.StepPause, err
	}
	p.status.update(func(stats *Stats) { stats.HasRelay = true })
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
