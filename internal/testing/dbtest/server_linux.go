package dbtest

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

var durable = flag.Bool("durable", false, "have the database servers flush each commit to disk, as in production")

var lastDatabase atomic.Int64

func nextName() string { return "db" + strconv.FormatInt(lastDatabase.Add(1), 10) }

const debianPostgres = "/usr/lib/postgresql/*/bin"

var (
	postgres   = sync.OnceValue(func() *host { return newHost(syscall.SIGQUIT).startPostgres(debianPostgres) })
	postgres18 = sync.OnceValue(startPostgres18)
)

func startPostgres18() *host {
	h := newHost(syscall.SIGQUIT)
	return h.startPostgres(h.tool("postgresql-18"))
}

func (h *host) startPostgres(bin string) *host {
	h.bin = bin
	h.run(h.command(bin, "initdb", "-D", "data", "-U", "admin", "-E", "UTF8", "--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256"))
	server := h.command(bin, "postgres", "-D", "data", "-h", "127.0.0.1", "-p", h.port, "-k", h.dir, "-N", "400", "--fsync="+strconv.FormatBool(*durable))
	h.start(server, Postgres, fmt.Sprintf("host=%s port=%s user=admin dbname=postgres", h.dir, h.port))
	h.exec("CREATE USER app PASSWORD '"+Password+"'", "CREATE USER guest PASSWORD '"+Password+"'", "ALTER USER admin PASSWORD '"+Password+"'")
	return h
}

// NewPostgres returns a new, empty database on the system's PostgreSQL.
func NewPostgres(tb testing.TB) Database {
	tb.Helper()
	return postgres().newDatabase(tb)
}

// NewPostgres18 returns a new, empty database.
func NewPostgres18(tb testing.TB) Database {
	tb.Helper()
	return postgres18().newDatabase(tb)
}

func (h *host) newDatabase(tb testing.TB) Database {
	tb.Helper()
	must(tb, h.err)
	name := nextName()
	if h.driver == Postgres {
		Exec(tb, h.admin, "CREATE DATABASE "+name+" OWNER app")
	} else {
		Exec(tb, h.admin, "CREATE DATABASE "+name, "GRANT ALL ON "+name+".* TO app WITH GRANT OPTION")
	}
	return Database{Driver: h.driver, Addr: h.addr(), Name: name, User: "app"}
}

var pgBouncer = sync.OnceValue(func() *host { return startPgBouncer(postgres().port) })

func startPgBouncer(serverPort string) *host {
	h := newHost(syscall.SIGKILL)
	files := map[string]string{
		"users": `"app" "` + Password + `"` + "\n",
		"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\n"+
			"unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
			serverPort, h.port),
	}
	for name, text := range files {
		if h.err == nil {
			h.err = os.WriteFile(h.dir+"/"+name, []byte(text), 0o644)
		}
	}
	h.start(h.command("/usr/sbin", "pgbouncer", "pgbouncer.ini"), Postgres, Database{Driver: Postgres, Addr: h.addr(), Name: "postgres", User: "app", pooled: true}.DSN())
	return h
}

// NewPooledPostgres is NewPostgres behind PgBouncer, which gives each transaction any of three connections.
func NewPooledPostgres(tb testing.TB) Database {
	tb.Helper()
	d, h := NewPostgres(tb), pgBouncer()
	must(tb, h.err)
	d.Addr, d.pooled = h.addr(), true
	return d
}

var mariaDB = sync.OnceValue(startMariaDB)

func startMariaDB() *host { return startMariaDBWith() }

func startMariaDBWith(options ...string) *host {
	h := newHost(syscall.SIGKILL)
	h.run(h.command("/usr/bin", "mariadb-install-db", "--no-defaults", "--datadir="+h.dir+"/data", "--auth-root-authentication-method=normal", "--skip-test-db"))
	return h.startMySQL("/usr/sbin", "mariadbd", append(options, "--character-set-server=utf8mb4")...)
}

var mySQL = sync.OnceValue(startMySQL8)

func startMySQL8() *host {
	h := newHost(syscall.SIGKILL)
	bin := h.tool("mysql-8.4")
	h.run(h.command(bin, "mysqld", "--no-defaults", "--datadir="+h.dir+"/data", "--initialize-insecure"))
	// The character set and the collation are MySQL's own defaults, which this build lacks.
	return h.startMySQL(bin, "mysqld", "--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci", "--mysqlx=OFF", "--log-bin-trust-function-creators", "--sync-binlog="+oneIf(*durable))
}

func oneIf(condition bool) string {
	if condition {
		return "1"
	}
	return "0"
}

func (h *host) startMySQL(bin, program string, options ...string) *host {
	socket, flush := h.dir+"/socket", "2" // A commit outlasts the server's process.
	if *durable {
		flush = "1"
	}
	options = append([]string{
		"--no-defaults", "--datadir=" + h.dir + "/data", "--socket=" + socket, "--bind-address=127.0.0.1", "--port=" + h.port,
		"--skip-name-resolve", "--max-connections=400", "--innodb-flush-log-at-trx-commit=" + flush,
	}, options...)
	h.start(h.command(bin, program, options...), MariaDB, "root@unix("+socket+")/")
	for _, user := range []string{"app", "guest", "admin"} {
		h.exec("CREATE USER " + user + " IDENTIFIED BY '" + Password + "'")
	}
	h.exec("GRANT ALL ON *.* TO admin WITH GRANT OPTION")
	return h
}

// NewMariaDB returns a new, empty database.
func NewMariaDB(tb testing.TB) Database {
	tb.Helper()
	return mariaDB().newDatabase(tb)
}

// NewMySQL returns a new, empty database on MySQL 8.4.
func NewMySQL(tb testing.TB) Database {
	tb.Helper()
	return mySQL().newDatabase(tb)
}
