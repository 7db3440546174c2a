package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
)

// Install makes the outbox's tables, and the triggers for the watches, unless they are there
// and up to date. Any number of processes may call it at each start. [Outbox.Run] then makes
// those triggers again whenever a migration drops or outdates them.
//
// It checks every watch before it changes anything. It fails if a table's lock is not free
// within about a second, since the table's writers wait behind it. The triggers of other
// watches stay while their columns do, since another process may need them. See [Outbox.Prune].
func (o *Outbox) Install(ctx context.Context, watches ...Watch) error {
	if err := checkWatches(watches); err != nil {
		return err
	}
	return o.changeSchema(ctx, func(e editor) error {
		in := installer{editor: e, log: o.status.logger, sets: e.triggerSets(watches)}
		if err := in.install(ctx); err != nil {
			return err
		}
		o.own.add(in.sets, in.unfinished)
		o.own.closeGateIfLoose(e.schema, in.sets, in.layouts)
		return nil
	})
}

// installer is one call of Install.
type installer struct {
	editor
	log     *slog.Logger
	sets    []triggerSet
	layouts []layout // There is one for each set.

	registered []registration // What the registry had at the start.
	noRegistry error          // Why it cannot be read. Older tables have none.
	unfinished bool           // A step is left for Run.
}

func (in *installer) install(ctx context.Context) error {
	in.registered, in.noRegistry = in.readRegistry(ctx)
	if err := in.checkSets(ctx); err != nil {
		return err
	}
	if err := in.installTables(ctx); err != nil {
		return err
	}
	if in.noRegistry != nil {
		in.noRegistry = in.run(ctx, in.createTables(in.schema)...)
	}
	in.warnIf(ctx, in.dropFailingSets(ctx), "dropping triggers whose account is gone")
	for i, t := range in.sets {
		if err := in.installSet(ctx, t, in.layouts[i]); err != nil {
			return fmt.Errorf("installing the triggers of table %q: %w", t.table, err)
		}
	}
	in.warnIf(ctx, in.installMembers(ctx), "making the table in which the members of a budget count themselves")
	in.warnIf(ctx, in.dropUnfitSets(ctx), "dropping triggers that no longer fit their table")
	in.putOffIf(ctx, in.run(ctx, in.upgradeTables(in.schema)...), "bringing its table up to date")
	return in.mendUnsafeTriggers(ctx, in.log)
}

// installSet fails only if writes would go unseen. Triggers that work, and cannot be brought up
// to date, are registered as they are, so that Run looks after them.
func (in *installer) installSet(ctx context.Context, t triggerSet, l layout) error {
	if l.health.isSound() {
		return nil
	}
	err := in.noRegistry
	if err == nil {
		err = in.installTriggers(ctx, t, l)
	}
	if err == nil || l.health.broken != "" {
		return err
	}
	in.warnIf(ctx, err, "bringing the triggers of table "+strconv.Quote(t.table)+" up to date")
	if !l.health.registered && (in.noRegistry != nil || in.run(ctx, in.register(in.schema, t)) != nil || in.setShape(ctx, registration{t, shapeUnknown}, l.shape()) != nil) {
		in.unfinished = true
	}
	return nil
}

// putOffIf is warnIf for a step that Run takes again.
func (in *installer) putOffIf(ctx context.Context, err error, step string) {
	in.unfinished = in.unfinished || err != nil
	in.warnIf(ctx, err, step)
}

// warnIf is for a step without which writes are still seen. A service must start although
// its account may not take that step, or a table is busy.
func (in *installer) warnIf(ctx context.Context, err error, step string) {
	if err != nil {
		in.log.WarnContext(ctx, "tiercache: the outbox works, but Install left a step undone; run it again as the outbox's owner", "step", step, "cause", err)
	}
}

func (in *installer) checkSets(ctx context.Context) error {
	var errs []error
	for _, t := range in.sets {
		l, err := in.describe(ctx, in.client, t)
		if err != nil {
			return fmt.Errorf("reading about table %q: %w", t.table, err)
		}
		l.health.registered = isRegistered(in.registered, t.name)
		in.layouts = append(in.layouts, l)
		if err = in.check(t, l); err == nil && l.health.broken != "" {
			if err = in.run(ctx, in.tryWatches(in.schema, t)); err != nil {
				err = fmt.Errorf("trying the keys and tags of table %q: %w", t.table, err)
			}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// prober is a dialect whose triggers fail every write once the account behind them is gone.
type prober interface {
	// isBlocked reports whether that may be so for a set. It is cheaper than describe.
	isBlocked(ctx context.Context, c client, t triggerSet) bool
}

// dropFailingSets is for the triggers of other watches, which this call cannot make again.
func (in *installer) dropFailingSets(ctx context.Context) (err error) {
	d, probes := in.dialect.(prober)
	for _, r := range in.registered {
		if probes && !hasSet(in.sets, r.name) && d.isBlocked(ctx, in.client, r.triggerSet) {
			err = errors.Join(err, in.dropHarmful(ctx, r.triggerSet))
		}
	}
	return err
}

// dropUnfitSets drops the sets whose table or columns a migration has renamed or dropped, if a
// new one on that table takes over each cache whose watch still fits. It names the others that overlap with a new one.
func (in *installer) dropUnfitSets(ctx context.Context) error {
	return in.dropSetsGiven(ctx, in.registered, func(set installedSet) (bool, error) {
		if hasSet(in.sets, set.name) {
			return false, nil
		}
		successor, err := in.setOnTable(ctx, in.sets, cmp.Or(set.foundOn, set.table))
		if successor == nil {
			return false, err
		}
		left := slices.DeleteFunc(slices.Clone(set.watches), func(w Watch) bool { return slices.Contains(successor.caches(), w.Cache) })
		if len(left) == len(set.watches) {
			return false, nil
		}
		l, err := in.describe(ctx, in.client, set.triggerSet)
		if err != nil {
			return false, err
		}
		stillFits := func(w Watch) bool { return !in.fitsNoMore(triggerSet{watches: []Watch{w}}, l) }
		if in.fitsNoMore(set.triggerSet, l) && !l.hidden && !slices.ContainsFunc(left, stillFits) {
			return true, nil
		}
		in.log.WarnContext(ctx, "tiercache: a table also has the triggers of other watches for the same cache; "+
			"call Prune once no process needs them", "table", set.table, "triggers", set.name)
		return false, nil
	})
}

func hasSet(sets []triggerSet, name string) bool {
	return slices.ContainsFunc(sets, func(t triggerSet) bool { return t.name == name })
}
