package outbox

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// cursor says which rows Sync has dealt with. Sync takes a row as soon as it is visible, since
// giving it a position would cost a commit, and a race with the relay.
type cursor struct {
	position int64
	early    map[row]bool // Those that had no position, of which there are under batchRows.
	// Positions and IDs are used again after a database has lost commits. These two tell.
	witness witness
	server  int64
}

// advanceTo skips the rows up to another cursor's position.
func (c *cursor) advanceTo(other cursor) {
	if other.position > c.position {
		c.position, c.witness = other.position, other.witness
	}
}

// batch is the rows that come after a cursor, or the first page of them.
type batch struct {
	rows    []row
	next    cursor
	state   state
	isLast  bool // No row is left that was committed before the batch was read.
	skipped bool // Some rows between the cursor and these may have been deleted.
}

// read returns the batch after c. It leaves out the rows up to the position that floor returns.
//
// It reads the rows without a position, then the state, then the rows with one. In this order, a
// row that is given its position meanwhile is found at least once.
func (w *syncWorker) read(ctx context.Context, c *cursor, floor func(state) int64) (b batch, err error) {
	if w.table == nil {
		t, err := w.box.openTable(ctx, true)
		if err != nil {
			return b, err
		}
		w.table = t
	}
	t := w.table
	unnumbered, err := t.readUnnumbered(ctx)
	if err != nil {
		return b, err
	}
	t.scanner = scanner{pollEvery: -1} // Reading the state need not look for those again.
	s, err := t.readState(ctx, c.witness)
	if err != nil {
		return b, err
	}
	if c.witness.isLostIn(s) {
		*c = cursor{}
	} else if c.server != s.server {
		c.early = nil
	}

	from := max(c.position, floor(s))
	to := min(s.last, from+pageRows)
	b = batch{state: s, skipped: c.position < s.settled, isLast: to == s.last && len(unnumbered) < batchRows}
	b.next = cursor{position: to, early: c.early, witness: witness{s.last, s.lastWrittenAt}, server: s.server}
	if to > from {
		if b.rows, err = t.readRows(ctx, from, to); err != nil {
			return b, err
		}
	}
	switch {
	case b.isLast:
		b.rows, b.next.early = append(b.rows, unnumbered...), make(map[row]bool, len(unnumbered))
		for _, r := range unnumbered {
			b.next.early[r] = true
		}
	case to == s.last: // There are too many to remember.
		t.scanner = scanner{pollEvery: math.MaxInt64, backlog: 1} // It sweeps, and does not count them.
		err = t.number(ctx, &s)
	}
	b.rows = slices.DeleteFunc(b.rows, func(r row) bool { return c.early[r] })
	return b, err
}

// readUnnumbered returns up to batchRows of the rows that have no position.
func (t *table) readUnnumbered(ctx context.Context) ([]row, error) {
	p := t.positions(t.schema)
	if p.number == "" {
		return nil, nil
	}
	rows, err := queryAll(ctx, t.client, scanRow, fmt.Sprintf("SELECT %s FROM %s WHERE seq = 0 %s", rowColumns, p.source, p.firstBatch))
	if err != nil {
		return nil, fmt.Errorf("reading new rows of table %s, which Install makes: %w", t.name, err)
	}
	return rows, nil
}
