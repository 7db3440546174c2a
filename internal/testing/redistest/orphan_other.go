//go:build !linux

package redistest

import "syscall"

// dieWithParent asks for nothing here: only the test's cleanup ends a server.
func dieWithParent() *syscall.SysProcAttr { return nil }
