package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
)

const (
	// The relay looks at every set of triggers this often, and so does any process that knows
	// of trouble. A follower looks less often, since there may be many.
	inspectEvery          = 1500 * time.Millisecond
	followersInspectEvery = 4 * time.Second
	// inspectFor is how long one step spends on that. A pass that takes many steps is followed
	// by a rest inspectionRest times as long.
	inspectFor     = 50 * time.Millisecond
	inspectionRest = 10
	// lockWait is how long a look at a table that is locked may hold up the rows of the others.
	lockWait = 300 * time.Millisecond
)

// inspector compares the registry with the database's catalog, and so notices a migration
// that has dropped a trigger, or has changed rows without firing one.
type inspector struct {
	registry  []registration
	queue     []registration // What is left of this pass.
	findings  map[string]finding
	spellings *spellings
	spent     time.Duration
	nextPass  mono.Time
	passed    bool  // A pass is over, and nothing has asked for another since.
	failed    bool  // Some query of the latest pass has.
	unread    error // Why the registry can no longer be read.
}

// finding is what the last look at a set has shown.
type finding struct {
	// suspect says that its caches may have old values, which must not pass for fresh.
	suspect  bool
	missing  bool // Its triggers miss some writes.
	outdated bool
	problem  error
	// clearedFor is a shape for which this process has cleared the caches, and has failed to record that.
	clearedFor string
	shown      bool // This account has seen the set's triggers, and so would miss them.
	// ripe says that the triggers could have been made at the last look too. A repair waits for
	// that, since a restore or a migration may be about to make them, and would then fail.
	ripe    bool
	harmful bool // Some of its triggers fail the user's statements.
	trace   trace
}

func (in *inspector) caches() []string {
	return slices.Concat(mapped(in.registry, registration.caches)...)
}

// needed leaves out the suspect sets whose work a sound one does. They are those of earlier
// watches, which no process will make again.
func (in *inspector) needed() []registration {
	return slices.DeleteFunc(slices.Clone(in.registry), func(r registration) bool {
		return in.findings[r.name].suspect && !in.findings[r.name].harmful && slices.ContainsFunc(in.registry, func(other registration) bool {
			f := in.findings[other.name]
			return f.shown && !f.suspect && f.problem == nil && other.covers(r.triggerSet)
		})
	})
}

// troubled reports whether other processes should look for themselves.
func (in *inspector) troubled() bool {
	return slices.ContainsFunc(in.needed(), func(r registration) bool { return in.findings[r.name].suspect || in.findings[r.name].outdated })
}

// verdict returns the caches that are suspect, and all that is wrong.
func (in *inspector) verdict() (suspects []string, problem error) {
	problem = in.unread
	for _, r := range in.needed() {
		if in.findings[r.name].suspect {
			suspects = append(suspects, r.caches()...)
		}
		problem = errors.Join(problem, in.findings[r.name].problem)
	}
	return suspects, problem
}

// unwatched returns the caches whose triggers miss some writes, sorted.
func (in *inspector) unwatched() (caches []string) {
	for _, r := range in.needed() {
		if in.findings[r.name].missing {
			caches = append(caches, r.caches()...)
		}
	}
	slices.Sort(caches)
	return slices.Compact(caches)
}

// forget is for a process that hears a relay which knows of no trouble.
func (in *inspector) forget() {
	for name, f := range in.findings {
		in.findings[name] = finding{shown: f.shown}
	}
	in.queue, in.unread = nil, nil
}

// needsOwnLook reports whether a process that hears this progress cannot go by it alone.
func (in *inspector) needsOwnLook(relay progress) bool {
	if relay.spellings == 0 { // The relay has yet to look, or is of an earlier release.
		return relay.troubled || !in.passed || in.troubled()
	}
	if in.spellings.isNews(relay.spellings) {
		in.lookAgain()
	}
	unfinished := in.failed || len(in.queue) > 0 // A slow database may have left a pass no time for any set.
	return relay.troubled || !in.passed || unfinished && relay.spellings != in.spellings.digest()
}

// lookAgain has a new pass begin at once, even in a process that hears a relay.
func (in *inspector) lookAgain() { in.queue, in.passed, in.nextPass = nil, false, mono.Now() }

// inspect goes on with the present pass, or begins one if that is due.
func (p *process) inspect(ctx context.Context, every time.Duration) error {
	in, began := &p.inspector, mono.Now()
	if len(in.queue) == 0 {
		if began < in.nextPass {
			return nil
		}
		registry, err := p.table.readRegistry(ctx)
		in.nextPass, in.unread, in.failed = began.Add(every), nil, err != nil
		if err != nil {
			in.passed = true
			if len(in.registry) > 0 {
				in.unread = err
			} else if ctx.Err() == nil { // Older tables have none.
				p.status.warnOnce("the outbox cannot notice a migration that drops its triggers; run Install, and let Run read and update the outbox's tables", slog.Any("cause", err))
			}
			return nil
		}
		in.registry, in.queue, in.spent = registry, registry, 0
		maps.DeleteFunc(in.findings, func(name string, _ finding) bool { return !isRegistered(registry, name) })
		maps.DeleteFunc(in.spellings.patterns, func(name string, _ map[string][]pattern) bool { return !isRegistered(registry, name) })
	}
	var err error
	for len(in.queue) > 0 && err == nil && mono.Now().Sub(began) < inspectFor {
		r := in.queue[0]
		in.queue, err = in.queue[1:], p.inspectSet(ctx, r)
	}
	in.passed = in.passed || len(in.queue) == 0
	in.spent += min(mono.Now().Sub(began), 2*inspectFor) // The rest was a wait for a lock.
	in.nextPass = mono.Now().Add(max(every, inspectionRest*in.spent))
	return err
}

func (p *process) inspectSet(ctx context.Context, r registration) error {
	if r.name == p.repairer.set { // Its triggers are half made.
		return nil
	}
	former := p.inspector.findings[r.name]
	l, err := p.describe(ctx, r.triggerSet, &former.trace)
	if err != nil {
		former.problem = fmt.Errorf("reading about table %q: %w", r.table, err)
		p.inspector.findings[r.name], p.inspector.failed = former, true
		return nil
	}
	if l.hidden && (!former.shown || len(l.columns) == 0 && l.health.broken == "") {
		p.status.warnOnce("the outbox cannot notice every migration; run Install, and grant Run's account SELECT on the watched tables", slog.String("table", r.table))
		delete(p.inspector.findings, r.name)
		p.noteSpellings(r.triggerSet, l)
		return nil
	}
	// Triggers whose column has been renamed or dropped still cover each write.
	unfit := p.table.check(r.triggerSet, l)
	l.health.registered = true
	if unfit != nil && !p.table.fitsNoMore(r.triggerSet, l) {
		l.health.partial = true
	}
	p.noteSpellings(r.triggerSet, l)
	if !l.health.isSound() || l.shape() != r.shape { // It may just have been removed, or another process may have seen to it.
		if r, l.health.registered, err = p.table.reread(ctx, r); err != nil || !l.health.registered {
			return err
		}
	}

	f := finding{shown: true, missing: l.health.missesWrites(), outdated: l.health.outdated != "", harmful: len(l.harmful(r.triggerSet)) > 0, problem: unfit, clearedFor: former.clearedFor, trace: former.trace}
	if reason := cmp.Or(l.health.broken, l.health.outdated); reason != "" && unfit == nil {
		f.problem = fmt.Errorf("the triggers of table %q need Install, or Prune if they are no longer wanted: %s", r.table, reason)
	}
	f.problem = errors.Join(f.problem, p.settleShape(ctx, r, l, &f), f.trace.problem)
	switch own, isOwn := p.own.find(r.name); {
	case isOwn && !l.health.isSound() && len(l.refusals) == 0 && !p.table.fitsNoMore(own, l):
		f.ripe = p.repair(ctx, own, l, former.ripe)
	case f.harmful && former.harmful: // A migration may have been about to mend that.
		p.dropHarmful(ctx, r.triggerSet)
	}
	p.inspector.findings[r.name] = f
	return nil
}

// describe adds the table's trace to what the catalog says, and brings last up to date.
func (p *process) describe(ctx context.Context, t triggerSet, last *trace) (layout, error) {
	l, err := p.table.describe(ctx, p.table.client, t)
	d, traces := p.schema.dialect.(tracer)
	if err != nil || !traces {
		return l, err
	}
	next, err := d.trace(ctx, p.table.client, t, l, *last)
	if err != nil {
		return l, err
	}
	if next.replica {
		p.status.warnOnce("the outbox's database applies another's writes, for which row-based replication fires no trigger; "+
			"install the watches there too, or on MariaDB set slave_run_triggers_for_rbr", slog.String("table", t.table))
	}
	*last, l.marks = next, append(l.marks, next.marks...)
	return l, nil
}

// settleShape notes in f whether the set's caches are suspect. The relay clears them if the table's
// shape has changed, and only then records the new one. Until then, every process sees the change.
func (p *process) settleShape(ctx context.Context, r registration, l layout, f *finding) error {
	changed, err := l.changedSince(ctx, p.table.client, r.shape)
	shape := l.shape()
	f.suspect = changed || l.health.missesWrites()
	if err != nil || p.relay == nil || shape == r.shape || !changed && f.trace.pending {
		return err
	}
	if changed && shape != f.clearedFor {
		p.status.logger.Warn("tiercache: a table may have changed unseen by the outbox, so its caches are cleared", "table", r.table, "caches", r.caches())
		p.clear(ctx, r.caches())
		if err := p.flush(ctx); err != nil {
			return err
		}
	}
	f.suspect, f.clearedFor = l.health.missesWrites(), shape
	if err := p.table.setShape(ctx, r, shape); err != nil {
		return fmt.Errorf("recording the shape of table %q: %w", r.table, err)
	}
	f.clearedFor = ""
	return nil
}
