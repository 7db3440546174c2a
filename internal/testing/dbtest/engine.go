package dbtest

import "testing"

// Engine is a kind of database.
type Engine struct {
	Name string
	// New returns a new, empty database.
	New func(testing.TB) Database
}

// SQLiteEngine is the only one that needs no server.
var SQLiteEngine = Engine{"SQLite", NewSQLite}

// OnEach runs test for each engine, in parallel subtests.
func OnEach(t *testing.T, engines []Engine, test func(t *testing.T, e Engine)) {
	t.Helper()
	for _, e := range engines {
		t.Run(e.Name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}
