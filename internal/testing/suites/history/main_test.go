// Package history_test runs random reads, writes and faults, records every
// answer, and checks each one against the promises.
//
// history_test.go makes the operations, derived_test.go adds caches that are built
// from others, check_test.go holds the rules, and the faults come from package
// harness. With the build tag "topology" the same histories also run on Sentinel
// and Cluster. Run make chaos for a long one.
package history_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
