package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
)

// positions changes rows only by their primary keys. A scan would wait for each open
// transaction that has added a row, and would meanwhile lock out the other writers.
func (m mysql) positions(s schema) positionSQL {
	source, byID := s.rows+" FORCE INDEX (by_seq)", s.rows+" AS o FORCE INDEX (PRIMARY)"
	return positionSQL{
		column: "seq", source: source, last: "last_seq", delivered: "delivered", pruned: "NULL", waiting: anyWaiting(source),
		server: "CAST(UUID_SHORT() >> 24 AS SIGNED)", // Those bits have the server's ID, and when it started.
		quirk:  fmt.Sprintf("IF(@@autocommit = 0 OR /*!80000 @@transaction_isolation */ /*M! @@tx_isolation */ = 'READ-UNCOMMITTED', %d, 0)", quirkNeedsTransaction),
		// Unless it needs a column that the index lacks, MariaDB sees the range end only at a visible row.
		firstBatch: fmt.Sprintf("AND written_at <> -1 ORDER BY id LIMIT %d", batchRows),
		noWait:     "FOR UPDATE NOWAIT",
		number: "UPDATE " + s.state + " AS s STRAIGHT_JOIN " + byID + " SET s.last_seq = %[2]d, o.seq = %[2]d " +
			"WHERE s.id = 1 AND s.last_seq = %[1]d AND %[3]s AND o.seq = 0",
		remove: "DELETE o FROM " + byID + " WHERE o.seq BETWEEN %[1]d AND %[2]d AND %[3]s",
		recent: m.recent,
	}
}

// These say how much of the rows that have no position each poll looks at. tailRows is more
// than a batch, so that the commit of a large transaction fills one.
const (
	headIDs  = 100
	tailRows = batchRows + 300
)

// recent returns both ends of the rows that have no position, committed or not. So a poll passes
// over few of a large transaction's rows, and yet sees it commit, and those that began before or after it.
func (mysql) recent(ctx context.Context, t *table, bookmark string) (ranges []idRange, next string, err error) {
	var head, tail int64
	_, _ = fmt.Sscan(bookmark, &head, &tail) // Both are zero at first.
	dirty := client{t.schema, func(ctx context.Context, use func(conn) error) error {
		tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		if err != nil {
			return err
		}
		return errors.Join(use(tx), tx.Rollback())
	}}
	id := func(from int64, order string, offset int) string {
		return fmt.Sprintf("(SELECT id FROM %s FORCE INDEX (by_seq) WHERE seq = 0 AND id >= %d ORDER BY id %s LIMIT 1 OFFSET %d)", t.rows, from, order, offset)
	}
	nearEnd := fmt.Sprintf("greatest(%d, coalesce((SELECT max(id) FROM %s), 0) - %d)", tail, t.rows, batchRows)
	// A descending scan that finds too few rows goes on through every entry that an old snapshot
	// keeps, however far below its range. So ascending ones first tell whether there are enough.
	nextTail := fmt.Sprintf("CASE WHEN %s IS NULL THEN %s WHEN %s IS NULL THEN %d ELSE coalesce(%s, %[4]d) END",
		id(tail, "ASC", batchRows), nearEnd, id(tail, "ASC", tailRows), tail, id(tail, "DESC", tailRows))
	next, err = queryOne[string](ctx, dirty, fmt.Sprintf("SELECT CONCAT(coalesce(%s, %s), ' ', %s)", id(head, "ASC", 0), nearEnd, nextTail))
	if head+headIDs >= tail {
		return []idRange{{min(head, tail), math.MaxInt64}}, next, err
	}
	return []idRange{{head, head + headIDs}, {tail, math.MaxInt64}}, next, err
}
