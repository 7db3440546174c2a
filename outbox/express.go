package outbox

import (
	"context"
	"fmt"
	"slices"
)

// express lets a new write overtake a long backlog. It finds the newest rows, which are then
// applied at once, and again in their turn.
type express struct {
	position int64          // It has returned the newest rows up to here.
	ids      map[int64]bool // The newest rows that had no position at the last call.
}

// next returns the newest rows that it has not returned before, unless they are about to have
// their turn. The rows up to done have had theirs.
func (e *express) next(ctx context.Context, t *table, s state, done int64) (rows []row, err error) {
	if s.last-done > 2*pageRows && s.last > e.position {
		if rows, err = t.readRows(ctx, max(e.position, s.last-batchRows), s.last); err != nil {
			return nil, err
		}
		e.position = s.last
	}
	if s.unnumbered <= pageRows {
		e.ids = nil
		return rows, nil
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE seq = 0 ORDER BY id DESC LIMIT %d", rowColumns, t.positions(t.schema).source, batchRows)
	newest, err := queryAll(ctx, t.client, scanRow, query)
	if err != nil {
		return nil, fmt.Errorf("reading the newest rows: %w", err)
	}
	ids := make(map[int64]bool, len(newest))
	for _, r := range slices.Backward(newest) {
		if ids[r.id] = true; !e.ids[r.id] {
			rows = append(rows, r)
		}
	}
	e.ids = ids
	return rows, nil
}
