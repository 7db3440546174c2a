//go:build databases && linux

package database_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkAdaptiveLimitOnPostgreSQL has 128 readers miss for 45 seconds, and measures the last 10.
func BenchmarkAdaptiveLimitOnPostgreSQL(b *testing.B) {
	db := dbtest.NewPostgres(b).Open(b)
	db.SetMaxIdleConns(64)
	for name, query := range map[string]string{
		"computing": "SELECT count(*) FROM generate_series(1, 50000)",
		"waiting":   "SELECT count(*) FROM pg_sleep(0.1)",
	} {
		for _, adaptive := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/adaptive=%v", name, adaptive), func(b *testing.B) {
				ceiling, _ := limiter.New(limiter.Config{Rate: 1e6, Adaptive: adaptive})
				var lastKey, queries, spent atomic.Int64
				cache, err := tiered.New(tiered.Config[int64, int]{
					Name: "rows", TTL: time.Hour, Limiter: ceiling,
					Load: func(ctx context.Context, _ int64) (n int, err error) {
						began := time.Now()
						err = db.QueryRowContext(ctx, query).Scan(&n)
						if err == nil {
							queries.Add(1)
							spent.Add(int64(time.Since(began)))
						}
						return n, err
					},
				})
				if err != nil {
					b.Fatal(err)
				}
				defer cache.Close()
				ctx, stop := context.WithCancel(b.Context())
				var readers sync.WaitGroup
				for range 128 {
					readers.Go(func() {
						for ctx.Err() == nil {
							_, _ = cache.Get(ctx, lastKey.Add(1)) // The figures count what was answered.
						}
					})
				}
				time.Sleep(35 * time.Second)
				queries.Store(0)
				spent.Store(0)
				time.Sleep(10 * time.Second)
				b.ReportMetric(float64(queries.Load())/10, "queries/s")
				b.ReportMetric(float64(spent.Load())/1e6/float64(queries.Load()), "ms/query")
				b.ReportMetric(float64(ceiling.Stats().Limits.MaxInFlight), "slots")
				stop()
				readers.Wait()
			})
		}
	}
}
