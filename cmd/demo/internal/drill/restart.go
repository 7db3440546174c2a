package drill

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/tiered"
)

// seat is a place in the fleet, whose instance may be replaced under traffic.
type seat struct{ atomic.Pointer[occupant] }

type occupant struct {
	instance
	serving sync.RWMutex // Each read holds it for reading.
}

func (s *seat) read(ctx context.Context, id int64) (tiered.Result[orders.Order], error) {
	o := s.Load()
	for !o.serving.TryRLock() { // It has just been replaced.
		o = s.Load()
	}
	defer o.serving.RUnlock()
	return o.read(ctx, id)
}

// restartFleet replaces every instance with one that has nothing in memory. An old one closes
// when its reads have ended.
func (st *stage) restartFleet(ctx context.Context) error {
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, s := range st.fleet {
		in, err := st.subject.start(ctx, st, restarting)
		if err != nil {
			return err
		}
		old := s.Swap(&occupant{instance: in})
		closing.Go(func() {
			old.serving.Lock()
			old.close()
		})
	}
	return nil
}
