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
	dir, port string
	as        *syscall.Credential
	server    *exec.Cmd
	stopWith  syscall.Signal
	admin     *sql.DB
	err       error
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

// command finds program on the path, or else where Debian keeps it.
func (h *host) command(debianDir, program string, args ...string) *exec.Cmd {
	path, _ := exec.LookPath(program)
	if found, _ := filepath.Glob(filepath.Join(debianDir, program)); len(found) > 0 {
		path = cmp.Or(path, found[len(found)-1])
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
	h.server = cmd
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
	if h.admin != nil {
		_ = h.admin.Close()
	}
	if h.server != nil {
		_ = h.server.Process.Signal(h.stopWith)
		_ = h.server.Wait()
	}
	_ = os.RemoveAll(h.dir)
}
