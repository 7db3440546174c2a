package main

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const inputsOfAPage = 50

// site has rows, and pages that are built from them.
type site struct {
	b     *testing.B
	store *l2.Store
	rows  *tiered.Cache[int, string]
}

func newSite(b *testing.B) *site {
	b.Helper()
	store, err := l2.New(redistest.Start(b).Client(), l2.Config{Timeout: 5 * time.Second})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = store.Close() })
	s := &site{b: b, store: store}
	s.rows = s.open("rows", l1.Config{}, func(context.Context, int) (string, error) { return "row", nil })
	return s
}

func (s *site) open(name string, inProcess l1.Config, load func(context.Context, int) (string, error)) *tiered.Cache[int, string] {
	c, err := tiered.New(tiered.Config[int, string]{
		Name: name, TTL: time.Hour, L1: inProcess, L2: s.store, Load: load, LoadTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler),
	})
	if err == nil {
		err = c.WaitReady(s.b.Context())
	}
	if err != nil {
		s.b.Fatal(err)
	}
	s.b.Cleanup(func() { _ = c.Close() })
	return c
}

func (s *site) renderPage(ctx context.Context, page int) (string, error) {
	var text strings.Builder
	for key := range inputsOfAPage {
		row, err := s.rows.Get(ctx, page*inputsOfAPage+key)
		if err != nil {
			return "", err
		}
		text.WriteString(row)
	}
	return text.String(), nil
}

// timeHits also reports the round trips to Redis for each read.
func timeHits(ctx context.Context, c *tiered.Cache[int, string], from tiered.Source) func(*testing.B) {
	return func(b *testing.B) {
		_, _ = c.Get(ctx, 0)
		if res, err := c.Lookup(ctx, 0); res.Source != from || err != nil {
			b.Fatalf("the read came from %v, with %v", res.Source, err)
		}
		trips := func() (n uint64) {
			for _, count := range c.Stats().L2.Latency.Counts {
				n += count
			}
			return n
		}
		before := trips()
		b.ReportAllocs()
		for b.Loop() {
			_, _ = c.Get(ctx, 0)
		}
		b.ReportMetric(float64(trips()-before)/float64(b.N), "trips/op")
	}
}

// BenchmarkPage reads a page of 50 inputs beside a plain value. For the hits in L1, the rows of
// other pages are written a thousand times a second, and those pages are built again.
func BenchmarkPage(b *testing.B) {
	s, ctx := newSite(b), b.Context()
	b.Run("redis/plain", timeHits(ctx, s.open("plain", l1.Config{Disabled: true}, func(context.Context, int) (string, error) { return "row", nil }), tiered.SourceL2))
	b.Run("redis/page", timeHits(ctx, s.open("shared", l1.Config{Disabled: true}, s.renderPage), tiered.SourceL2))

	pages := s.open("pages", l1.Config{}, s.renderPage)
	go func() {
		for n := 0; ctx.Err() == nil; n++ {
			page := 1 + n%20
			_, _ = pages.Get(ctx, page)
			_ = s.rows.Invalidate(ctx, page*inputsOfAPage)
			time.Sleep(time.Millisecond)
		}
	}()
	b.Run("l1/plain", timeHits(ctx, s.rows, tiered.SourceL1))
	b.Run("l1/page", timeHits(ctx, pages, tiered.SourceL1))
}

// BenchmarkHitUnderADeepContext has a load running, so each hit must search its context for a loader.
func BenchmarkHitUnderADeepContext(b *testing.B) {
	s, ctx := newSite(b), b.Context()
	type depth int
	for n := range depth(10) {
		ctx = context.WithValue(ctx, n, n)
	}
	running := make(chan struct{})
	slow := s.open("slow", l1.Config{}, func(context.Context, int) (string, error) {
		close(running)
		<-ctx.Done()
		return "", ctx.Err()
	})
	go func() { _, _ = slow.Get(ctx, 0) }()
	<-running
	b.Run("tiercache", timeHits(ctx, s.rows, tiered.SourceL1))
	b.Run("otter", func(b *testing.B) {
		c := otter.Must(&otter.Options[int, string]{MaximumSize: 1000, ExpiryCalculator: otter.ExpiryWriting[int, string](time.Hour)})
		load := otter.LoaderFunc[int, string](func(context.Context, int) (string, error) { return "row", nil })
		for b.Loop() {
			_, _ = c.Get(ctx, 0, load)
		}
	})
}
