package drill

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/cmd/demo/internal/progress"
	"github.com/tiercache/tiercache/cmd/demo/internal/redisserver"
	"github.com/tiercache/tiercache/cmd/demo/internal/traffic"
)

const watchEvery = 50 * time.Millisecond

// stage is one subject's run through one scenario.
type stage struct {
	scenario
	lab     *Lab
	redis   redisserver.Server
	db      *meter
	subject subject
	network network
	fleet   []*seat
}

// set brings the stage to where the traffic begins.
func (st *stage) set(ctx context.Context, sub subject) (err error) {
	st.instances, st.ttl = cmp.Or(st.instances, 1), cmp.Or(st.ttl, time.Hour)
	st.subject = sub
	st.db = newMeter(st.lab.db, cmp.Or(st.queryTime, defaultQueryTime))
	if st.redis, err = st.lab.startRedis(ctx); err != nil {
		return err
	}
	for range st.instances {
		in, err := sub.start(ctx, st, serving)
		if err != nil {
			return err
		}
		s := new(seat)
		s.Store(&occupant{instance: in})
		st.fleet = append(st.fleet, s)
	}
	// A process of its own fills Redis, so that tiercache too starts with nothing in memory.
	if st.warm > 0 {
		job, err := sub.start(ctx, st, filling)
		if err != nil {
			return err
		}
		err = job.warm(ctx, st.warm)
		if job.close(); err != nil {
			return fmt.Errorf("filling Redis: %w", err)
		}
	}
	if st.prepare != nil {
		return st.prepare(ctx, st)
	}
	return nil
}

func (st *stage) close() {
	for _, s := range st.fleet {
		s.Load().close()
	}
	if st.redis != nil {
		st.redis.Kill()
	}
}

// ttlOf returns how long an order is cached, by either subject.
func (st *stage) ttlOf(id int64) time.Duration {
	if st.hotTTL > 0 && id >= st.hotFrom {
		return st.hotTTL
	}
	return st.ttl
}

// readOnce reads orders 1 to n, before the measured traffic.
func (st *stage) readOnce(ctx context.Context, n int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(100)
	for id := range int64(n) {
		group.Go(func() error {
			_, err := st.fleet[0].read(ctx, id+1)
			return err
		})
	}
	return group.Wait()
}

// play sends the traffic and the events, and measures what happens.
func (st *stage) play(ctx context.Context, bar *progress.Bar) (Result, error) {
	plan := traffic.Plan{
		Requests: int(st.length.Seconds() * float64(st.rate)), Rate: st.rate, IDs: st.ids, Callers: st.callers,
		Rows: st.lab.scale.rows(), Deadline: st.lab.scale.Deadline,
	}
	var readers []traffic.Reader
	for _, in := range st.fleet {
		readers = append(readers, in.read)
	}
	rec := recording{plan: plan, samples: make([]traffic.Sample, plan.Requests)}
	runtime.GC() // The garbage of one run is not the next one's to collect.

	var ended atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	sending, sent := context.WithCancel(ctx)
	defer sent()
	start := st.db.reset()
	group.Go(func() error {
		defer sent()
		err := plan.Send(ctx, start, readers, func(i int, s traffic.Sample) {
			rec.samples[i] = s
			ended.Add(1)
		})
		rec.elapsed = time.Since(start)
		return err
	})
	group.Go(func() error { return st.happen(ctx, start) })
	for sleep(sending, watchEvery) == nil {
		bar.Set(int(ended.Load()), plan.Requests)
		if b, ok := st.fleet[0].Load().breakers(); ok {
			b.At = time.Since(start)
			rec.breakers = append(rec.breakers, b)
		}
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	rec.queries, rec.keys = st.db.read()
	return rec.result(st.length), nil
}

func (st *stage) happen(ctx context.Context, start time.Time) error {
	for _, e := range st.events {
		if err := sleep(ctx, time.Until(start.Add(e.at))); err != nil {
			return err
		}
		if e.do == nil {
			continue
		}
		if err := e.do(ctx, st); err != nil {
			return fmt.Errorf("at %q: %w", e.label, err)
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
