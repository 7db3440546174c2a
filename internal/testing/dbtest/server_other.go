//go:build !linux

package dbtest

import "testing"

// Main runs the tests. The servers are started only on Linux.
func Main(m *testing.M) { m.Run() }
