package drill

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/cmd/demo/internal/orders"
	"github.com/tiercache/tiercache/tiered"
)

// plainCache is cache-aside as it is written with care: it gives Redis the same
// timeout as tiercache does, turns to the database when Redis fails, and does
// not wait for a failing Redis twice.
type plainCache struct {
	stage *stage
	redis *redis.Client
}

func startPlain(_ context.Context, st *stage, r role) (instance, error) {
	// As in tiercache, the timeout is a round trip's. If it covered the wait for
	// a connection too, a busy process would take a healthy Redis for a dead one.
	timeout := st.redisTimeout(r)
	client := redis.NewClient(&redis.Options{
		Addr: st.redis.Addr(), Dialer: st.network.dial,
		DialTimeout: timeout, ReadTimeout: timeout, WriteTimeout: timeout,
		PoolTimeout: st.lab.scale.Deadline / 2,
		MaxRetries:  -1, DialerRetries: 1,
	})
	return &plainCache{stage: st, redis: client}, nil
}

func plainKey(id int64) string { return "order:" + strconv.FormatInt(id, 10) }

func (p *plainCache) read(ctx context.Context, id int64) (res tiered.Result[orders.Order], err error) {
	cached, redisErr := p.redis.Get(ctx, plainKey(id)).Bytes()
	if redisErr == nil {
		res.Source = tiered.SourceL2
		err = json.Unmarshal(cached, &res.Value)
		return res, err
	}
	if err := ctx.Err(); err != nil {
		return res, err
	}
	found, err := p.stage.db.query(ctx, []int64{id})
	if err != nil {
		return res, err
	}
	order, ok := found[id]
	if res.Source = tiered.SourceLoader; !ok {
		return res, tiered.ErrNotFound
	}
	if res.Value = order; errors.Is(redisErr, redis.Nil) {
		p.store(ctx, found)
	}
	return res, nil
}

// store is best effort: an order that is not stored is only a later miss.
func (p *plainCache) store(ctx context.Context, found map[int64]orders.Order) {
	pipe := p.redis.Pipeline()
	for id, order := range found {
		encoded, _ := json.Marshal(order) // Strings and integers always encode.
		pipe.Set(ctx, plainKey(id), encoded, p.stage.ttlOf(id))
	}
	_, _ = pipe.Exec(ctx)
}

func (p *plainCache) warm(ctx context.Context, n int) error {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i) + 1
	}
	for batch := range slices.Chunk(ids, p.stage.warmBatch()) {
		found, err := p.stage.db.query(ctx, batch)
		if err != nil {
			return err
		}
		p.store(ctx, found)
	}
	return nil
}

func (p *plainCache) breakers() (Breakers, bool) { return Breakers{}, false }
func (p *plainCache) close()                     { _ = p.redis.Close() }
