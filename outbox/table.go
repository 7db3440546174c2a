package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// batchRows is the most rows that one statement numbers or deletes. MariaDB turns
	// a list of 1,000 IDs into a join, and may then scan the table.
	batchRows = 900
	// pageRows is how many positions are read at a time. The rows of a batch all get one
	// position: the highest so far plus their number. So a page has at most batchRows more
	// rows than positions.
	pageRows = 4 * batchRows
)

// table reads and changes the outbox's rows and its state. One goroutine uses it.
//
// A statement that changes something has its numbers in its text. Drivers send such a
// statement in one round trip, and do not prepare it.
type table struct {
	client
	db *sql.DB
	// liveState is the table of state that changes, which on SQLite is in another file.
	liveState string
	// ordinary says that a statement can be left to the connection's own settings, and odd
	// that some connection has had settings under which it cannot.
	ordinary, odd bool
	// stalled says that a statement was given up on, and may still be waiting in the server.
	stalled bool
	scanner scanner
}

func (o *Outbox) newTable() *table {
	t := &table{db: o.db, liveState: o.schema.state, ordinary: o.cfg.Dialect != MySQL}
	t.client = client{o.schema, t.lendConnection}
	return t
}

// openTable makes SQLite's file of state only if createState is set, as it is for Run and Sync.
func (o *Outbox) openTable(ctx context.Context, createState bool) (*table, error) {
	t := o.newTable()
	if o.cfg.Dialect == SQLite {
		return t, t.useStateFile(ctx, createState)
	}
	return t, nil
}

// lendConnection gives a statement a transaction of its own where it would otherwise never
// be committed, or would see rows that are not.
func (t *table) lendConnection(ctx context.Context, use func(conn) error) error {
	if t.ordinary {
		return use(t.db)
	}
	tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return err
	}
	if err := use(tx); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// change runs a statement, and reports whether that changed any row. After one that was given
// up on, it runs none until the state's row is free, since each would keep a connection waiting.
func (t *table) change(ctx context.Context, doing, statement string) (changed bool, err error) {
	if noWait := t.positions(t.schema).noWait; t.stalled && noWait != "" {
		if _, err := queryOne[int](ctx, t.client, "SELECT id FROM "+t.state+" WHERE id = 1 "+noWait); err != nil {
			return false, fmt.Errorf("%s: %w", doing, err)
		}
	}
	changed, err = t.exec(ctx, statement)
	if t.stalled = err != nil; t.stalled {
		return false, fmt.Errorf("%s: %w", doing, err)
	}
	return changed, nil
}

// rowColumns cuts short an item that is too long, so a page takes a bounded amount of memory.
var rowColumns = fmt.Sprintf("id, substr(cache, 1, %[1]d), substr(kind, 1, %[1]d), substr(item, 1, %[1]d)", maxItemLen+1)

// readRows returns the rows with from < position <= to, in order.
func (t *table) readRows(ctx context.Context, from, to int64) ([]row, error) {
	p := t.positions(t.schema)
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s > %s AND %[3]s <= %[5]s ORDER BY %[3]s, id", rowColumns, p.source, p.column, t.placeholder(1), t.placeholder(2))
	rows, err := queryAll(ctx, t.client, scanRow, query, from, to)
	if err != nil {
		return nil, fmt.Errorf("reading rows: %w", err)
	}
	return rows, nil
}

// remove deletes a batch of the rows with from <= position <= to. It returns the position
// from which to go on, which is to+1 if none are left.
func (t *table) remove(ctx context.Context, from, to int64) (next int64, err error) {
	p := t.positions(t.schema)
	query := fmt.Sprintf("SELECT id, %[1]s FROM %s WHERE %[1]s BETWEEN %[3]s AND %s ORDER BY %[1]s LIMIT %[5]d", p.column, p.source, t.placeholder(1), t.placeholder(2), batchRows)
	ids, err := queryAll(ctx, t.client, func(rows *sql.Rows) (id int64, err error) {
		err = rows.Scan(&id, &next)
		return id, err
	}, query, from, to)
	if err != nil {
		return from, fmt.Errorf("looking for old rows: %w", err)
	}
	if len(ids) == 0 {
		return to + 1, nil
	}
	if _, err := t.change(ctx, "deleting old rows", fmt.Sprintf(p.remove, from, next, idList(ids))); err != nil {
		return from, err
	}
	return next, nil
}

// idList returns a condition that picks these rows of a table called o.
// The bounds keep the planner from a scan of every row, whatever its statistics say.
func idList(ids []int64) string {
	texts := mapped(ids, func(id int64) string { return strconv.FormatInt(id, 10) })
	return fmt.Sprintf("o.id BETWEEN %d AND %d AND o.id IN (%s)", slices.Min(ids), slices.Max(ids), strings.Join(texts, ","))
}
