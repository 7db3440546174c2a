package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"strings"
	"time"
)

// In SQLite, a transaction that reads and then writes fails at once if another connection has
// written meanwhile. So Run does not write to the user's file as it works: it keeps the state in
// a file beside it, and the writers delete old rows as they add new ones.

// keepRowsFor is how long the writers leave a row, whether or not it has been delivered.
const keepRowsFor = 15 * time.Minute

func (d sqlite) upgradeTables(s schema) []string {
	return []string{fmt.Sprintf(`CREATE TRIGGER IF NOT EXISTS %s_prune AFTER INSERT ON %s WHEN NEW.id %% 64 = 0 BEGIN
	DELETE FROM %[2]s WHERE id < (SELECT min(id) FROM %[2]s) + 256 AND abs(NEW.written_at - written_at) > %d;
END`, s.name, s.rows, keepRowsFor.Milliseconds())}
}

// positions uses the IDs. SQLite has one writer at a time, so they commit in order. The table
// of state in the user's file has what a relay of an earlier release has delivered.
func (d sqlite) positions(s schema) positionSQL {
	last := "coalesce((SELECT seq FROM main.sqlite_sequence WHERE name = '" + s.name + "'), 0)"
	return positionSQL{
		column: "id", source: s.rows, last: last, waiting: "0", server: "0", quirk: "0",
		delivered: "max(delivered, (SELECT delivered FROM " + s.state + "))",
		pruned: "CASE WHEN EXISTS (SELECT 1 FROM main.sqlite_master WHERE name = '" + s.name + "_prune') " +
			"THEN coalesce((SELECT min(id) - 1 FROM " + s.rows + "), " + last + ") END",
		remove: "DELETE FROM " + s.rows + " AS o WHERE id BETWEEN %[1]d AND %[2]d AND %[3]s",
	}
}

// stateFile returns the name of the file of state, or nothing if the database is in memory.
func (c client) stateFile(ctx context.Context) (string, error) {
	file, err := queryOne[string](ctx, c, "SELECT file FROM pragma_database_list WHERE name = 'main'")
	if file == "" {
		return "", err
	}
	return file + "-" + c.name + ".state", nil
}

// useStateFile attaches the file for each statement. If it stayed attached, the user's
// transactions on that connection would lock it.
func (t *table) useStateFile(ctx context.Context, create bool) error {
	file, err := t.stateFile(ctx)
	if file == "" {
		return err
	}
	if info, err := os.Stat(file); !create && (err != nil || info.Size() == 0) {
		return nil
	}
	t.liveState = "tiercache.state"
	t.lend = func(ctx context.Context, use func(conn) error) error {
		return withAttached(ctx, t.db, file, func(c conn) error {
			if err := use(c); err == nil || !strings.Contains(err.Error(), "no such table: "+t.liveState) {
				return err
			}
			if _, err := c.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+t.liveState+" AS SELECT * FROM "+t.state); err != nil {
				return err
			}
			return use(c)
		})
	}
	return nil
}

// withAttached calls use with a connection on which file is the schema "tiercache".
func withAttached(ctx context.Context, db *sql.DB, file string, use func(conn) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(context.WithoutCancel(ctx), "ATTACH ? AS tiercache", file); err != nil {
		return err
	}
	defer func() {
		if _, err := conn.ExecContext(context.WithoutCancel(ctx), "DETACH tiercache"); err != nil {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // The pool closes it.
		}
	}()
	return use(conn)
}
