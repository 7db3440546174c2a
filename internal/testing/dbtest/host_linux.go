package dbtest

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

var (
	hostsMu sync.Mutex
	hosts   []*host
)

// Main runs the tests, and then stops the servers that they have started.
func Main(m *testing.M) {
	m.Run()
	hostsMu.Lock()
	defer hostsMu.Unlock()
	for _, h := range hosts {
		h.stop()
	}
}

// host is a directory and a loopback port for one server. After a step has failed, the
// later ones do nothing.
type host struct {
	bin         string // Where PostgreSQL has its programs.
	dir, port   string
	as          *syscall.Credential
	server      *exec.Cmd
	stopWith    syscall.Signal
	admin       *sql.DB
	driver, dsn string // The administrator's.
	err         error
}

func newHost(stopWith syscall.Signal) *host {
	h := &host{stopWith: stopWith}
	hostsMu.Lock()
	hosts = append(hosts, h)
	hostsMu.Unlock()
	if h.port, h.err = freePort(); h.err == nil {
		h.dir, h.err = os.MkdirTemp("", "tiercache-db-")
	}
	if h.err == nil && os.Getuid() == 0 { // None of the servers runs as root.
		h.err = h.handTo("nobody")
	}
	return h
}

func (h *host) handTo(name string) error {
	owner, err := user.Lookup(name)
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(owner.Uid)
	gid, _ := strconv.Atoi(owner.Gid)
	h.as = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return os.Chown(h.dir, uid, gid)
}

func (h *host) addr() string { return "127.0.0.1:" + h.port }

// tool returns the directory of the programs that make has put in .tools/name.
func (h *host) tool(name string) string {
	_, file, _, _ := runtime.Caller(0)
	dir, err := filepath.EvalSymlinks(filepath.Join(filepath.Dir(file), "../../../.tools", name))
	if err != nil {
		h.err = cmp.Or(h.err, fmt.Errorf("%s is missing: run make test-databases, which installs it: %w", name, err))
	} else if h.command("/usr/bin", "test", "-x", dir).Run() != nil { // The checkout is closed to the server's user.
		h.run(exec.Command("cp", "-a", dir, h.dir))
		dir = filepath.Join(h.dir, filepath.Base(dir))
	}
	return filepath.Join(dir, "bin")
}

// command finds program in a directory that matches a pattern, or else on the path.
func (h *host) command(dirs, program string, args ...string) *exec.Cmd {
	path, _ := exec.LookPath(program)
	if found, _ := filepath.Glob(filepath.Join(dirs, program)); len(found) > 0 {
		path = found[len(found)-1]
	}
	if path == "" && h.err == nil {
		h.err = fmt.Errorf("%s is missing: install the packages postgresql, pgbouncer and mariadb-server", program)
	}
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = h.dir, append(os.Environ(), "TMPDIR="+h.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: h.as, Pdeathsig: h.stopWith}
	return cmd
}

func (h *host) run(cmd *exec.Cmd) {
	if h.err != nil {
		return
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		h.err = fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
}

// start runs the server, and waits until its administrator can connect.
func (h *host) start(cmd *exec.Cmd, driver, dsn string) {
	if h.err != nil {
		return
	}
	var log *os.File
	if log, h.err = os.Create(filepath.Join(h.dir, "server.log")); h.err != nil {
		return
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if h.err = cmd.Start(); h.err != nil {
		return
	}
	h.server, h.driver, h.dsn = cmd, driver, dsn
	if h.admin, h.err = sql.Open(driver, dsn); h.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for h.admin.PingContext(ctx) != nil {
		if time.Sleep(20 * time.Millisecond); ctx.Err() != nil {
			out, _ := os.ReadFile(log.Name())
			h.err = fmt.Errorf("%s did not start:\n%s", cmd, out)
			return
		}
	}
}

func (h *host) exec(statements ...string) {
	for _, statement := range statements {
		if h.err == nil {
			_, h.err = h.admin.Exec(statement)
		}
	}
}

func (h *host) stop() {
	h.kill()
	_ = os.RemoveAll(h.dir)
}

func (h *host) kill() {
	if h.admin != nil {
		_ = h.admin.Close()
	}
	if h.server != nil {
		_ = h.server.Process.Signal(h.stopWith)
		_ = h.server.Wait()
	}
}
