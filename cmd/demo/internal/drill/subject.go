package drill

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/tiered"
)

// subject is a way to cache orders.
type subject struct {
	name  string
	start func(context.Context, *stage, role) (instance, error)
}

var (
	plain     = subject{"plain", startPlain}
	tiercache = subject{"tiercache", startTiercache}
)

// role is what an instance is started for.
type role int

const (
	serving    role = iota
	filling         // It fills Redis before the traffic, and is not measured.
	restarting      // It replaces another under traffic, and waits for nothing.
)

// setupTimeout bounds the steps that are not measured.
const setupTimeout = time.Minute

// instance stands for one process of a subject.
type instance interface {
	read(ctx context.Context, id int64) (tiered.Result[orders.Order], error)
	// warm loads orders 1 to n.
	warm(ctx context.Context, n int) error
	// breakers returns their states, if it has any.
	breakers() (Breakers, bool)
	close()
}

func (st *stage) redisTimeout(r role) time.Duration {
	if r == filling {
		return setupTimeout
	}
	return st.lab.scale.RedisTimeout
}

// warmBatch is how many orders either subject warms with one query.
func (st *stage) warmBatch() int {
	if st.lab.program == "" {
		return 100 // All that the embedded Redis can store within its timeout.
	}
	return 500
}
