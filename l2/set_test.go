package l2_test

import (
	"sync"
	"testing"

	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
)

func TestSetThatAnInvalidationOvertakesIsNotServed(t *testing.T) {
	for name, invalidate := range map[string]func(process) error{
		"a key":   func(p process) error { return p.Invalidate(t.Context(), 1) },
		"a tag":   func(p process) error { return p.InvalidateTags(t.Context(), "all") },
		"a Clear": func(p process) error { return p.Clear(t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			link, cfg := redistest.NewLink(t, w.Addr()), cacheConfig{Tags: func(int, string) []string { return []string{"all"} }}
			p := w.ready(link.Client(), l2.Config{}, cfg)
			must(t, p.Set(t.Context(), 0, "v0")) // Redis learns the scripts.
			held, release := link.HoldNext("tc:orders:1")
			var setting sync.WaitGroup
			setting.Go(func() { _ = p.Set(t.Context(), 1, "v0") }) // It may say that it was overtaken.
			<-held
			w.version.Add(1)
			must(t, invalidate(p))
			release()
			setting.Wait()
			w.ready(w.Client(), l2.Config{}, cfg).want(1, "v1 from loader")
		})
	}
}
