package redistest

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

const (
	// adminUser runs Do, so that a test is free to restrict the default user.
	// It takes any password.
	adminUser = "redistest"

	dumpFile = "dump.rdb"
)

// Server is a redis-server process that keeps its address across restarts.
type Server struct {
	tb      testing.TB
	dir     string
	network string
	addr    string
	tls     *tls.Config
	args    []string
	ready   string // what the server logs once it takes commands

	mu       sync.Mutex
	process  *process
	snapshot []byte
}

// Start runs a server on a free port until the test ends. The arguments go to
// redis-server, as in Start(t, "--maxmemory", "8mb"). Nothing is persisted
// unless they ask for it, and the DEBUG command is allowed.
func Start(tb testing.TB, args ...string) *Server {
	tb.Helper()
	p := reservePort(tb)
	s := newServer(tb, "tcp", p.addr())
	s.launch([]string{"--port", p.String()}, args)
	return s
}

// StartUnix is [Start] for a server that listens only on a Unix socket, whose path is its Addr.
func StartUnix(tb testing.TB, args ...string) *Server {
	tb.Helper()
	s := newServer(tb, "unix", "")
	s.addr = filepath.Join(s.dir, "redis.sock")
	s.ready = "eady to accept connections" // Redis 7.0 words this line differently for a socket
	s.launch([]string{"--port", "0", "--unixsocket", s.addr}, args)
	return s
}

func newServer(tb testing.TB, network, addr string) *Server {
	tb.Helper()
	// The path of tb.TempDir holds the test's name, and can be too long for a socket.
	dir, err := os.MkdirTemp("", "redistest") //nolint:usetesting // see above
	s := &Server{tb: tb, dir: dir, network: network, addr: addr, ready: "Ready to accept connections"}
	if err != nil {
		tb.Fatalf("redistest: %v", err)
	}
	tb.Cleanup(func() {
		s.Kill()
		if err := os.RemoveAll(dir); err != nil {
			tb.Errorf("redistest: %v", err)
		}
	})
	return s
}

func (s *Server) launch(listen, extra []string) {
	s.tb.Helper()
	s.args = slices.Concat(listen, []string{
		"--bind", loopback,
		"--save", "",
		"--enable-debug-command", "local",
		"--user", adminUser, "on", "nopass", "~*", "&*", "+@all",
	}, extra)
	s.Restart()
}

// Addr returns the server's host and port, or the path of its socket.
func (s *Server) Addr() string { return s.addr }

// Options returns what a client needs to reach the server, and nothing more.
// The caller may change the result.
func (s *Server) Options() *redis.Options {
	return &redis.Options{Network: s.network, Addr: s.addr, TLSConfig: s.tls.Clone()}
}

// Client returns a new client on go-redis's default options. It is closed with the test.
func (s *Server) Client() *redis.Client { return closeWith(s.tb, redis.NewClient(s.Options())) }

// Do runs one command with every permission, on a connection of its own, and
// fails the test on an error. The reply is in RESP2: a string, an int64, a
// slice of replies, or nil.
func (s *Server) Do(args ...any) any {
	s.tb.Helper()
	reply, err := s.do(args...)
	s.check(err)
	return reply
}

func (s *Server) do(args ...any) (any, error) {
	admin := s.admin()
	defer admin.Close()
	// The test's own context has ended by the time its cleanups call Do.
	reply, err := admin.Do(context.Background(), args...).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, fmt.Errorf("%v: %w", args[:min(len(args), 2)], err)
	}
	return reply, nil
}

func (s *Server) admin() *redis.Client {
	opts := s.Options()
	opts.Username, opts.Password = adminUser, adminUser
	opts.Protocol, opts.DisableIdentity = 2, true
	opts.MaxRetries, opts.DialerRetries = -1, 1
	opts.DialTimeout, opts.ReadTimeout = patience, patience
	return redis.NewClient(opts)
}

// Info returns one field of INFO, such as "run_id" or "cmdstat_get", or "" if there is none.
func (s *Server) Info(field string) string {
	s.tb.Helper()
	for line := range strings.Lines(s.text("INFO", "everything")) {
		if value, ok := strings.CutPrefix(line, field+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// text is Do for a query that answers with a string. It asks again if the
// connection drops, since Sentinel disconnects the clients of a server that it
// reconfigures.
func (s *Server) text(args ...any) string {
	s.tb.Helper()
	reply, err := s.do(args...)
	for retries := 3; err != nil && retries > 0; retries-- {
		reply, err = s.do(args...)
	}
	s.check(err)
	return fmt.Sprint(reply)
}

// Kill ends the server as a crash would. It does nothing to a dead one.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.kill()
	}
}

// Freeze suspends the server until Thaw. The kernel still accepts connections
// and commands for it, and those commands run when it thaws.
func (s *Server) Freeze() {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.process.alive() {
		s.check(errors.New("it is dead, and cannot be frozen"))
	}
	if !s.process.frozen {
		s.check(s.process.freeze())
		s.process.frozen = true
	}
}

// Thaw resumes a frozen server. It does nothing to any other.
func (s *Server) Thaw() {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process.frozen && s.process.alive() {
		s.check(s.process.thaw())
		s.process.frozen = false
	}
}

// Restart kills the server if it is alive, and starts an empty one at the same address.
func (s *Server) Restart() {
	s.tb.Helper()
	s.restart(nil)
}

// Snapshot saves the server's data for RestartFromSnapshot, in place of any earlier snapshot.
func (s *Server) Snapshot() {
	s.tb.Helper()
	s.Do("SAVE")
	dump, err := os.ReadFile(filepath.Join(s.dir, dumpFile))
	s.check(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshot = dump
}

// RestartFromSnapshot is Restart with the data of the last Snapshot.
func (s *Server) RestartFromSnapshot() {
	s.tb.Helper()
	s.mu.Lock()
	dump := s.snapshot
	s.mu.Unlock()
	if dump == nil {
		s.check(errors.New("RestartFromSnapshot needs an earlier Snapshot"))
	}
	s.restart(dump)
}

func (s *Server) restart(dump []byte, extra ...string) {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil {
		s.process.kill()
	}
	s.check(os.RemoveAll(filepath.Join(s.dir, "appendonlydir")))
	s.check(os.RemoveAll(filepath.Join(s.dir, dumpFile)))
	if dump != nil {
		s.write(dumpFile, dump)
	}
	p, err := startProcess(s.dir, s.ready, slices.Concat(s.args, extra))
	s.check(err)
	s.process = p
}

// write puts a file in the server's directory and returns its path.
func (s *Server) write(name string, data []byte) string {
	s.tb.Helper()
	path := filepath.Join(s.dir, name)
	s.check(os.WriteFile(path, data, 0o600))
	return path
}

func (s *Server) check(err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatalf("redistest: server %s: %v", s.addr, err)
	}
}

func closeWith[C io.Closer](tb testing.TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() }) // the test may have closed it already
	return client
}
