//go:build topology

// Package topology_test tests the cache on Sentinel and Cluster, through
// failovers and moving slots. Run make test-topology.
package topology_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must
