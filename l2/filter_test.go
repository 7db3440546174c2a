package l2_test

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bloom"
	"github.com/tiercache/tiercache/internal/testing/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// filtered gives caches a filter of the keys below 100, large enough to move in
// three pieces. Each scan ends with a call of done.
func filtered(done func()) cacheConfig {
	return cacheConfig{Bloom: &bloom.Config[int]{Capacity: 250_000, VerifyRate: -1, Keys: func(context.Context) iter.Seq2[int, error] {
		return func(yield func(int, error) bool) {
			for key := range 100 {
				if !yield(key, nil) {
					return
				}
			}
			done()
		}
	}}}
}

// wantRows checks that the filter is in sync, and passes just the keys below n.
func (p process) wantRows(n int) {
	p.t.Helper()
	must(p.t, p.WaitReady(patient(p.t)))
	for key := range n + 20 {
		if _, err := p.Get(p.t.Context(), key); (err == nil) != (key < n) || err != nil && !errors.Is(err, tiered.ErrNotFound) {
			p.t.Errorf("key %d: error %v, want rows below %d only", key, err, n)
		}
	}
}

func TestFleetScansOnceAndKeepsWhatIsAddedMeanwhile(t *testing.T) {
	w := newWorld(t)
	job := w.newStore(w.Client(), l2.Config{}) // It knows of no filter.
	var scans atomic.Int32
	cfg := filtered(func() {
		scans.Add(1)
		if err := job.Invalidate(t.Context(), "orders", "100"); err != nil {
			t.Error(err)
		}
	})
	var fleet []process
	for range 4 {
		fleet = append(fleet, w.start(w.Client(), l2.Config{LeaseTTL: time.Minute}, cfg))
	}
	for _, p := range fleet {
		p.wantRows(101)
	}

	must(t, job.Invalidate(t.Context(), "orders", "101"))
	fleet[0].await(101, "v0 from l1")
	w.start(w.Client(), l2.Config{}, cfg).wantRows(102) // It has the key from the bitmap alone.
	wantEqual(t, "the number of scans", scans.Load(), 1)
}

func TestBitmapThatIsLostOrDamagedIsBuiltAgainWhole(t *testing.T) {
	const key = "tc:{orders}:filter"
	for name, damage := range map[string][]any{
		"evicted":      {"DEL", key},
		"overwritten":  {"SET", key, "rubbish"},
		"lengthened":   {"APPEND", key, "12345678"},
		"another type": {"EVAL", "redis.call('DEL', KEYS[1]) return redis.call('LPUSH', KEYS[1], 1)", 1, key},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var scans atomic.Int32
			cfg := filtered(func() { scans.Add(1) })
			p := w.ready(w.Client(), l2.Config{}, cfg)
			w.Do(damage...)
			redistest.Eventually(t, "another scan", func() bool { return scans.Load() > 1 })
			w.start(w.Client(), l2.Config{}, cfg).wantRows(100)
			p.wantRows(100)
		})
	}
}
