// Package outage_test measures how reads are answered while Redis is down. It has
// only benchmarks, whose figures are in docs/performance.md.
package outage_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must
