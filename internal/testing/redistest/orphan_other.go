//go:build !linux

package redistest

import (
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
)

// dieWithParent asks for nothing, since only Linux has a signal for it. See watch.
func dieWithParent() *syscall.SysProcAttr { return nil }

// watch has a shell kill a server once the test binary has gone, which closes the shell's input.
// Call stop when the server has ended. Windows has no such shell, so only the test's cleanup ends a server there.
func watch(pid int) (stop func(), err error) {
	if runtime.GOOS == "windows" {
		return func() {}, nil
	}
	shell := exec.Command("/bin/sh", "-c", "trap '' INT HUP TERM; read _; kill -9 "+strconv.Itoa(pid))
	if _, err := shell.StdinPipe(); err != nil {
		return nil, err
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}
