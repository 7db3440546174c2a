//go:build databases && linux

package table_test

import (
	"slices"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

var (
	postgreses = []dbtest.Engine{dbtest.PostgresEngine, dbtest.Postgres18Engine}
	pooled     = dbtest.PooledPostgresEngine
	mySQLs     = []dbtest.Engine{dbtest.MariaDBEngine, dbtest.MySQLEngine}
	servers    = slices.Concat(postgreses, mySQLs)
)

func init() {
	engines = slices.Concat(engines, postgreses[:1], mySQLs)
	allEngines = slices.Concat(allEngines, servers, []dbtest.Engine{pooled})
}
