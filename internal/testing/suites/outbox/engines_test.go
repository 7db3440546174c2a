//go:build databases && linux

package outbox_test

import (
	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/outbox"
)

var (
	postgres = engine{"PostgreSQL", outbox.Postgres, dbtest.NewPostgres}
	pooled   = engine{"PgBouncer", outbox.Postgres, dbtest.NewPooledPostgres}
	mariaDB  = engine{"MariaDB", outbox.MySQL, dbtest.NewMariaDB}
	// servers have several writers at once, and users.
	servers = []engine{postgres, mariaDB}
)

func init() {
	engines = append(engines, servers...)
	anyEngine = postgres
}
