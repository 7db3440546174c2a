package guard_test

import (
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/internal/base/guard"
)

func TestEveryWayOutIsReported(t *testing.T) {
	for _, tc := range []struct {
		f     func() error
		want  string
		isEOF bool
	}{
		{func() error { return io.EOF }, "EOF", true},
		{func() error { panic(io.EOF) }, "Load panicked: EOF\n\ngoroutine ", false},
		{func() error { runtime.Goexit(); return nil }, "Load called runtime.Goexit", false},
	} {
		done := make(chan error)
		go guard.Run("Load", tc.f, func(err error) { done <- err })
		if err := <-done; err == nil || !strings.HasPrefix(err.Error(), tc.want) || errors.Is(err, io.EOF) != tc.isEOF {
			t.Errorf("error is %q, want one that starts with %q", err, tc.want)
		}
	}
}
