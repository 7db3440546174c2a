package table

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
)

func TestReadOutlastsAnOutdatedStatementOnEveryConnection(t *testing.T) {
	for _, c := range []struct {
		name      string
		failures  int
		wantState string
	}{
		{"one statement", 1, ""},
		{"two statements of a Batch", 2, ""},
		{"an error that stays", 1000, outdatedStatement},
	} {
		t.Run(c.name, func(t *testing.T) {
			pool := sql.OpenDB(migratedServer{failures: c.failures})
			defer pool.Close()
			pool.SetMaxIdleConns(0) // As in a busy pool, no query gets the connection of the last.

			err := (&DB{primary: pool}).read(t.Context(), func(ctx context.Context, conn Querier) error {
				_, err := conn.ExecContext(ctx, "SELECT 1")
				return err
			})
			if sqlState(err) != c.wantState || (err == nil) != (c.wantState == "") {
				t.Errorf("read = %v, want state %q", err, c.wantState)
			}
			if held := pool.Stats().InUse; held != 0 {
				t.Errorf("read kept %d connections", held)
			}
		})
	}
}

// migratedServer makes connections whose first queries fail, as those prepared before a migration do.
type migratedServer struct {
	driver.Connector
	failures int
}

func (s migratedServer) Connect(context.Context) (driver.Conn, error) {
	return &migratedConn{failures: s.failures}, nil
}

type migratedConn struct {
	driver.Conn
	failures int
}

func (*migratedConn) Close() error { return nil }

func (c *migratedConn) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	if c.failures > 0 {
		c.failures--
		return nil, outdatedError{}
	}
	return driver.ResultNoRows, nil
}

type outdatedError struct{}

func (outdatedError) Error() string    { return "cached plan must not change result type" }
func (outdatedError) SQLState() string { return outdatedStatement }
