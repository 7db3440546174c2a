package cachetest

import (
	"testing"
	"time"
)

// GiveUpSoon shortens every wait until restore is called. The test must not be parallel.
func GiveUpSoon(tb testing.TB) (restore func()) {
	before := patience
	patience, restore = 100*time.Millisecond, func() { patience = before }
	tb.Cleanup(restore)
	return restore
}
