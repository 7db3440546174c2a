package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Install makes the outbox's tables, and the triggers for the watches, unless they are
// there. Any number of processes may call it at each start. The watches of one table apply
// in the order listed, so list a cache before any that is built from it.
//
// It checks every watch before it changes anything. It fails if a table's lock is not free
// within about a second, since the table's writers wait behind it. It removes no trigger:
// those of watches that have changed stay until [Outbox.Remove] is called for them.
func (o *Outbox) Install(ctx context.Context, watches ...Watch) error {
	if err := checkWatches(watches); err != nil {
		return err
	}
	return o.changeSchema(ctx, func(e editor) error {
		sets := e.triggerSets(watches)
		var errs []error
		for _, set := range sets {
			errs = append(errs, e.checkColumns(ctx, set))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		if err := e.installTables(ctx); err != nil {
			return err
		}
		for _, set := range sets {
			if err := e.installTriggers(ctx, set); err != nil {
				return fmt.Errorf("installing the triggers of table %q: %w", set.table, err)
			}
		}
		return e.mendUnsafeTriggers(ctx, o.cfg.Logger)
	})
}

// Remove drops the triggers that Install made for these watches. For each table, it needs
// the same watches in the same order, and does nothing otherwise.
func (o *Outbox) Remove(ctx context.Context, watches ...Watch) error {
	if err := checkWatches(watches); err != nil {
		return err
	}
	return o.changeSchema(ctx, func(e editor) error { return e.exec(ctx, e.removal(watches)...) })
}

// Unwatch drops every trigger that this outbox has on a table, whichever watches it was made for.
func (o *Outbox) Unwatch(ctx context.Context, table string) error {
	return o.changeSchema(ctx, func(e editor) error {
		if _, err := e.columnsOf(ctx, table); err != nil {
			return err
		}
		query, arg := e.listTriggers(e.schema, table)
		return e.dropListedTriggers(ctx, query, arg)
	})
}

// Uninstall drops every trigger of this outbox, and then its tables, with any rows that
// have not been relayed.
func (o *Outbox) Uninstall(ctx context.Context) error {
	return o.changeSchema(ctx, func(e editor) error {
		if err := e.dropListedTriggers(ctx, e.listAllTriggers(e.schema)); err != nil {
			return err
		}
		return e.exec(ctx, "DROP TABLE IF EXISTS "+e.state, "DROP TABLE IF EXISTS "+e.rows)
	})
}

// InstallSQL returns the statements of [Outbox.Install], for a tool that runs migrations.
// They fail for a missing table or column, but only Install checks the columns' types.
// Some contain semicolons, and none ends with one.
func InstallSQL(cfg Config, watches ...Watch) ([]string, error) {
	return script(cfg, watches, func(s schema) []string {
		var trials, triggers []string
		for _, set := range s.triggerSets(watches) {
			trials, triggers = append(trials, set.trialQuery(s)), append(triggers, s.createTriggers(s, set)...)
		}
		return slices.Concat(trials, s.createTables(s), []string{s.trialOfRows()}, triggers, s.mendTriggers(s, s.anySet()))
	})
}

// RemoveSQL returns the statements of [Outbox.Remove].
func RemoveSQL(cfg Config, watches ...Watch) ([]string, error) {
	return script(cfg, watches, func(s schema) []string { return s.removal(watches) })
}

func script(cfg Config, watches []Watch, statements func(schema) []string) ([]string, error) {
	cfg, err := cfg.resolve()
	if err := errors.Join(err, checkWatches(watches)); err != nil {
		return nil, err
	}
	s := schemaOf(cfg)
	if session := s.session(); session.setWait != "" {
		list := slices.Concat([]string{fmt.Sprintf(session.setWait, session.wait)}, statements(s), []string{session.resetWait})
		return slices.DeleteFunc(list, func(statement string) bool { return statement == "" }), nil
	}
	return statements(s), nil
}

func (s schema) removal(watches []Watch) (statements []string) {
	for _, set := range s.triggerSets(watches) {
		statements = append(statements, s.dropTriggers(s, set.name)...)
	}
	return statements
}
