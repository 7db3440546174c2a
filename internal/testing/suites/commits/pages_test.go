//go:build databases && linux

package commits_test

import (
	"time"

	"github.com/tiercache/tiercache/l1"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/limiter"
	"github.com/tiercache/tiercache/tiered"
)

// newPages returns a cache that passes on the answers of rows. The outbox has no watch
// for it, and yet P13 holds it to the same limits.
func newPages(rows *tiered.Cache[int64, int64], store *l2.Store, limit *limiter.Limiter) (*tiered.Cache[int64, int64], error) {
	return tiered.New(tiered.Config[int64, int64]{
		Name: "pages", TTL: time.Hour, NotFoundTTL: time.Hour, L1: l1.Config{TTL: time.Hour}, L2: store, Limiter: limit, Load: rows.Get,
	})
}
