//go:build unix

package child

import (
	"encoding/gob"
	"encoding/json"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
)

const settingsVariable = "TIERCACHE_TEST_CHILD"

// Main is for the first line of TestMain. In a process from [Start] it calls run, and never
// returns. That process ends when run returns or its parent has gone. Any goroutine may call report.
func Main[Settings, Report any](run func(settings Settings, report func(Report)) error) {
	text, isChild := os.LookupEnv(settingsVariable)
	if !isChild {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	var settings Settings
	if err := json.Unmarshal([]byte(text), &settings); err != nil {
		log.Fatal(err)
	}
	var mu sync.Mutex
	encoder := gob.NewEncoder(os.Stdout)
	log.Fatal("A child process has ended: ", run(settings, func(r Report) {
		mu.Lock()
		defer mu.Unlock()
		_ = encoder.Encode(r) // It fails only if the parent has gone.
	}))
}

// Process is another copy of the test binary.
type Process struct {
	cmd *exec.Cmd
	// Kill ends the process as a crash would, and waits until its last report has been passed on.
	Kill func()
}

// Start runs the function that was given to [Main] in a new process, until the test ends. It
// passes that process's reports to receive, one at a time. The test fails if the process ends by itself.
func Start[Settings, Report any](tb testing.TB, settings Settings, receive func(Report)) *Process {
	tb.Helper()
	must := func(err error) {
		if err != nil {
			tb.Fatalf("Starting a child process: %v", err)
		}
	}
	text, err := json.Marshal(settings)
	must(err)
	binary, err := os.Executable()
	must(err)
	cmd := exec.Command(binary) //nolint:noctx // Kill ends it.
	cmd.Env, cmd.Stderr = append(os.Environ(), settingsVariable+"="+string(text), "GORACE=halt_on_error=1"), os.Stderr
	_, err = cmd.StdinPipe()
	must(err)
	reports, err := cmd.StdoutPipe()
	must(err)
	must(cmd.Start())

	var receiving sync.WaitGroup
	receiving.Go(func() {
		for decoder := gob.NewDecoder(reports); ; {
			var r Report
			if decoder.Decode(&r) != nil {
				return
			}
			receive(r)
		}
	})
	p := &Process{cmd: cmd, Kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		receiving.Wait()
		if err := cmd.Wait(); cmd.ProcessState.Exited() {
			tb.Errorf("A child process had ended by itself: %v", err)
		}
	})}
	tb.Cleanup(p.Kill)
	return p
}

// Freeze suspends the process until Thaw.
func (p *Process) Freeze() { _ = p.cmd.Process.Signal(syscall.SIGSTOP) }

// Thaw ends a Freeze.
func (p *Process) Thaw() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }

// Interrupt sends the process SIGINT.
func (p *Process) Interrupt() { _ = p.cmd.Process.Signal(syscall.SIGINT) }
