//go:build databases && linux

package commits_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

// engine is a kind of database, with the SQL that is its own.
type engine struct {
	start               func(testing.TB) *dbtest.Server
	dialect             outbox.Dialect
	onConflict, setType string
	rebuild             []string // These run on one connection, and lose no write.
}

var engines = map[string]engine{
	"PostgreSQL": {
		dbtest.StartPostgres, outbox.Postgres, "ON CONFLICT (id) DO UPDATE SET", "ALTER TABLE items ALTER revision TYPE ",
		[]string{"LOCK items; CREATE TABLE copy (LIKE items INCLUDING ALL); INSERT INTO copy SELECT * FROM items; DROP TABLE items; ALTER TABLE copy RENAME TO items"},
	},
	"MySQL": {
		dbtest.StartMySQL, outbox.MySQL, "ON DUPLICATE KEY UPDATE", "ALTER TABLE items MODIFY revision ",
		[]string{
			"CREATE TABLE copy LIKE items", "LOCK TABLES items WRITE, copy WRITE", "INSERT INTO copy SELECT * FROM items",
			"RENAME TABLE items TO former, copy TO items", "UNLOCK TABLES", "DROP TABLE former",
		},
	},
}
