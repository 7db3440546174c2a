package outbox

import (
	"context"
	"fmt"
	"os"
)

// Triggers describes the triggers that one call of Install has put on one table.
type Triggers struct {
	// Name starts the name of each of them.
	Name, Table string
	// Watches is nil if they come from a release that kept no record of them.
	Watches []Watch
}

// Installed lists this outbox's triggers, whoever installed them.
func (o *Outbox) Installed(ctx context.Context) (list []Triggers, err error) {
	err = o.changeSchema(ctx, func(e editor) error {
		registry, err := e.readAnyRegistry(ctx)
		if err != nil {
			return err
		}
		sets, err := e.listSets(ctx, registry)
		list = mapped(sets, func(set installedSet) Triggers { return Triggers{set.name, set.table, set.watches} })
		return err
	})
	return list, err
}

// Remove drops the triggers that Install made for these watches. For each table, it needs
// the same watches in the same order, and does nothing otherwise.
func (o *Outbox) Remove(ctx context.Context, watches ...Watch) error {
	if err := checkWatches(watches); err != nil {
		return err
	}
	return o.changeSchema(ctx, func(e editor) error {
		sets := e.triggerSets(watches)
		return e.dropSets(ctx, func(set installedSet) (bool, error) { return hasSet(sets, set.name), nil })
	})
}

// Prune is Install, but then drops every other trigger that this outbox has on the watches'
// tables. Call it when a deploy that changed the watches is over, and only if no other
// service watches those tables through this outbox.
func (o *Outbox) Prune(ctx context.Context, watches ...Watch) error {
	if err := o.Install(ctx, watches...); err != nil {
		return err
	}
	return o.changeSchema(ctx, func(e editor) error {
		keep := e.triggerSets(watches)
		return e.dropSets(ctx, func(set installedSet) (bool, error) {
			if hasSet(keep, set.name) {
				return false, nil
			}
			return e.isOn(ctx, set, mapped(keep, func(t triggerSet) string { return t.table })...)
		})
	})
}

// Unwatch drops every trigger that this outbox has on a table, whichever watches it was made
// for. The table may have been dropped.
func (o *Outbox) Unwatch(ctx context.Context, table string) error {
	return o.changeSchema(ctx, func(e editor) error {
		watched := false
		err := e.dropSets(ctx, func(set installedSet) (bool, error) {
			same, err := e.isOn(ctx, set, table)
			watched = watched || same
			return same, err
		})
		if watched || err != nil {
			return err
		}
		if name, err := e.canonicalTable(ctx, e.client, table); name != "" || err != nil {
			return err
		}
		return fmt.Errorf("there is no table %q", table)
	})
}

// Uninstall drops every trigger of this outbox, and then its tables, with any rows that
// have not been relayed.
func (o *Outbox) Uninstall(ctx context.Context) error {
	return o.changeSchema(ctx, func(e editor) error {
		if err := e.dropSets(ctx, func(installedSet) (bool, error) { return true, nil }); err != nil {
			return err
		}
		err := e.run(ctx, mapped([]string{e.registry, e.state, e.rows}, func(table string) string { return "DROP TABLE IF EXISTS " + table })...)
		if err == nil {
			err = e.uninstallMembers(ctx)
		}
		if err == nil && o.cfg.Dialect == SQLite {
			file, _ := e.stateFile(ctx)
			_ = os.Remove(file) // There is none unless Run was called.
		}
		return err
	})
}
