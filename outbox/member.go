package outbox

import (
	"context"
	"database/sql"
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
	stalled    bool
	nextDelete time.Time
}

// use opens the table if need be, and runs statements.
func (t *memberTable) use(ctx context.Context, statements func() error) (err error) {
	if !t.isOpen {
		t.client, t.table, err = t.box.openMembers(ctx)
	}
	if err == nil {
		err = statements()
	}
	if t.isOpen = err == nil; err != nil {
		return fmt.Errorf("using table %s%s, which Install makes: %w", t.box.schema.name, membersSuffix, err)
	}
	return nil
}

// checkLocks fails while a write that was given up on may still be waiting, since each further
// one would keep a connection. The default row stands for a lock on the whole table.
func (t *memberTable) checkLocks(ctx context.Context, name, id string) error {
	noWait := t.positions(t.schema).noWait
	if !t.stalled || noWait == "" {
		return nil
	}
	_, err := queryAll(ctx, t.client, scanOne[int64], fmt.Sprintf("SELECT seq FROM %s WHERE (%s) OR (%s) %s", t.table, t.rowOf(name, id), t.rowOf("", budget.DefaultID), noWait))
	return err
}

// rowsOf picks a budget's rows, and the default row.
func (t *memberTable) rowsOf(name string) string {
	return fmt.Sprintf("budget IN (%s, '')", t.textLiteral(name))
}

func (t *memberTable) rowOf(name, id string) string {
	return fmt.Sprintf("budget = %s AND id = %s", t.textLiteral(name), t.textLiteral(id))
}

func (t *memberTable) Write(ctx context.Context, name, id string, seq uint64, text string) (hadRow bool, err error) {
	err = t.use(ctx, func() error {
		if err := t.checkLocks(ctx, name, id); err != nil {
			return err
		}
		defer func() { t.stalled = err != nil }()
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
	err = t.use(ctx, func() error {
		query := fmt.Sprintf("SELECT id, %s - written_at, words FROM %s WHERE %s LIMIT %d", t.now(), t.table, t.rowsOf(name), maxMemberRows+1)
		if lines, err = queryAll(ctx, t.client, scanMemberLine, query); err != nil {
			return err
		}
		if len(lines) > maxMemberRows || isTurnToDelete(lines, reader) {
			t.deleteOld(ctx)
		}
		if len(lines) > maxMemberRows {
			return fmt.Errorf("budget %q has more than %d rows", name, maxMemberRows)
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

// deleteOld covers every budget, since one that is no longer used has nobody to do it. Counting
// goes on if it fails.
func (t *memberTable) deleteOld(ctx context.Context) {
	if time.Now().Before(t.nextDelete) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := t.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE budget > '' AND id <> '%s' AND abs(%s - written_at) > %d",
		t.table, budget.OutsideID, t.now(), keepMembersFor.Milliseconds()))
	if err != nil { // It may be waiting in the server, for up to 50 seconds.
		t.nextDelete = time.Now().Add(time.Minute)
	}
}
