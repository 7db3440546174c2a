package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
)

// editor reads and changes the database's schema, on one connection.
type editor struct {
	client
	conn *sql.Conn
	own  *ownWatches
}

// changeSchema runs change on a connection that waits only briefly for a lock.
func (o *Outbox) changeSchema(ctx context.Context, change func(editor) error) error {
	conn, err := o.db.Conn(ctx)
	if err == nil {
		defer conn.Close()
		err = editor{clientOn(o.schema, conn), conn, o.own}.inSession(ctx, change)
	}
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

// inSession leaves the connection as it was, since it goes back to the user's pool.
func (e editor) inSession(ctx context.Context, change func(editor) error) error {
	session := e.session()
	if session.save == "" {
		return change(e)
	}
	var restore string
	if err := e.conn.QueryRowContext(ctx, session.save).Scan(&restore); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
		defer cancel()
		_ = e.run(ctx, session.endTurn, restore) // It fails only if the connection is broken.
	}()
	if err := e.run(ctx, session.prepare, session.takeTurn); err != nil {
		return err
	}
	return change(e)
}

func (e editor) run(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if statement == "" {
			continue
		}
		if _, err := e.conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// runTogether is run in a transaction, if the dialect asks for one.
func (e editor) runTogether(ctx context.Context, statements ...string) error {
	begin := e.session().begin
	if begin == "" {
		return e.run(ctx, statements...)
	}
	err := e.run(ctx, slices.Concat([]string{begin}, statements, []string{"COMMIT"})...)
	if err != nil {
		_ = e.run(context.WithoutCancel(ctx), "ROLLBACK") // It fails if there is no transaction.
	}
	return err
}

// installTables changes nothing if the tables are there, and so needs no privilege then.
func (e editor) installTables(ctx context.Context) error {
	if e.checkFormat(ctx) != nil {
		if err := e.run(ctx, e.createTables(e.schema)...); err != nil {
			return fmt.Errorf("creating table %s: %w", e.name, err)
		}
	}
	if err := e.run(ctx, e.trialOfRows()); err != nil {
		return fmt.Errorf("table %s is not an outbox; choose another Config.Table: %w", e.name, err)
	}
	return e.checkFormat(ctx)
}

func (c client) checkFormat(ctx context.Context) error {
	version, err := queryOne[int](ctx, c, "SELECT format FROM "+c.state+" WHERE id = 1")
	return c.stateError(version, err)
}

// trialOfRows returns a query that fails if another table has the outbox's name. The
// triggers would then fail every write.
func (s schema) trialOfRows() string {
	return "SELECT id, written_at, cache, kind, item FROM " + s.rows + " LIMIT 0"
}

// installTriggers brings a set's triggers up to date, and notes the shape of a new one's table.
func (e editor) installTriggers(ctx context.Context, t triggerSet, l layout) error {
	if err := e.runTogether(ctx, e.createTriggers(e.schema, t, l)...); err != nil {
		return err
	}
	l, err := e.describe(ctx, e.client, t)
	if err != nil {
		return err
	}
	if l.health.broken != "" {
		return fmt.Errorf("they would not work, since %s", l.health.broken)
	}
	return e.setShape(ctx, registration{t, shapeUnknown}, l.shape())
}

// installedSet is a set of triggers that is in the catalog or in the registry.
type installedSet struct {
	registration // It lacks the watches and the shape unless it is registered.
	triggers     []string
	foundOn      string // The table that has the triggers now, if any.
}

// listSets returns the sets that are in the registry or in the catalog.
func (e editor) listSets(ctx context.Context, registry []registration) (sets []installedSet, err error) {
	for _, r := range registry {
		sets = append(sets, installedSet{registration: r})
	}
	found, err := queryAll(ctx, e.client, func(rows *sql.Rows) (f foundTrigger, err error) {
		err = rows.Scan(&f.name, &f.table)
		return f, err
	}, e.listTriggers(e.schema))
	for _, f := range found {
		name := e.setOf(f.name)
		if name == "" {
			continue
		}
		at := slices.IndexFunc(sets, func(s installedSet) bool { return s.name == name })
		if at < 0 {
			at, sets = len(sets), append(sets, installedSet{registration: registration{triggerSet: triggerSet{name: name, table: f.table}}})
		}
		sets[at].triggers = append(sets[at].triggers, f.name)
		if f.name == name || f.name == name+"_"+onInsert { // MySQL has others on other tables.
			sets[at].foundOn = f.table
		}
	}
	return sets, err
}

// dropSets drops the sets that are chosen.
func (e editor) dropSets(ctx context.Context, chosen func(installedSet) (bool, error)) error {
	registry, err := e.readAnyRegistry(ctx)
	if err != nil {
		return err
	}
	return e.dropSetsGiven(ctx, registry, chosen)
}

func (e editor) dropSetsGiven(ctx context.Context, registry []registration, chosen func(installedSet) (bool, error)) error {
	sets, err := e.listSets(ctx, registry)
	if err != nil {
		return err
	}
	for _, set := range sets {
		if drop, err := chosen(set); err != nil {
			return err
		} else if !drop {
			continue
		}
		statements := e.dropTriggers(e.schema, set.name, set.triggers)
		if set.watches == nil { // There may be no registry.
			statements = slices.DeleteFunc(statements, func(statement string) bool { return statement == e.unregister(set.name) })
		} else if err := e.clearIfUnseen(ctx, set.registration); err != nil {
			return err
		}
		if err := e.run(ctx, statements...); err != nil {
			return err
		}
		e.own.remove(set.name)
	}
	return nil
}

// dropHarmful leaves the set registered, so its caches are suspect unless another set covers them.
func (e editor) dropHarmful(ctx context.Context, t triggerSet) error {
	l, err := e.describe(ctx, e.client, t)
	if err != nil {
		return err
	}
	return e.run(ctx, mapped(l.harmful(t), dropTrigger)...)
}

// clearIfUnseen clears the caches of a set that may have missed writes. Once the set has left
// the registry, the relay could no longer tell.
func (e editor) clearIfUnseen(ctx context.Context, r registration) error {
	l, err := e.describe(ctx, e.client, r.triggerSet)
	if err != nil {
		return err
	}
	if changed, err := l.changedSince(ctx, e.client, r.shape); err != nil || !changed && !l.health.missesWrites() {
		return err
	}
	return e.run(ctx, r.clearAll(e.insertHead(), "''"))
}

// setOnTable returns the one of sets that is for a table, or nil.
func (e editor) setOnTable(ctx context.Context, sets []triggerSet, table string) (*triggerSet, error) {
	for i, t := range sets {
		if same, err := e.sameTable(ctx, table, t.table); err != nil {
			return nil, err
		} else if same {
			return &sets[i], nil
		}
	}
	return nil, nil //nolint:nilnil // There is none.
}

// isOn reports whether a set was made for one of the tables, or has moved there in a rename.
func (e editor) isOn(ctx context.Context, set installedSet, tables ...string) (bool, error) {
	for _, table := range tables {
		for _, own := range distinct([]string{set.table, cmp.Or(set.foundOn, set.table)}) {
			if same, err := e.sameTable(ctx, own, table); same || err != nil {
				return same, err
			}
		}
	}
	return false, nil
}

// sameTable reports whether two names are those of one table.
func (e editor) sameTable(ctx context.Context, a, b string) (same bool, err error) {
	if a == b {
		return true, nil
	}
	if a, err = e.canonicalTable(ctx, e.client, a); err == nil {
		b, err = e.canonicalTable(ctx, e.client, b)
	}
	return a == b && a != "", err
}
