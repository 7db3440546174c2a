package budgettest

import (
	"time"

	"github.com/tiercache/tiercache/internal/limit/budget"
)

// Table is a model of one budget's rows in an outbox's table of members. Times are in microseconds.
type Table struct{ rows map[string]tableRow }

type tableRow struct {
	seq       uint64
	writtenAt int64
	text      string
}

// NewTable returns the table of an outbox that no earlier release has used.
func NewTable() *Table { return &Table{rows: map[string]tableRow{budget.DefaultID: {text: "0"}}} }

// Write reports whether the row was there. It does nothing if a later write has come first.
func (t *Table) Write(now int64, id string, seq uint64, text string) (hadRow bool) {
	row, hadRow := t.rows[id]
	if row.seq <= seq {
		t.rows[id] = tableRow{seq, now, text}
	}
	return hadRow
}

// Read returns the rows in no order.
func (t *Table) Read(now int64) (lines []budget.Line) {
	for id, row := range t.rows {
		lines = append(lines, budget.Line{ID: id, Age: time.Duration(now-row.writtenAt) * time.Microsecond, Text: row.text})
	}
	return lines
}

// Counts reports whether a member has a row that has not lapsed.
func (t *Table) Counts(now int64, id string) bool {
	row, ok := t.rows[id]
	return ok && now <= after(row.writtenAt, budget.RowTime)
}

// Delete removes a row.
func (t *Table) Delete(id string) { delete(t.rows, id) }
