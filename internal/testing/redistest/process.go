package redistest

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"time"
)

const binaryVariable = "TIERCACHE_REDIS_SERVER"

// forking is held to start a child and, shared, to open and close a listener.
// Between fork and exec a child has a copy of every socket, which would keep a
// closed listener's port busy.
var forking sync.RWMutex

// process is one run of redis-server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	frozen bool
}

// findBinary returns an absolute path, because servers run in their own directories.
func findBinary() (string, error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv(binaryVariable), "redis-server"))
	if err != nil {
		return "", fmt.Errorf("%w\ninstall Redis 7.0 or later (apt-get install redis-server, or brew install redis), "+
			"or set %s to the server's path", err, binaryVariable)
	}
	return filepath.Abs(path)
}

// startProcess runs a server in dir, and returns once it has logged the text ready.
// Unlike a PING, the log needs no password and cannot come from another server.
func startProcess(dir, ready string, args []string) (*process, error) {
	binary, err := findBinary()
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "server.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p := &process{cmd: exec.Command(binary, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	p.cmd.SysProcAttr = dieWithParent()
	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, err
	}
	if err := p.awaitLog(log.Name(), ready); err != nil {
		p.kill()
		return nil, err
	}
	return p, nil
}

func (p *process) run(started chan<- error) {
	// Linux sends the parent-death signal when the thread that forked ends, so
	// that thread must last as long as the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)

	stopWatching, err := p.fork()
	started <- err
	if err == nil {
		_ = p.cmd.Wait() // being killed is the usual end
		stopWatching()
	}
}

func (p *process) fork() (stopWatching func(), err error) {
	forking.Lock()
	defer forking.Unlock()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	if stopWatching, err = watch(p.cmd.Process.Pid); err != nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	}
	return stopWatching, err
}

func (p *process) awaitLog(path, text string) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		alive := p.alive() // before the read, so that a dead server's log is complete
		log, err := os.ReadFile(path)
		switch {
		case err != nil:
			return err
		case !alive:
			return fmt.Errorf("%s exited:\n%s", p.cmd, log)
		case bytes.Contains(log, []byte(text)):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("%s is not ready after %v:\n%s", p.cmd, patience, log)
		}
	}
}

func (p *process) alive() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has already exited
	<-p.exited
}
