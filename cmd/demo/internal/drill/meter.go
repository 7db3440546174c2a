package drill

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/cmd/demo/internal/database"
	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/tiered"
)

var errDown = errors.New("the database is down")

// meter is the database's side of the loader. It counts queries as they arrive,
// and gives SQLite, which answers in microseconds, the capacity of a server.
type meter struct {
	db        *database.Database
	queryTime time.Duration
	down      atomic.Bool

	mu      sync.Mutex
	start   time.Time
	queries []time.Duration // When each arrived, in order.
	keys    int
}

func newMeter(db *database.Database, queryTime time.Duration) *meter {
	return &meter{db: db, queryTime: queryTime, start: time.Now()}
}

func (m *meter) query(ctx context.Context, ids []int64) (map[int64]orders.Order, error) {
	m.count(len(ids))
	if m.down.Load() {
		return nil, errDown
	}
	conn, err := m.db.Pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := sleep(ctx, m.queryTime); err != nil {
		return nil, err
	}
	return (&orders.Table{DB: conn}).Select(ctx, ids)
}

func (m *meter) queryOne(ctx context.Context, id int64) (orders.Order, error) {
	found, err := m.query(ctx, []int64{id})
	if _, ok := found[id]; err == nil && !ok {
		err = tiered.ErrNotFound
	}
	return found[id], err
}

// scan is Table.IDs, counted: the filter's builds are outside the limiter, but
// the database feels them.
func (m *meter) scan(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		m.count(0)
		seen := 0
		for id, err := range m.db.Orders.IDs(ctx) {
			if !yield(id, err) {
				return
			}
			if seen++; seen%orders.IDPage == 0 {
				m.count(0)
			}
		}
	}
}

func (m *meter) count(keys int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queries = append(m.queries, time.Since(m.start))
	m.keys += keys
}

// reset starts the count anew, and returns the time that it runs from.
func (m *meter) reset() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.start, m.queries, m.keys = time.Now(), nil, 0
	return m.start
}

func (m *meter) read() (queries []time.Duration, keys int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.queries), m.keys
}
