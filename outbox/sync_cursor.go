package outbox

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tiercache/tiercache/internal/base/mono"
)

// cursor says which rows Sync has dealt with. Sync takes a row as soon as it is visible, since
// giving it a position would cost a commit, and a race with the relay.
type cursor struct {
	position int64
	early    map[row]bool // Those that had no position, of which there are batchRows at most.
	// Positions and IDs are used again after a database has lost commits. These two tell.
	witness witness
	server  int64
	goal    goal
}

// goal is where the present round ends, so that later writes cannot keep it going.
type goal struct {
	// newest is the highest ID that had no position. It is zero unless there were too many to read at once.
	newest   int64
	known    bool // Every row from before the round has been dealt with, or has a position up to this.
	position int64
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
	isLast  bool // No row is left that was committed before the round began.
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
	var unnumbered []row
	hasAll := false
	if !c.goal.known {
		if unnumbered, hasAll, err = w.sweep(ctx, &c.goal); err != nil {
			return b, err
		}
	}
	t.scanner = scannerThatNeverSweeps() // Reading the state need not look for those again.
	s, err := t.readState(ctx, c.witness)
	if err != nil {
		return b, err
	}
	if c.witness.isLostIn(s) {
		*c = cursor{}
	} else if c.server != s.server {
		c.early, c.goal = nil, goal{}
	}

	from := max(c.position, floor(s))
	to := min(s.last, from+pageRows)
	b = batch{state: s, skipped: c.position < s.settled}
	b.next = cursor{position: to, early: c.early, witness: witness{s.last, s.lastWrittenAt}, server: s.server, goal: c.goal}
	if to > from {
		if b.rows, err = t.readRows(ctx, from, to); err != nil {
			return b, err
		}
	}
	switch {
	case hasAll:
		b.next.goal = goal{known: true, position: s.last}
		b.rows, b.next.early = append(b.rows, unnumbered...), make(map[row]bool, len(unnumbered))
		for _, r := range unnumbered {
			b.next.early[r] = true
		}
	case len(unnumbered) > 0 && to == s.last: // There are too many to remember.
		t.scanner = scannerOfABacklog()
		err = t.number(ctx, &s)
	}
	b.isLast = b.next.goal.known && to >= min(b.next.goal.position, b.state.last)
	b.rows = slices.DeleteFunc(b.rows, func(r row) bool { return c.early[r] })
	return b, err
}

// Run's scanner fits its sweeps to the time between its polls. Sync has no such time, and picks one of these.

func scannerThatNeverSweeps() scanner { return scanner{pollEvery: -1} }

// scannerOfABacklog always sweeps, and knows that there is a backlog without counting it.
func scannerOfABacklog() scanner { return scanner{pollEvery: math.MaxInt64, backlog: batchRows} }

// sweep returns the first rows without a position, and reports whether the round needs no others.
//
// A sweep that runs out of time is not tried again for a while. Otherwise every process would keep
// a database that is in trouble busy with one.
func (w *syncWorker) sweep(ctx context.Context, g *goal) (rows []row, hasAll bool, err error) {
	began := mono.Now()
	if w.sweepErr != nil && began < w.nextSweep {
		return nil, false, w.sweepErr
	}
	t := w.table
	if rows, err = t.readUnnumbered(ctx); err == nil && len(rows) == batchRows && g.newest == 0 {
		g.newest, err = queryOne[int64](ctx, t.client, "SELECT id FROM "+t.positions(t.schema).source+" WHERE seq = 0 ORDER BY id DESC LIMIT 1")
	}
	if w.sweepErr = nil; err != nil && mono.Now().Sub(began) >= queryTimeout {
		w.sweepErr, w.nextSweep = err, mono.Now().Add(2*queryTimeout)
	}
	return rows, len(rows) < batchRows || rows[batchRows-1].id >= g.newest, err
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
