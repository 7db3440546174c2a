//go:build databases && linux

package service_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestWritesFromOutsideReachTheCacheOnEachServer(t *testing.T) {
	for name, create := range map[string]func(testing.TB) dbtest.Database{"PostgreSQL": dbtest.NewPostgres, "MariaDB": dbtest.NewMariaDB} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			owner := create(t)
			guest, db := owner, owner.Open(t)
			guest.User = "guest"
			remake := func() {
				dbtest.Exec(t, db, "DROP TABLE demo_orders")
				start(t, owner.URL()).stop()
			}
			grant := func(tables ...string) {
				for _, table := range tables {
					dbtest.Exec(t, db, "GRANT SELECT, UPDATE, DELETE ON "+table+" TO guest")
				}
			}

			s := start(t, owner.URL())
			s.wantOutsideWritesServed(owner)
			s.stop()

			// A user without the privileges is warned, and still serves.
			remake()
			grant("demo_orders")
			s = start(t, guest.URL())
			s.find(`WARN.*could not install the outbox`)
			s.find(`outbox: none`)
			s.stop()

			// One that may not make triggers relays for those of the owner.
			grant("demo_outbox", "demo_outbox_state")
			start(t, guest.URL()).wantOutsideWritesServed(owner)
		})
	}
}
