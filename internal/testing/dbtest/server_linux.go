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

var postgres = sync.OnceValue(func() *host {
	const bin = "/usr/lib/postgresql/*/bin"
	h := newHost(syscall.SIGQUIT)
	h.run(h.command(bin, "initdb", "-D", "data", "-U", "admin", "-E", "UTF8", "--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256"))
	server := h.command(bin, "postgres", "-D", "data", "-h", "127.0.0.1", "-p", h.port, "-k", h.dir, "-N", "400", "--fsync="+strconv.FormatBool(*durable))
	h.start(server, Postgres, fmt.Sprintf("host=%s port=%s user=admin dbname=postgres", h.dir, h.port))
	h.exec("CREATE USER app PASSWORD '"+Password+"'", "CREATE USER guest PASSWORD '"+Password+"'")
	return h
})

// NewPostgres returns a new, empty database.
func NewPostgres(tb testing.TB) Database {
	tb.Helper()
	h, name := postgres(), nextName()
	must(tb, h.err)
	Exec(tb, h.admin, "CREATE DATABASE "+name+" OWNER app")
	return Database{Driver: Postgres, Addr: h.addr(), Name: name, User: "app"}
}

var pgBouncer = sync.OnceValue(func() *host {
	h := newHost(syscall.SIGKILL)
	files := map[string]string{
		"users": `"app" "` + Password + `"` + "\n",
		"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\n"+
			"unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
			postgres().port, h.port),
	}
	for name, text := range files {
		if h.err == nil {
			h.err = os.WriteFile(h.dir+"/"+name, []byte(text), 0o644)
		}
	}
	h.start(h.command("/usr/sbin", "pgbouncer", "pgbouncer.ini"), Postgres, Database{Driver: Postgres, Addr: h.addr(), Name: "postgres", User: "app", pooled: true}.DSN())
	return h
})

// NewPooledPostgres is NewPostgres behind PgBouncer, which gives each transaction any of three connections.
func NewPooledPostgres(tb testing.TB) Database {
	tb.Helper()
	d, h := NewPostgres(tb), pgBouncer()
	must(tb, h.err)
	d.Addr, d.pooled = h.addr(), true
	return d
}

var mariaDB = sync.OnceValue(func() *host {
	h := newHost(syscall.SIGKILL)
	data, socket, flush := "--datadir="+h.dir+"/data", h.dir+"/socket", "0"
	if *durable {
		flush = "1"
	}
	h.run(h.command("/usr/bin", "mariadb-install-db", "--no-defaults", data, "--auth-root-authentication-method=normal", "--skip-test-db"))
	server := h.command("/usr/sbin", "mariadbd", "--no-defaults", data, "--socket="+socket, "--bind-address=127.0.0.1", "--port="+h.port,
		"--skip-name-resolve", "--max-connections=400", "--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit="+flush)
	h.start(server, MariaDB, "root@unix("+socket+")/")
	h.exec("CREATE USER app IDENTIFIED BY '"+Password+"'", "CREATE USER guest IDENTIFIED BY '"+Password+"'")
	return h
})

// NewMariaDB returns a new, empty database.
func NewMariaDB(tb testing.TB) Database {
	tb.Helper()
	h, name := mariaDB(), nextName()
	must(tb, h.err)
	Exec(tb, h.admin, "CREATE DATABASE "+name, "GRANT ALL ON "+name+".* TO app WITH GRANT OPTION")
	return Database{Driver: MariaDB, Addr: h.addr(), Name: name, User: "app"}
}
