package redistest

import (
	"testing"
	"time"
)

// patience bounds every wait. It is far more than any step needs, so that only
// a real fault reaches it on a busy machine.
const patience = 30 * time.Second

// Eventually polls cond until it is true, and fails the test after 30 seconds.
// The failure reads "waiting for " followed by what.
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up after %v of waiting for %s", patience, what)
		}
		time.Sleep(pause)
	}
}
