//go:build databases && linux

package table_test

import (
	"slices"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

var (
	postgreses = []engine{{"PostgreSQL", outbox.Postgres, dbtest.NewPostgres}, {"PostgreSQL18", outbox.Postgres, dbtest.NewPostgres18}}
	pooled     = engine{"PgBouncer", outbox.Postgres, dbtest.NewPooledPostgres}
	mySQLs     = []engine{{"MariaDB", outbox.MySQL, dbtest.NewMariaDB}, {"MySQL", outbox.MySQL, dbtest.NewMySQL}}
	servers    = slices.Concat(postgreses, mySQLs)
)

func init() {
	engines = slices.Concat(engines, postgreses[:1], mySQLs)
	allEngines = slices.Concat(allEngines, servers, []engine{pooled})
}
