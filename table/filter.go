package table

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"unsafe"
)

var errStopped = errors.New("the filter wants no more keys")

// scanKeys puts the key of each row in key, and calls yield. It waits for Start, since a filter
// that was built before the triggers would lack the rows inserted in between.
func (d *declaration) scanKeys(ctx context.Context, key unsafe.Pointer, yield func() bool) error {
	select {
	case <-d.started:
	case <-ctx.Done():
		return ctx.Err()
	}
	p := d.plan.Load()
	columns, conditions := mapped(p.matches, (*match).asKey), p.conditions
	texts, targets := make([]string, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		targets[i], conditions = &texts[i], append([]string{column + " IS NOT NULL"}, conditions...)
	}
	// Without the guard, the filter would take the rows that a policy hides for missing.
	query := "SELECT " + strings.Join(columns, ", ") + " FROM " + p.table + " WHERE " + strings.Join(conditions, " AND ") + p.guard()
	scan := func(rows *sql.Rows) error {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, m := range p.matches {
			if fits := m.part.parse(key, texts[i]) == nil; !fits { // No key can find this row.
				return nil
			}
		}
		if !yield() {
			return errStopped
		}
		return nil
	}
	err := d.db.readPrimary(ctx, func(ctx context.Context, conn Querier) error { return eachRow(ctx, conn, query, nil, scan) })
	if errors.Is(err, errStopped) {
		return nil
	}
	return explainGuard(err)
}
