package history_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/tiered"
)

// largeFleet has large values, and two processes that are far from Redis. So its
// reads, stores and invalidations travel in different lanes, with several round
// trips in flight in each, and overtake each other.
func largeFleet(tb testing.TB, d harness.Deployment) *history {
	h := newHistory(64, tiered.Config[int, harness.Row]{Name: "large", TTL: time.Hour, Codec: paddedCodec{}})
	h.clearEvery = 500
	distant := func(s *harness.Settings) { s.Distance = 20 * time.Millisecond }
	h.addMember(tb, d, "large, distant", distant, harness.Batched)
	h.addMember(tb, d, "large, distant, no L1", distant, harness.WithoutL1)
	h.addMember(tb, d, "large, strict", harness.Strict)
	return h
}

// paddedCodec makes one row in eight 200 KB long, and leaves the others small. The
// cache's estimate of their size then keeps crossing the line between two lanes.
type paddedCodec struct{}

func (paddedCodec) Marshal(row harness.Row) ([]byte, error) {
	data, err := json.Marshal(row)
	if (row.Key+row.Version)%8 == 0 {
		data = append(append(data, 0), make([]byte, 200_000)...)
	}
	return data, err
}

func (paddedCodec) Unmarshal(data []byte) (row harness.Row, err error) {
	data, _, _ = bytes.Cut(data, []byte{0})
	err = json.Unmarshal(data, &row)
	return row, err
}
