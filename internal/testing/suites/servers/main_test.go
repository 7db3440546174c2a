// Package servers_test tests the cache against single Redis servers that are
// restricted, full, read-only, demoted or wrong about the time.
package servers_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must
