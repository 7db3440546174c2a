// Package soak_test looks for leaks while Redis fails again and again. Run make
// soak to give a slow leak time to show.
package soak_test

import (
	"testing"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
