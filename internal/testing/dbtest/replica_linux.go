package dbtest

import (
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Replica is a server that replays the commits of another. Both belong to one test.
type Replica struct {
	*Server
	// source is MySQL's word for the primary, and replica its word for this server.
	source, replica string
}

// NewStandby starts a replica of a PostgreSQL server.
func (s *Server) NewStandby() *Replica {
	s.tb.Helper()
	h := newHost(syscall.SIGQUIT)
	s.tb.Cleanup(h.stop)
	h.bin = s.host.bin
	h.run(h.command(h.bin, "pg_basebackup", "-d", s.host.dsn, "-D", "data", "-R", "--checkpoint=fast", "--no-sync"))
	server := h.command(h.bin, "postgres", "-D", "data", "-h", "127.0.0.1", "-p", h.port, "-k", h.dir, "-N", "400", "--fsync=false")
	h.start(server, Postgres, fmt.Sprintf("host=%s port=%s user=admin dbname=postgres", h.dir, h.port))
	must(s.tb, h.err)
	return &Replica{Server: s.twinOn(h)}
}

func (s *Server) twinOn(h *host) *Server {
	d := s.Database
	d.Addr = h.addr()
	return &Server{d, s.tb, h}
}

// StartMySQLPair starts a primary of MySQL 8.4 with one empty database, and its replica.
func StartMySQLPair(tb testing.TB) (*Server, *Replica) {
	tb.Helper()
	return startPair(tb, "SOURCE", "REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1", func() *host {
		h := startMySQL8()
		h.exec("SET GLOBAL enforce_gtid_consistency = ON", "SET GLOBAL gtid_mode = OFF_PERMISSIVE", "SET GLOBAL gtid_mode = ON_PERMISSIVE",
			"SET GLOBAL gtid_mode = ON", "RESET BINARY LOGS AND GTIDS")
		return h
	})
}

// StartMariaDBPair starts a primary with one empty database, and its replica.
func StartMariaDBPair(tb testing.TB) (*Server, *Replica) {
	tb.Helper()
	return startPair(tb, "MASTER", "SLAVE", "CHANGE MASTER TO MASTER_USE_GTID = slave_pos", func() *host {
		h := startMariaDBWith("--log-bin=binlog", "--relay-log=relay")
		h.exec("RESET MASTER")
		return h
	})
}

func startPair(tb testing.TB, source, replica, change string, start func() *host) (*Server, *Replica) {
	tb.Helper()
	var hosts [2]*host
	var starting sync.WaitGroup
	for i := range hosts {
		starting.Go(func() {
			hosts[i] = start()
			hosts[i].exec(fmt.Sprint("SET GLOBAL server_id = ", i+1))
		})
	}
	starting.Wait()
	tb.Cleanup(hosts[1].stop)
	primary := newServer(tb, hosts[0])
	hosts[1].exec(fmt.Sprintf("%s, %s_HOST = '127.0.0.1', %[2]s_PORT = %s, %[2]s_USER = 'admin', %[2]s_PASSWORD = '%[4]s'", change, source, hosts[0].port, Password), "START "+replica)
	must(tb, hosts[1].err)
	return primary, &Replica{primary.twinOn(hosts[1]), source, replica}
}

// Admin runs statements as the administrator, in no database of the test's.
func (s *Server) Admin(statements ...string) {
	s.tb.Helper()
	Exec(s.tb, s.host.admin, statements...)
}

// SetDelay has the replica apply each commit so many seconds after it was made. It returns once that holds.
func (r *Replica) SetDelay(seconds int) {
	r.tb.Helper()
	if r.Driver != Postgres {
		change := map[string]string{"SOURCE": "REPLICATION SOURCE", "MASTER": "MASTER"}[r.source]
		r.Admin("STOP "+r.replica, fmt.Sprintf("CHANGE %s TO %s_DELAY = %d", change, r.source, seconds), "START "+r.replica)
		return
	}
	// A restart is the only way to know that the process which replays has read the setting.
	r.Admin(fmt.Sprintf("ALTER SYSTEM SET recovery_min_apply_delay = '%ds'", seconds))
	r.host.stopWith = syscall.SIGINT
	r.host.kill()
	r.host.stopWith = syscall.SIGQUIT
	r.startAgain()
}

// Pause stops the replica from applying commits, until Resume.
func (r *Replica) Pause() {
	r.tb.Helper()
	if r.Driver != Postgres {
		r.Admin("STOP " + r.replica + " SQL_THREAD")
		return
	}
	for state := ""; state != "paused"; time.Sleep(time.Millisecond) {
		r.Admin("SELECT pg_wal_replay_pause()")
		must(r.tb, r.host.admin.QueryRowContext(r.tb.Context(), "SELECT pg_get_wal_replay_pause_state()").Scan(&state))
	}
}

// Resume ends a Pause.
func (r *Replica) Resume() {
	r.tb.Helper()
	if r.Driver == Postgres {
		r.Admin("SELECT pg_wal_replay_resume()")
	} else {
		r.Admin("START " + r.replica + " SQL_THREAD")
	}
}

// Promote makes the replica a primary, with the commits that it has received.
func (r *Replica) Promote() {
	r.tb.Helper()
	if r.Driver == Postgres {
		r.Admin("SELECT pg_promote()")
	} else {
		r.Admin("STOP " + r.replica)
	}
}

// Kill ends the server.
func (s *Server) Kill() { s.host.kill() }

// Pooled returns the database behind a PgBouncer of its own, which gives each transaction any
// of three connections.
func (s *Server) Pooled() Database {
	s.tb.Helper()
	h := startPgBouncer(s.host.port)
	s.tb.Cleanup(h.stop)
	must(s.tb, h.err)
	d := s.Database
	d.Addr, d.pooled = h.addr(), true
	return d
}
