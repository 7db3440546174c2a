package load

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/base/mono"
	"github.com/tiercache/tiercache/internal/base/stat"
)

// Counters counts a cache's loads. The comments of tiered.LoadStats say what each means.
type Counters struct {
	OK, Failed, KeysExpired, KeysNotFound, LeaseWaits atomic.Uint64
	Storing                                           atomic.Int64

	Latency, BatchSizes *stat.Histogram
	MostLoaded          *stat.Top
}

func newCounters() *Counters {
	return &Counters{Latency: stat.NewLatency(), BatchSizes: stat.NewSizes(), MostLoaded: stat.NewTop()}
}

func (n *Counters) keyStarted(hash uint64, text string, expired bool, now mono.Time) {
	n.MostLoaded.Observe(hash, now, func(b []byte) []byte { return append(b, text...) })
	if expired {
		n.KeysExpired.Add(1)
	}
}

func (n *Counters) callEnded(keys int, took time.Duration, err error) {
	n.Latency.Observe(int64(took))
	n.BatchSizes.Observe(int64(keys))
	if err != nil && !errors.Is(err, errSomeAbsent) {
		n.Failed.Add(1)
	} else {
		n.OK.Add(1)
	}
}
