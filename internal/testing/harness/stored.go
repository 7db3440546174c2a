package harness

import (
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// AwaitStores waits until Redis has answered for what the caches have loaded so far. A read
// returns before that, so a test needs it before it looks into Redis or breaks it.
func AwaitStores[C interface{ Stats() tiered.Stats }](caches ...C) {
	deadline := time.Now().Add(30 * time.Second)
	for _, c := range caches {
		for c.Stats().Loads.Storing > 0 && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond / 4)
		}
	}
}
