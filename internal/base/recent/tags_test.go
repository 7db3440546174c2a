package recent

import (
	"math/rand/v2"
	"testing"
)

func TestEveryTagIsRememberedOrCoveredByTheFloor(t *testing.T) {
	const limit = 8
	var table Tags[int64]
	truth := map[uint64]int64{}
	for now := int64(10); now < 5000; now++ {
		tag, at := rand.Uint64N(50), now-rand.Int64N(9) // They may arrive out of order.
		if news := table.Add(tag, at, limit); !news && at > truth[tag] {
			t.Fatalf("tag %d at %d was not news, although it was last added at %d", tag, at, truth[tag])
		}
		truth[tag] = max(truth[tag], at)
		for tag, want := range truth {
			if got := table.Last(tag); got > want || (got < want && want > table.ForgottenUpTo()) {
				t.Fatalf("Last(%d) = %d with the floor at %d, want %d", tag, got, table.ForgottenUpTo(), want)
			}
		}
		if size := len(table.newer) + len(table.older); size > 2*limit || table.ForgottenUpTo() > now-limit {
			t.Fatalf("at %d the table has %d tags, and its floor is %d", now, size, table.ForgottenUpTo())
		}
	}
}
