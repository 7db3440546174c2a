// Package dbtest gives tests real databases: PostgreSQL, MySQL, MariaDB and SQLite.
//
// A test binary starts each server once, on loopback, when a test first asks for it. Every
// test gets a new database there. Its TestMain must call [Main].
package dbtest

import (
	"database/sql"
	"net"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // The driver "pgx".
	_ "modernc.org/sqlite"             // The driver "sqlite".
)

// Password is that of every user. It has each character that means something in a URL or a DSN.
const Password = "hunter2 @:/?#%&("

// The drivers.
const (
	Postgres = "pgx"
	MariaDB  = "mysql" // MySQL has the same driver.
	SQLite   = "sqlite"
)

// Database says how to reach a database. Change a copy to connect in another way.
type Database struct {
	Driver string
	// Addr is the server's host and port, and Name the database there. For SQLite, Name is the file.
	Addr, Name string
	// User is "app", who owns the database, "guest", who has no privilege in it, or "admin", who has all.
	User string

	pooled bool
}

// NewSQLite returns a new file, which is removed with the test.
func NewSQLite(tb testing.TB) Database {
	tb.Helper()
	d := Database{Driver: SQLite, Name: filepath.Join(tb.TempDir(), "test.db")}
	Exec(tb, d.Open(tb), "PRAGMA journal_mode = WAL")
	return d
}

// URL returns the database's address, as a person would write it.
func (d Database) URL() string {
	scheme := map[string]string{Postgres: "postgres", MariaDB: "mysql"}[d.Driver]
	if scheme == "" {
		return d.Name
	}
	return (&url.URL{Scheme: scheme, User: url.UserPassword(d.User, Password), Host: d.Addr, Path: d.Name}).String()
}

// DSN returns what sql.Open takes.
func (d Database) DSN() string {
	switch d.Driver {
	case Postgres:
		if d.pooled { // A prepared statement would stay on one of the pooler's connections.
			return d.URL() + "?sslmode=disable&default_query_exec_mode=exec"
		}
		return d.URL() + "?sslmode=disable"
	case MariaDB:
		cfg := mysql.NewConfig()
		cfg.User, cfg.Passwd, cfg.Net, cfg.Addr, cfg.DBName = d.User, Password, "tcp", d.Addr, d.Name
		return cfg.FormatDSN()
	default:
		return "file:" + filepath.ToSlash(d.Name) + "?_pragma=busy_timeout(20000)&_pragma=synchronous(off)"
	}
}

// Open returns a new pool, which is closed with the test.
func (d Database) Open(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := sql.Open(d.Driver, d.DSN())
	must(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Exec runs statements, and ends the test if one fails.
func Exec(tb testing.TB, db *sql.DB, statements ...string) {
	tb.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(tb.Context(), statement); err != nil {
			tb.Fatalf("%s: %v", statement, err)
		}
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func freePort() (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(free.Addr().String())
	return port, free.Close()
}
