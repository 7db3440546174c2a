//go:build databases && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testing/dbtest"
	"github.com/tiercache/tiercache/internal/testing/redistest"
)

func TestRandomHistoryOnPostgreSQLWithALaggingReplica(t *testing.T) {
	primary := dbtest.StartPostgres(t)
	standby := primary.NewStandby()
	h, isPaused := newHistory(t, addresses{Database: primary.DSN(), Replica: standby.DSN()}), false
	h.faults = append(h.faults, func() {
		if isPaused = !isPaused; isPaused {
			standby.Pause()
		} else {
			standby.Resume()
		}
	})
	h.run()
}

// BenchmarkPage reads 1,000 pages, the popular ones more often. One operation in 100 adds a comment.
func BenchmarkPage(b *testing.B) {
	const pages = 1000
	for _, way := range []string{"no cache", "cache-aside", "table"} {
		b.Run(way, func(b *testing.B) {
			ctx, server, database := b.Context(), redistest.Start(b), dbtest.NewPostgres(b)
			db := database.Open(b)
			db.SetMaxIdleConns(16)
			dbtest.Exec(b, db, schema, "INSERT INTO users SELECT n, n || '@x', n FROM generate_series(0, 99) n",
				fmt.Sprintf("INSERT INTO articles SELECT n, n, n %% 100, 'Title', repeat('word ', 400), '{go,sql}', n FROM generate_series(0, %d) n", pages-1),
				fmt.Sprintf("INSERT INTO comments SELECT -n, n %% %d, n %% 97, repeat('word ', 20), 0 FROM generate_series(1, %d) n", pages, 10*pages), "ANALYZE")
			plain := &direct{db: db}
			read, wrote, queries := plain.page, func(string) error { return nil }, plain.queries.Load
			switch way {
			case "cache-aside":
				client := server.Client()
				read, wrote = cacheAside(client, plain.page), func(slug string) error { return client.Del(ctx, slug).Err() }
			case "table":
				blog, err := open(ctx, config{database: database.DSN(), redis: "redis://" + server.Addr(), logger: slog.New(slog.DiscardHandler)})
				must(b, err)
				defer blog.close()
				must(b, blog.pages.WaitReady(ctx))
				read, wrote = blog.pages.Get, func(string) error { return blog.db.Sync(ctx) }
				queries = func() int64 { return int64(blog.db.Limiter().Stats().Loads) }
			}
			for n := range pages {
				_, err := read(ctx, fmt.Sprint(n))
				must(b, err)
			}
			var comments atomic.Int64
			before := queries()
			b.SetParallelism(8)
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				rng := rand.New(rand.NewPCG(rand.Uint64(), 0))
				for popular := rand.NewZipf(rng, 1.1, 10, pages-1); pb.Next(); {
					n := popular.Uint64()
					var err error
					if slug := fmt.Sprint(n); rng.IntN(100) > 0 {
						_, err = read(ctx, slug)
					} else if _, err = db.Exec("INSERT INTO comments VALUES ($1, $2, 1, 'new', $1)", comments.Add(1), n); err == nil {
						err = wrote(slug)
					}
					if err != nil {
						b.Error(err)
						return
					}
				}
			})
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pages/s")
			b.ReportMetric(1000*float64(queries()-before)/float64(b.N), "loads/1000")
		})
	}
}

// cacheAside keeps whole pages in Redis. It would miss a change of an author's name.
func cacheAside(client *redis.Client, build func(context.Context, string) (string, error)) func(context.Context, string) (string, error) {
	return func(ctx context.Context, slug string) (string, error) {
		html, err := client.Get(ctx, slug).Result()
		if !errors.Is(err, redis.Nil) {
			return html, err
		}
		if html, err = build(ctx, slug); err != nil {
			return "", err
		}
		return html, client.Set(ctx, slug, html, time.Hour).Err()
	}
}
