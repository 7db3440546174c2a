//go:build databases && linux

package outbox_test

import (
	"slices"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

var (
	postgres   = dbtest.PostgresEngine
	pooled     = dbtest.PooledPostgresEngine
	mariaDB    = dbtest.MariaDBEngine
	postgres18 = dbtest.Postgres18Engine
	mySQL      = dbtest.MySQLEngine

	postgreses = []dbtest.Engine{postgres, postgres18}
	mySQLs     = []dbtest.Engine{mariaDB, mySQL}
	// servers have several writers at once, and users.
	servers = slices.Concat(postgreses, mySQLs)
)

func init() {
	engines = append(engines, servers...)
	anyEngine = postgres
}
