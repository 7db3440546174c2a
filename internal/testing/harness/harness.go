// Package harness runs several caches against real Redis servers, for the tests
// in the root package and in internal/testing/suites.
//
// A test starts a server with package redistest, makes a [Database], and starts
// some [Process] values with [StartFleet] or [StartPair]. It then sends them
// traffic with [StartReads] and [StartWrites], breaks Redis by hand or with an
// [Injector], and compares what the caches answer with what the database holds.
//
// Keys are integers, and every value is a [Row] that carries its version, so a
// test can tell which write an answer came from.
package harness

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

// Main is the body of a suite's TestMain. It silences go-redis, which would log
// every failed dial, and runs the tests.
func Main(m *testing.M) {
	logging.Disable()
	m.Run()
}

// Must ends the test if err is not nil.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// RepoPath turns a path that is relative to the root of the repository into an
// absolute one.
func RepoPath(tb testing.TB, path string) string {
	tb.Helper()
	dir, err := os.Getwd()
	Must(tb, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, path)
		}
	}
	tb.Fatal("found no go.mod in the working directory or above it")
	return ""
}
