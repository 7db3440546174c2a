package history_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
)

// startTagStorm invalidates about 2,000 tags a second that no row has. Within
// seconds, the tags that matter have left the table in Redis and every mirror,
// and a gap in the feed hides more tags than a process will list.
func (h *history) startTagStorm(tb testing.TB, seed uint64, stalls *harness.Stalls) (stop func()) {
	// The storm would turn a small journal into a Clear at each fault.
	writer := h.members[1]
	return harness.CallAtRate(tb, 10, func(n int, due time.Duration) {
		if stalls.PingIsLate() || harness.Clock()-due > harness.StallAfter/2 {
			return
		}
		rng := rand.New(rand.NewPCG(seed+2, uint64(n)))
		tags := make([]string, rng.IntN(400))
		for i := range tags {
			tags[i] = strconv.Itoa(rng.IntN(1_000_000))
		}
		if err := writer.InvalidateTags(context.Background(), tags...); err != nil {
			tb.Errorf("%s: InvalidateTags: %v", writer.name, err)
		}
	})
}
