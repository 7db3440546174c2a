// Package tags_test measures what invalidated tags cost when there are many. It
// has only benchmarks, which docs/performance.md lists.
package tags_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var must = harness.Must
