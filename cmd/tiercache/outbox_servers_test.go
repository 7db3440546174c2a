//go:build databases && linux

package main

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
)

// pipeToClient gives a script to the database's own command line.
func pipeToClient(t *testing.T, d dbtest.Database, script string) (output []byte, err error) {
	host, port, _ := net.SplitHostPort(d.Addr)
	cmd := exec.CommandContext(t.Context(), "psql", "--no-psqlrc", "-h", host, "-p", port, "-U", d.User, d.Name)
	if d.Driver == dbtest.MariaDB {
		cmd = exec.CommandContext(t.Context(), "mariadb", "--no-defaults", "-h", host, "-P", port, "-u", d.User, d.Name)
	}
	cmd.Env, cmd.Stdin = append(os.Environ(), "PGPASSWORD="+dbtest.Password, "MYSQL_PWD="+dbtest.Password), strings.NewReader(script)
	return cmd.CombinedOutput()
}

func TestOutboxOnServers(t *testing.T) {
	t.Parallel()
	for dialect, newDatabase := range map[string]func(testing.TB) dbtest.Database{"postgres": dbtest.NewPostgres, "mariadb": dbtest.NewMariaDB} {
		t.Run(dialect, func(t *testing.T) {
			database := newDatabase(t)
			tryOutbox(t, database, dialect, func(script string) {
				if output, err := pipeToClient(t, database, script); err != nil {
					t.Fatalf("the client failed with %v:\n%s", err, output)
				}
			})
			operator{t: t}.run("outbox", "backlog", "--db", strings.Replace(database.URL(), password, password+"3", 1)).want(1, "cannot use the database")
		})

		t.Run(dialect+" goes on taking writes after a misspelt column", func(t *testing.T) {
			database := newDatabase(t)
			db := database.Open(t)
			dbtest.Exec(t, db, ordersTable)
			script := operator{t: t}.run(sqlFor(dialect, "--tag={prent}")...).want(0).stdout
			if output, err := pipeToClient(t, database, script); err == nil || !strings.Contains(string(output), "prent") {
				t.Errorf("the client ended with %v:\n%s", err, output)
			}
			dbtest.Exec(t, db, "INSERT INTO orders VALUES (1, 2)")
		})
	}
}

func TestBareSQLRunsThroughADriver(t *testing.T) {
	t.Parallel()
	postgres, mariaDB := dbtest.NewPostgres(t), dbtest.NewMariaDB(t)
	for dialect, db := range map[string]*sql.DB{"postgres": postgres.Open(t), "mysql": must(sql.Open(mariaDB.Driver, mariaDB.DSN()+"?multiStatements=true"))} {
		dbtest.Exec(t, db, ordersTable, operator{t: t}.run(sqlFor(dialect, "--bare")...).want(0).stdout, "INSERT INTO orders VALUES (1, 2)")
		noError(t, db.Close())
	}
	for _, database := range []dbtest.Database{postgres, mariaDB} {
		operator{t: t}.run("outbox", "backlog", "--db", database.URL()).want(0, "about 2 rows")
	}
}
