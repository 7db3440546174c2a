//go:build databases && linux

package database_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/cmd/demo/internal/database"
	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestPostgreSQL(t *testing.T) {
	testServer(t, dbtest.NewPostgres, "postgresql", "password authentication failed")
}

func TestMariaDB(t *testing.T) { testServer(t, dbtest.NewMariaDB, "mariadb", "Access denied") }

func testServer(t *testing.T, create func(testing.TB) dbtest.Database, otherScheme, denied string) {
	t.Helper()
	testEngine(t, func(t *testing.T) string { return create(t).URL() }, 500_000)

	t.Run("has one prefix for two spellings, and scans in pages", func(t *testing.T) {
		large := create(t)
		const rows = 2*orders.IDPage + 1
		db := open(t, large.URL(), rows)
		wantIDs(t, db, rows)
		escaped := strings.ReplaceAll(url.QueryEscape(dbtest.Password), "+", "%20") // To PostgreSQL, a + is a +.
		other := fmt.Sprintf("%s://%s/%s?user=app&password=%s", otherScheme, strings.Replace(large.Addr, "127.0.0.1", "localhost", 1), large.Name, escaped)
		if again := open(t, other, 1); again.Prefix != db.Prefix || strings.Contains(db.Name+again.Name, "hunter2") {
			t.Errorf("%s has the prefix %s, and %s has %s; want the same, and no password", db.Name, db.Prefix, again.Name, again.Prefix)
		}
	})
	t.Run("refuses a wrong password without showing it", func(t *testing.T) {
		wrong, _ := url.Parse(create(t).URL())
		wrong.User = url.UserPassword("app", "hunter2")
		_, err := database.Open(t.Context(), wrong.String(), 1)
		if err == nil || !strings.Contains(err.Error(), denied) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open = %v, want %q and no password", err, denied)
		}
	})
}
