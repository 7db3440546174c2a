package dbtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Server is a server that one test has to itself, and may therefore restart.
type Server struct {
	Database
	tb   testing.TB
	host *host
}

// StartPostgres starts a server with one empty database.
func StartPostgres(tb testing.TB) *Server {
	tb.Helper()
	return newServer(tb, newHost(syscall.SIGQUIT).startPostgres(debianPostgres))
}

// StartMariaDB starts a server with one empty database.
func StartMariaDB(tb testing.TB) *Server {
	tb.Helper()
	return newServer(tb, startMariaDB())
}

// StartPostgres18 is StartPostgres for PostgreSQL 18.
func StartPostgres18(tb testing.TB) *Server {
	tb.Helper()
	return newServer(tb, startPostgres18())
}

// StartMySQL starts a server of MySQL 8.4 with one empty database.
func StartMySQL(tb testing.TB) *Server {
	tb.Helper()
	return newServer(tb, startMySQL8())
}

func newServer(tb testing.TB, h *host) *Server {
	tb.Helper()
	tb.Cleanup(h.stop)
	return &Server{h.newDatabase(tb), tb, h}
}

// Snapshot makes a replica that has every commit so far, and gets no later one.
func (s *Server) Snapshot() {
	s.tb.Helper()
	h := s.host
	if s.Driver == Postgres {
		h.run(h.command(h.bin, "pg_basebackup", "-d", h.dsn, "-D", "replica", "--checkpoint=fast", "--no-sync"))
	} else {
		must(s.tb, h.server.Process.Signal(syscall.SIGSTOP))
		h.run(h.command("/usr/bin", "cp", "-a", "data", "replica"))
		must(s.tb, h.server.Process.Signal(syscall.SIGCONT))
	}
	must(s.tb, h.err)
}

// FailOver kills the server, and starts the replica from Snapshot at its address.
func (s *Server) FailOver() {
	s.tb.Helper()
	s.host.kill()
	data := filepath.Join(s.host.dir, "data")
	must(s.tb, os.RemoveAll(data))
	must(s.tb, os.Rename(filepath.Join(s.host.dir, "replica"), data))
	s.startAgain()
}

// Restart kills the server and starts it again, which loses no commit.
func (s *Server) Restart() {
	s.tb.Helper()
	s.host.kill()
	s.startAgain()
}

func (s *Server) startAgain() {
	s.tb.Helper()
	h, former := s.host, s.host.server
	time.Sleep(time.Second) // MariaDB tells its starts apart by their second.
	h.start(&exec.Cmd{Path: former.Path, Args: former.Args, Dir: former.Dir, Env: former.Env, SysProcAttr: former.SysProcAttr}, h.driver, h.dsn)
	must(s.tb, h.err)
}
