//go:build databases && linux

package outbox_test

import (
	"slices"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

var (
	postgres   = engine{"PostgreSQL", outbox.Postgres, dbtest.NewPostgres}
	pooled     = engine{"PgBouncer", outbox.Postgres, dbtest.NewPooledPostgres}
	mariaDB    = engine{"MariaDB", outbox.MySQL, dbtest.NewMariaDB}
	postgres18 = engine{"PostgreSQL18", outbox.Postgres, dbtest.NewPostgres18}
	mySQL      = engine{"MySQL", outbox.MySQL, dbtest.NewMySQL}

	postgreses = []engine{postgres, postgres18}
	mySQLs     = []engine{mariaDB, mySQL}
	// servers have several writers at once, and users.
	servers = slices.Concat(postgreses, mySQLs)
)

func init() {
	engines = append(engines, servers...)
	anyEngine = postgres
}
