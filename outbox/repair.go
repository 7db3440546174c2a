package outbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// repairEvery is the least time between failed repairs in the whole fleet. Each may hold up
	// a table's writers for a second.
	repairEvery = 10 * time.Second
	// maxFinishPause is the longest time between two tries at what Install left undone. The pauses
	// grow, since an account that lacks a privilege never succeeds.
	maxFinishPause = 10 * time.Minute
)

// repairer changes the schema for Run, one change at a time. It does so beside Run's steps, since
// it waits for locks, and meanwhile rows must be relayed and suspect copies kept from being fresh.
type repairer struct {
	set  string      // The set that the running change is for, if any.
	done chan func() // It is nil unless a change is running, and then gets what Run is to do next.

	nextRepair, nextFinish mono.Time
	finishPause            time.Duration
}

// startRepair runs change, and later has Run call then with its outcome.
func (p *process) startRepair(ctx context.Context, set string, change func(context.Context, editor) error, then func(error)) {
	done := make(chan func(), 1)
	p.repairer.set, p.repairer.done = set, done
	go func() {
		ctx, cancel := context.WithTimeout(ctx, repairEvery)
		defer cancel()
		err := p.changeSchema(ctx, func(e editor) error { return change(ctx, e) })
		done <- func() { then(err) }
	}()
}

// tendRepairs takes in a change that has ended, and goes on with what Install left undone.
func (p *process) tendRepairs(ctx context.Context) {
	select {
	case then := <-p.repairer.done:
		p.repairer.set, p.repairer.done = "", nil
		then()
	default:
	}
	if p.repairer.done == nil && mono.Now() >= p.repairer.nextFinish && p.own.unfinished.Swap(false) {
		p.startRepair(ctx, "", finishInstall, p.noteFinish)
	}
}

// wait returns once no change is running.
func (r *repairer) wait() {
	if r.done != nil {
		<-r.done
	}
}

func (r *repairer) isReady() bool { return r.done == nil && mono.Now() >= r.nextRepair }

func (p *process) noteFailedRepair(message, table string, err error) {
	p.repairer.nextRepair = mono.Now().Add(repairEvery + rand.N(repairEvery))
	p.status.logger.Warn("tiercache: "+message, slog.String("table", table), slog.Any("cause", err))
}

// repair makes a set's triggers again if that was ripe. It reports whether it is ripe now.
func (p *process) repair(ctx context.Context, t triggerSet, l layout, wasRipe bool) (ripe bool) {
	if !p.repairer.isReady() {
		return wasRipe
	}
	brief, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	if quiet, _ := queryOne[bool](brief, p.table.client, p.table.quietQuery(t.table)); !quiet || !wasRipe {
		return quiet
	}
	note := repairNote(p.lineage)
	if taken, _ := p.link.ReadNote(ctx, note); taken != "" {
		return true
	}
	_ = p.link.PostNote(ctx, note, "1", repairEvery) // Without Redis, each process tries for itself.
	p.startRepair(ctx, t.name, func(ctx context.Context, e editor) error { return e.remake(ctx, t, l) }, func(err error) {
		if err != nil {
			p.noteFailedRepair("the outbox cannot make a table's triggers again", t.table, err)
			return
		}
		p.status.logger.Info("tiercache: the outbox has made a table's triggers again", "table", t.table, "because", cmp.Or(l.health.broken, l.health.outdated))
		_ = p.link.PostNote(ctx, note, "", 0)
		p.inspector.lookAgain()
	})
	return true
}

// remake fails unless the triggers are sound afterwards, so that a repair which cannot help is not repeated at once.
func (e editor) remake(ctx context.Context, t triggerSet, l layout) error {
	if err := e.installTriggers(ctx, t, l); err != nil {
		return err
	}
	l, err := e.describe(ctx, e.client, t)
	if err == nil && l.health.outdated != "" {
		err = errors.New(l.health.outdated)
	}
	return err
}

// dropHarmful is for triggers that this process cannot make again.
func (p *process) dropHarmful(ctx context.Context, t triggerSet) {
	if !p.repairer.isReady() {
		return
	}
	p.startRepair(ctx, t.name, func(ctx context.Context, e editor) error { return e.dropHarmful(ctx, t) }, func(err error) {
		if err != nil {
			p.noteFailedRepair("the outbox cannot drop triggers that fail other statements; call Prune or Unwatch", t.table, err)
		}
	})
}

// finishInstall takes the steps that Install left undone. The inspector then sees to the triggers.
func finishInstall(ctx context.Context, e editor) error {
	if err := e.checkFormat(ctx); err != nil { // After Uninstall, nothing must come back.
		return err
	}
	var statements []string
	registry, err := e.readRegistry(ctx)
	if err != nil {
		statements = e.createTables(e.schema)
	}
	for _, t := range e.own.all() {
		if !isRegistered(registry, t.name) {
			statements = append(statements, e.register(e.schema, t))
		}
	}
	return e.run(ctx, append(statements, e.upgradeTables(e.schema)...)...)
}

func (p *process) noteFinish(err error) {
	if r := &p.repairer; err != nil {
		p.own.unfinished.Store(true)
		r.finishPause = min(max(2*r.finishPause, inspectEvery), maxFinishPause)
		r.nextFinish = mono.Now().Add(r.finishPause)
		return
	}
	p.status.logger.Info("tiercache: the outbox has taken the steps that Install left undone")
	p.inspector.lookAgain()
}
