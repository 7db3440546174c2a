package metrics

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/breaker"
	"github.com/tiercache/tiercache/replica"
	"github.com/tiercache/tiercache/tiered"
)

// member is a cache under the name that the collector reports it by.
type member struct {
	source  Source
	name    string
	added   time.Time
	history history
	fence   atomic.Pointer[Fence] // Nil unless the cache's loader reads a replica.
}

// snapshot is all that is known of a member at one moment.
type snapshot struct {
	tiered.Stats
	fence   Fence
	replica *replica.Stats // It and fence are nil without a replica.
}

func (m *member) stats() snapshot {
	s := snapshot{Stats: m.source.Stats()}
	if fence := m.fence.Load(); fence != nil {
		s.fence, s.replica = *fence, new((*fence).Stats())
	}
	// A cluster that has never answered has no nodes, so nothing would show that it is down.
	if s.L2 != nil && len(s.L2.Nodes) == 0 && (s.L2.Problem != "" || time.Since(m.added) >= settleTime) {
		s.L2.Nodes = []tiered.NodeStats{{Addr: "cluster", Breaker: breaker.Stats{State: breaker.Open, Since: m.added}}}
	}
	return s
}
