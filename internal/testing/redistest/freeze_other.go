//go:build !unix

package redistest

import (
	"errors"
	"runtime"
)

var errCannotFreeze = errors.New("a process cannot be frozen on " + runtime.GOOS + "; use a Link's Blackhole in its place")

func (*process) freeze() error { return errCannotFreeze }
func (*process) thaw() error   { return errCannotFreeze }
