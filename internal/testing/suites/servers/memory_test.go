package servers_test

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/testing/harness"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// BenchmarkMemoryPerEntry reports what Redis spends on an entry, beside a plain
// string with the same key, value and expiry. Give it -benchtime 100000x.
func BenchmarkMemoryPerEntry(b *testing.B) {
	const first = 10_000_000 // So that every key is as long.
	for _, size := range []int{16, 100, 1000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			server, value, ctx := redistest.Start(b), strings.Repeat("x", size), b.Context()
			client := server.Client()
			store, err := l2.New(client, l2.Config{Timeout: harness.LongTimeout.Timeout, LeaseTTL: time.Minute, Logger: slog.New(slog.DiscardHandler)})
			must(b, err)
			defer store.Close()
			cache, err := tiered.New(tiered.Config[int, string]{
				Name: "orders", TTL: time.Hour, L2: store, L1: l1.Config{Disabled: true},
				LoadMany: func(_ context.Context, keys []int) (map[int]string, error) {
					values := map[int]string{}
					for _, key := range keys {
						values[key] = value
					}
					return values, nil
				},
			})
			must(b, err)
			defer cache.Close()
			must(b, cache.WaitReady(ctx))

			used := func() float64 {
				server.Do("CLIENT", "KILL", "TYPE", "normal") // Their buffers count too.
				bytes, err := strconv.ParseFloat(server.Info("used_memory"), 64)
				must(b, err)
				return bytes
			}
			measure := func(unit string, fill func() error) {
				before := used()
				must(b, fill())
				b.ReportMetric((used()-before)/float64(b.N), unit)
				server.Do("FLUSHALL", "SYNC")
			}
			measure("B/entry", func() error {
				_, err := cache.Warm(ctx, harness.KeySeq(harness.Sequence(first, b.N)), tiered.WarmOptions{})
				return err
			})
			measure("B/string", func() error {
				pipe := client.Pipeline()
				for _, key := range harness.Sequence(first, b.N) {
					pipe.Set(ctx, "tc:orders:"+strconv.Itoa(key), value, time.Hour)
				}
				_, err := pipe.Exec(ctx)
				return err
			})
			b.ReportMetric(0, "ns/op")
		})
	}
}
