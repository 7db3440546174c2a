package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/base/seam"
	"github.com/tiercache/tiercache/internal/limit/budget"
)

const (
	// maxMemberRows is the most rows that one budget may have. Each member reads them all.
	maxMemberRows = 1000
	// keepMembersFor is how long the row of a process that has died stays in the table.
	keepMembersFor = 10 * time.Second
)

// countMembers has the store's limiters count themselves in the database, until stop is called.
// That must not wait for the steps of Run, which may wait for Redis.
func (o *Outbox) countMembers(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		seam.Reveal(o.store).CountMembers(ctx, &memberTable{box: o})
	}()
	return func() {
		cancel()
		<-done
	}
}

// memberTable implements seam.MemberTable, where its methods are described. Names of budgets
// and IDs need no escapes, and get them all the same.
type memberTable struct {
	box *Outbox
	// These are set by open, which is called again after every failure.
	client
	table  string
	isOpen bool
	// stalled says that a statement was given up on, and may still be waiting in the server.
	stalled bool
}

// use runs statements for a budget. While one that was given up on may be waiting for a lock,
// it sends no other that could wait, since each would keep a connection.
func (t *memberTable) use(ctx context.Context, name string, statements func() error) (err error) {
	began := time.Now()
	defer func() {
		if t.isOpen = err == nil; err != nil {
			t.stalled = t.stalled || time.Since(began) >= time.Second
			err = fmt.Errorf("using table %s%s, which Install makes: %w", t.box.schema.name, membersSuffix, err)
		}
	}()
	if !t.isOpen {
		if t.client, t.table, err = t.box.openMembers(ctx); err != nil {
			return err
		}
	}
	if noWait := t.positions(t.schema).noWait; t.stalled && noWait != "" {
		if _, err := queryAll(ctx, t.client, scanOne[int64], fmt.Sprintf("SELECT seq FROM %s WHERE %s %s", t.table, t.rowsOf(name), noWait)); err != nil {
			return err
		}
	}
	t.stalled = false
	return statements()
}

// rowsOf picks a budget's rows, and the default row.
func (t *memberTable) rowsOf(name string) string {
	return fmt.Sprintf("budget IN (%s, '')", t.textLiteral(name))
}

func (t *memberTable) rowOf(name, id string) string {
	return fmt.Sprintf("budget = %s AND id = %s", t.textLiteral(name), t.textLiteral(id))
}

func (t *memberTable) Write(ctx context.Context, name, id string, seq uint64, text string) (hadRow bool, err error) {
	err = t.use(ctx, name, func() error {
		hadRow, err = t.exec(ctx, fmt.Sprintf("UPDATE %s SET seq = %d, written_at = %s, words = %s WHERE %s AND seq <= %[2]d",
			t.table, seq, t.now(), t.textLiteral(text), t.rowOf(name, id)))
		if err == nil && !hadRow {
			_, err = t.exec(ctx, t.insertIfNew(t.table, fmt.Sprintf("VALUES (%s, %s, %d, %s, %s)", t.textLiteral(name), t.textLiteral(id), seq, t.now(), t.textLiteral(text))))
		}
		return err
	})
	return hadRow, err
}

func (t *memberTable) Read(ctx context.Context, name, reader string) (lines []seam.MemberLine, err error) {
	err = t.use(ctx, name, func() error {
		query := fmt.Sprintf("SELECT id, %s - written_at, words FROM %s WHERE %s LIMIT %d", t.now(), t.table, t.rowsOf(name), maxMemberRows+1)
		if lines, err = queryAll(ctx, t.client, scanMemberLine, query); err != nil {
			return err
		}
		if len(lines) > maxMemberRows {
			return errors.Join(fmt.Errorf("budget %q has more than %d rows", name, maxMemberRows), t.deleteOld(ctx, name))
		}
		if isTurnToDelete(lines, reader) {
			return t.deleteOld(ctx, name)
		}
		return nil
	})
	return lines, err
}

func scanMemberLine(rows *sql.Rows) (line seam.MemberLine, err error) {
	var millis int64
	err = rows.Scan(&line.ID, &millis, &line.Text)
	const longest = 24 * time.Hour
	line.Age = time.Duration(min(max(millis, -longest.Milliseconds()), longest.Milliseconds())) * time.Millisecond
	return line, err
}

// isTurnToDelete reports whether there are old rows, and the reader is the first of the living.
func isTurnToDelete(lines []seam.MemberLine, reader string) bool {
	members := slices.DeleteFunc(slices.Clone(lines), func(l seam.MemberLine) bool { return l.ID == budget.OutsideID || l.ID == budget.DefaultID })
	return slices.ContainsFunc(members, func(l seam.MemberLine) bool { return l.Age.Abs() > keepMembersFor }) &&
		!slices.ContainsFunc(members, func(l seam.MemberLine) bool { return l.Age.Abs() <= budget.RowTime && l.ID < reader })
}

func (t *memberTable) deleteOld(ctx context.Context, name string) error {
	_, err := t.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE budget = %s AND id <> '%s' AND abs(%s - written_at) > %d",
		t.table, t.textLiteral(name), budget.OutsideID, t.now(), keepMembersFor.Milliseconds()))
	return err
}

func (t *memberTable) Delete(ctx context.Context, name, id string) error {
	return t.use(ctx, name, func() error {
		_, err := t.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", t.table, t.rowOf(name, id)))
		return err
	})
}
