package redistest

import "syscall"

// dieWithParent covers the ends of a test binary that run no cleanup: a timeout, a crash, a signal.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// watch is for the systems that lack that signal.
func watch(int) (stop func(), err error) { return func() {}, nil }
